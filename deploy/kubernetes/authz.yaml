# A StatefulSet only for its names: clients list each replica, and so pass over one that hangs.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: authz
spec:
  serviceName: authz
  replicas: 2
  podManagementPolicy: Parallel
  minReadySeconds: 35 # Longer than DNS keeps a pod's old address, so a rollout never takes both from a client.
  selector:
    matchLabels: {app.kubernetes.io/name: capgate-authz}
  template:
    metadata:
      labels: {app.kubernetes.io/name: capgate-authz}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # Or each start would open private files to the group.
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: capgate-authz}
      containers:
        - name: authz
          image: capgate
          command: [capgate, serve, authz]
          envFrom:
            - configMapRef: {name: people}
          env:
            - {name: CAPGATE_LISTEN, value: "0.0.0.0:7443"}
            - {name: CAPGATE_METRICS, value: "0.0.0.0:9464"}
            - name: CAPGATE_STORE
              valueFrom:
                secretKeyRef: {name: store, key: url}
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /var/lib/capgate/capgate.yaml, subPath: capgate.yaml, readOnly: true}
            - {name: certs, mountPath: /var/lib/capgate/certs, readOnly: true}
      volumes:
        - name: config
          configMap: {name: authz}
        - name: certs
          secret: {secretName: certs-authz, defaultMode: 288} # 0440
---
apiVersion: v1
kind: Service
metadata:
  name: authz
spec:
  clusterIP: None
  # The names outlast an outage of the store, so that calls succeed the moment that it is back.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: capgate-authz}
  ports:
    - {name: grpc, port: 7443}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: authz
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: capgate-authz}
