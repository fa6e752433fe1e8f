# It runs daily and rotates weekly, so a run that fails is made up for the next day.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: rotate
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      activeDeadlineSeconds: 600
      template:
        metadata:
          labels: {app.kubernetes.io/name: capgate-launcher}
        spec:
          restartPolicy: Never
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
            - name: rotate
              image: capgate
              command: [capgate, keys, rotate, --if-older-than, 7d]
              envFrom:
                - configMapRef: {name: replicas}
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {cpu: "1", memory: 256Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: state, mountPath: /var/lib/capgate}
                - {name: config, mountPath: /var/lib/capgate/capgate.yaml, subPath: capgate.yaml, readOnly: true}
                - {name: certs, mountPath: /var/lib/capgate/certs, readOnly: true}
          volumes:
            - name: state
              persistentVolumeClaim: {claimName: signing-keys}
            - name: config
              configMap: {name: launcher}
            - name: certs
              secret: {secretName: certs-launcher, defaultMode: 288} # 0440
---
# Your launcher mounts this too. With `signer.vault` in launcher.yaml, neither needs it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: signing-keys
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
