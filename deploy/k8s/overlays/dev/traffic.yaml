apiVersion: apps/v1
kind: Deployment
metadata:
  name: traffic
spec:
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: traffic }
  template:
    metadata:
      labels: { app.kubernetes.io/name: traffic }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: traffic
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          image: streamtrain-trainer:0.3.0
          command: [streamtrain, simulate, -c, /etc/streamtrain/config.yaml, --server, "server:8080"]
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 512Mi }
          volumeMounts:
            - { name: config, mountPath: /etc/streamtrain, readOnly: true }
      volumes:
        - { name: config, configMap: { name: streamtrain-config } }
