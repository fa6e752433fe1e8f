# One pod, since it shares the claim signing-keys with the CronJob. With `signer.vault`, run as many as you like.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: launcher-service
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: capgate-launcher-service}
  template:
    metadata:
      labels: {app.kubernetes.io/name: capgate-launcher-service}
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
      containers:
        - name: launcher-service
          image: capgate
          command: [capgate, serve, launcher]
          envFrom:
            - configMapRef: {name: replicas}
            - configMapRef: {name: people}
          env:
            - {name: CAPGATE_LISTEN, value: "0.0.0.0:8080"}
            - name: CAPGATE_HELPDESK_SECRET
              valueFrom:
                secretKeyRef: {name: launcher-service, key: helpdesk}
            - {name: CAPGATE_METRICS, value: "0.0.0.0:9464"}
          ports:
            - {name: http, containerPort: 8080}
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
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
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
        - name: state
          persistentVolumeClaim: {claimName: signing-keys}
        - name: config
          configMap: {name: launcher-service}
        - name: certs
          secret: {secretName: certs-launcher, defaultMode: 288} # 0440
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: launcher-service
spec:
  selector: {app.kubernetes.io/name: capgate-launcher-service}
  ports:
    - {name: http, port: 8080}
