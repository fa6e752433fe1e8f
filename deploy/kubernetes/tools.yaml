# One pod, since the desk is a SQLite file.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tools
spec:
  serviceName: tools
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: capgate-tools}
  template:
    metadata:
      labels: {app.kubernetes.io/name: capgate-tools}
    spec:
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # Or each start would open private files to the group.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tools
          image: capgate
          command: [capgate, serve, tools]
          envFrom:
            - configMapRef: {name: replicas}
          env:
            - {name: CAPGATE_LISTEN, value: "0.0.0.0:8443"}
            - {name: CAPGATE_TOOLS_HOST, value: tools.capgate}
            - {name: CAPGATE_METRICS, value: "0.0.0.0:9464"}
          ports:
            - {name: https, containerPort: 8443}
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
            requests: {cpu: 250m, memory: 256Mi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/capgate}
            - {name: config, mountPath: /var/lib/capgate/capgate.yaml, subPath: capgate.yaml, readOnly: true}
            - {name: certs, mountPath: /var/lib/capgate/certs, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: tools}
        - name: certs
          secret: {secretName: certs-tools, defaultMode: 288} # 0440
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: tools
spec:
  selector: {app.kubernetes.io/name: capgate-tools}
  ports:
    - {name: https, port: 8443}
