apiVersion: v1
kind: Namespace
metadata:
  name: capgate
  labels:
    pod-security.kubernetes.io/enforce: restricted
