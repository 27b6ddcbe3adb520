{{- $trainer := list . "trainer" }}
{{- $name := include "streamtrain.name" $trainer }}
{{- $isDriver := and .Values.executors.enabled (not .Values.kustomize) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  clusterIP: None
  selector:
    {{- include "streamtrain.labels" $trainer | nindent 4 }}
  ports:
    - { name: http, port: 9108 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
spec:
  replicas: 1 # a second trainer would fence the first
  # Otherwise a corrected config would never reach a trainer that is not ready.
  podManagementPolicy: Parallel
  serviceName: {{ $name }}
  selector:
    matchLabels:
      {{- include "streamtrain.labels" $trainer | nindent 6 }}
  template:
    metadata:
      {{- include "streamtrain.podMetadata" $trainer | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ $isDriver }}
      terminationGracePeriodSeconds: 90 # for the fit and the batch in hand, and Spark's exit
      {{- include "streamtrain.podSettings" $trainer | nindent 6 }}
      containers:
        - name: trainer
          image: {{ include "streamtrain.image" $trainer }}
          command: [streamtrain, train, -c, /etc/streamtrain/config.yaml]
          env:
            - { name: STREAMTRAIN_METRICS__HOST, value: 0.0.0.0 }
            - { name: STREAMTRAIN_METRICS__PORT, value: "9108" }
            - { name: STREAMTRAIN_CHECKPOINT_DIR, value: /var/lib/streamtrain/checkpoints }
            - { name: SPARK_LOCAL_DIRS, value: /var/spark }
            {{- if $isDriver }}{{ include "streamtrain.driverEnv" . | nindent 12 }}{{ end }}
            {{- with include "streamtrain.furtherEnv" $trainer | trim }}{{ nindent 12 . }}{{ end }}
          ports:
            - { name: http, containerPort: 9108 }
          startupProbe:
            httpGet: { path: /v2/health/live, port: http }
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /v2/health/live, port: http }
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
            timeoutSeconds: 10
          resources: {{- toYaml .Values.trainer.resources | nindent 12 }}
          {{- include "streamtrain.containerSettings" $trainer | nindent 10 }}
          volumeMounts:
            - { name: config, mountPath: /etc/streamtrain, readOnly: true }
            - { name: scratch, mountPath: /var/lib/streamtrain }
            - { name: shuffle, mountPath: /var/spark }
            - { name: tmp, mountPath: /tmp }
            {{- if $isDriver }}{{ include "streamtrain.driverMount" . | nindent 12 }}{{ end }}
            {{- with include "streamtrain.storeMount" $trainer | trim }}{{ nindent 12 . }}{{ end }}
      volumes:
        - { name: config, configMap: { name: {{ .Release.Name }}-config } }
        - { name: shuffle, emptyDir: { sizeLimit: 20Gi } }
        - { name: tmp, emptyDir: { sizeLimit: 2Gi } }
        {{- if $isDriver }}{{ include "streamtrain.driverVolume" . | nindent 8 }}{{ end }}
        {{- with include "streamtrain.storeVolume" . | trim }}{{ nindent 8 . }}{{ end }}
  volumeClaimTemplates:
    - metadata:
        name: scratch
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.trainer.scratch.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.trainer.scratch.size }} }
