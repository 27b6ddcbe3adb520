{{- if .Values.monitoring.enabled }}
{{- if include "streamtrain.hasOperator" . }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{- toYaml .Values.monitoring.labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "streamtrain.releaseLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - { port: http, path: /metrics, interval: 15s }
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "streamtrain.name" (list . "from-prometheus") }}
spec:
  podSelector:
    matchLabels:
      {{- include "streamtrain.releaseLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: { app.kubernetes.io/name: prometheus }
      ports:
        - { port: http }
{{- end }}
{{- end }}
