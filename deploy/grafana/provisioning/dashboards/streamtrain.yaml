# Put deploy/k8s/components/monitoring/dashboard.json in the folder below.
apiVersion: 1
providers:
  - name: streamtrain
    type: file
    options:
      path: /var/lib/grafana/dashboards/streamtrain
