{{- if not .Values.kustomize }}
{{- $trainer := list . "trainer" }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-test
  labels:
    {{- include "streamtrain.labels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  serviceAccountName: {{ include "streamtrain.name" $trainer }}
  automountServiceAccountToken: false
  {{- include "streamtrain.podSettings" $trainer | nindent 2 }}
  containers:
    - name: test
      image: {{ include "streamtrain.image" $trainer }}
      command:
        - python
        - -c
        - {{ .Files.Get "files/helm_test.py" | quote }}
      env:
        - { name: SERVER, value: "http://{{ include "streamtrain.name" (list . "server") }}:8080" }
        {{- include "streamtrain.furtherEnv" $trainer | indent 8 }}
      resources:
        requests: { cpu: 100m, memory: 256Mi }
        limits: { memory: 1Gi }
      {{- include "streamtrain.containerSettings" $trainer | nindent 6 }}
      volumeMounts:
        - { name: config, mountPath: /etc/streamtrain, readOnly: true }
        {{- include "streamtrain.storeMount" $trainer | indent 8 }}
  volumes:
    - { name: config, configMap: { name: {{ .Release.Name }}-config } }
    {{- include "streamtrain.storeVolume" . | indent 4 }}
{{- end }}
