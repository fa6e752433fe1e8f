# Nothing moves unless a policy below lets it. A pod takes its part by the label app.kubernetes.io/name.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default-deny
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# Not for agents: a resolver that forwards is a way out. They find the tool server through `hostAliases`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dns
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [capgate-authz, capgate-tools, capgate-launcher, capgate-launcher-service, capgate-console, capgate-admin]
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: authz
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: capgate-authz}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - key: app.kubernetes.io/name
                operator: In
                values: [capgate-tools, capgate-launcher, capgate-launcher-service, capgate-console, capgate-admin]
      ports: [{port: 7443}]
  egress:
    - ports: [{port: 5432}] # Add `to`, with your database's address.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: authz-clients
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [capgate-tools, capgate-launcher, capgate-launcher-service, capgate-console, capgate-admin]
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: capgate-authz}
      ports: [{port: 7443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tools
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: capgate-tools}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: capgate-agent}
      ports: [{port: 8443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agents
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: capgate-agent}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: capgate-tools}
      ports: [{port: 8443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: metrics
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [capgate-authz, capgate-tools, capgate-launcher-service, capgate-console]
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 9464}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: identity-provider
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [capgate-authz, capgate-launcher-service, capgate-console]}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 443}] # Add `to`, with your OIDC provider's address.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: from-ingress
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [capgate-launcher-service, capgate-console]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ingress} # Where your proxy runs.
      ports: [{port: 8080}]
