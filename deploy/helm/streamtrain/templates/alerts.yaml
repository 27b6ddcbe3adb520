{{- if and .Values.monitoring.enabled .Values.monitoring.alerts (include "streamtrain.hasOperator" .) }}
# `spec` is a plain Prometheus rule file too. docs/runbook.md has an entry for each alert.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{- toYaml .Values.monitoring.labels | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
