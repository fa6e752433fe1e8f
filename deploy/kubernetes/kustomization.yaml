# Bring your own PostgreSQL, and make the secrets first. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: capgate
resources:
  - namespace.yaml
  - ../config
  - authz.yaml
  - tools.yaml
  - launcher-service.yaml
  - console.yaml
  - rotation.yaml
  - network.yaml

# Add `newName`, to say where you pushed the image.
images:
  - {name: capgate, newTag: 0.2.0}

configMapGenerator:
  - name: replicas
    literals:
      - CAPGATE_AUTHZ_1=authz-0.authz:7443
      - CAPGATE_AUTHZ_2=authz-1.authz:7443
  - name: people
    literals:
      - CAPGATE_OIDC_ISSUER=https://login.corp.example
      - CAPGATE_CONSOLE_URL=https://capgate.corp.example
      - CAPGATE_LAUNCHER_HOST=launcher.corp.example
