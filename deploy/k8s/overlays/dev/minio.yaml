apiVersion: apps/v1
kind: Deployment
metadata:
  name: minio
spec:
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: minio }
  template:
    metadata:
      labels: { app.kubernetes.io/name: minio }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: minio
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          image: minio/minio:RELEASE.2025-01-20T14-49-07Z
          # The folder becomes the bucket.
          command: [sh, -c, "mkdir -p /data/streamtrain && exec minio server /data --certs-dir /tmp"]
          env:
            - name: MINIO_ROOT_USER
              valueFrom: { secretKeyRef: { name: streamtrain-trainer, key: AWS_ACCESS_KEY_ID } }
            - name: MINIO_ROOT_PASSWORD
              valueFrom: { secretKeyRef: { name: streamtrain-trainer, key: AWS_SECRET_ACCESS_KEY } }
          readinessProbe:
            httpGet: { path: /minio/health/ready, port: 9000 }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: minio
spec:
  selector: { app.kubernetes.io/name: minio }
  ports:
    - { port: 9000 }
