{{- if .Values.kustomize }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trainer
spec:
  template:
    spec:
      automountServiceAccountToken: true
      containers:
        - name: trainer
          env:
            {{- include "streamtrain.driverEnv" . | nindent 12 }}
          volumeMounts:
            {{- include "streamtrain.driverMount" . | nindent 12 }}
      volumes:
        {{- include "streamtrain.driverVolume" . | nindent 8 }}
{{- end }}
