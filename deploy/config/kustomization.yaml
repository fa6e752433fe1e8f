apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# A map's name ends in a hash of its file, so a change restarts the pods that read it, and no others.
configMapGenerator:
  - {name: authz, files: [capgate.yaml=authz.yaml]}
  - {name: tools, files: [capgate.yaml=tools.yaml]}
  - {name: launcher, files: [capgate.yaml=launcher.yaml]}
  - {name: launcher-service, files: [capgate.yaml=launcher-service.yaml]}
  - {name: console, files: [capgate.yaml=console.yaml]}
