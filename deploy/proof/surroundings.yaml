# What prove-install puts beside the release, with the values of its options filled in.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 5Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: load
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: load }
  template:
    metadata:
      labels: { app.kubernetes.io/name: load }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      securityContext: { runAsNonRoot: true, runAsUser: 65534, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: load
          image: "$trainer_image"
          command: [python, /etc/load/load.py, "$release-server:8080"]
          # With no request, a busy node would leave it almost no CPU, and the load would fall.
          resources: { requests: { cpu: 200m } }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: load, mountPath: /etc/load }
            - { name: config, mountPath: /etc/streamtrain }
      volumes:
        - { name: load, configMap: { name: load } }
        - { name: config, configMap: { name: $release-config } }
---
# Its DNS records give Prometheus the pods that the chart's PodMonitor would, with no operator.
apiVersion: v1
kind: Service
metadata:
  name: scraped
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: streamtrain }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: prometheus
data:
  prometheus.yml: |
    global: { scrape_interval: 5s }
    scrape_configs:
      - job_name: streamtrain
        dns_sd_configs:
          - { names: [_http._tcp.scraped], refresh_interval: 5s }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prometheus
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: prometheus }
  template:
    metadata:
      labels: { app.kubernetes.io/name: prometheus }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 65534, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: prometheus
          image: "$prometheus_image"
          args: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/data]
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: config, mountPath: /etc/prometheus }
            - { name: data, mountPath: /data }
      volumes:
        - { name: config, configMap: { name: prometheus } }
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: prometheus
spec:
  selector: { app.kubernetes.io/name: prometheus }
  ports:
    - { port: 9090 }
