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
        {{- with include "streamtrain.furtherEnv" $trainer | trim }}{{ nindent 8 . }}{{ end }}
      resources:
        requests: { cpu: 100m, memory: 256Mi }
        limits: { memory: 1Gi }
      {{- include "streamtrain.containerSettings" $trainer | nindent 6 }}
      volumeMounts:
        - { name: config, mountPath: /etc/streamtrain, readOnly: true }
        {{- with include "streamtrain.storeMount" $trainer | trim }}{{ nindent 8 . }}{{ end }}
  volumes:
    - { name: config, configMap: { name: {{ .Release.Name }}-config } }
    {{- with include "streamtrain.storeVolume" . | trim }}{{ nindent 4 . }}{{ end }}
{{- end }}
