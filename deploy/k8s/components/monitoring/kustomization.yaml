# Needs the Prometheus Operator. Its Prometheus must select the `release` label on these.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scraping.yaml
  - rules.yaml
configMapGenerator:
  - name: streamtrain-dashboard
    files: [dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: { grafana_dashboard: "1" }
