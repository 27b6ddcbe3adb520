{{- if not .Values.kustomize }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
data:
  config.yaml: {{ required "give the model's config, with --set-file config=config.yaml" .Values.config | quote }}
{{- end }}
