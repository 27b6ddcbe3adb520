# deploy/render-kustomize writes this from deploy/helm/streamtrain/templates/scraping.yaml.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: from-prometheus
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: streamtrain
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: { app.kubernetes.io/name: prometheus }
      ports:
        - { port: http }
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: streamtrain
  labels:
    release: kube-prometheus-stack
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: streamtrain
  podMetricsEndpoints:
    - { port: http, path: /metrics, interval: 15s }
