{{- if and .Values.monitoring.enabled .Values.monitoring.dashboard (not .Values.kustomize) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  labels: { grafana_dashboard: "1" }
data:
  streamtrain.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
