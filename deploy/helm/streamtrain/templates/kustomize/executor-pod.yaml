{{- if .Values.kustomize }}
{{ include "streamtrain.executorPod" . }}
{{- end }}
