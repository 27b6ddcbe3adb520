{{/* What the trainer needs as the driver of executors that are pods. */}}
{{- define "streamtrain.driverEnv" -}}
- { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
- { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
- { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
- { name: EXECUTOR_IMAGE, value: {{ include "streamtrain.image" (list . "trainer") }} }
- { name: STREAMTRAIN_SPARK__MASTER, value: "k8s://https://kubernetes.default.svc" }
# XGBoost's tracker listens at spark.driver.host too. Sizes go in the config's `spark`.
- name: STREAMTRAIN_SPARK__CONF
  value: >-
    {spark.driver.host: "$(POD_IP)",
    spark.kubernetes.driver.pod.name: "$(POD_NAME)",
    spark.kubernetes.namespace: "$(POD_NAMESPACE)",
    spark.kubernetes.container.image: "$(EXECUTOR_IMAGE)",
    spark.kubernetes.executor.podTemplateFile: /etc/executor/executor-pod.yaml,
    spark.kubernetes.executor.disableConfigMap: true,
    spark.kubernetes.driver.ownPersistentVolumeClaim: false,
    spark.kubernetes.driver.reusePersistentVolumeClaim: false}
{{- end }}

{{- define "streamtrain.driverMount" -}}
- { name: executor, mountPath: /etc/executor, readOnly: true }
{{- end }}

{{- define "streamtrain.driverVolume" -}}
- { name: executor, configMap: { name: {{ .Release.Name }}-executor } }
{{- end }}

{{- define "streamtrain.executorPod" -}}
# Spark fills in the image, the resources and the variables that spark-executor reads.
apiVersion: v1
kind: Pod
metadata:
  labels:
    {{- include "streamtrain.labels" (list . "executor") | nindent 4 }}
spec:
  serviceAccountName: {{ include "streamtrain.name" (list . "executor") }}
  automountServiceAccountToken: false
  {{- include "streamtrain.podSettings" (list . "trainer") | nindent 2 }}
  containers:
    - name: executor
      command: [spark-executor]
      workingDir: /tmp
      {{- with .Values.trainer.env }}
      env: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include "streamtrain.containerSettings" (list . "trainer") | nindent 6 }}
      volumeMounts:
        - { name: tmp, mountPath: /tmp }
        {{- with include "streamtrain.storeMount" (list . "executor") | trim }}{{ nindent 8 . }}{{ end }}
  volumes:
    - { name: tmp, emptyDir: {} }
    {{- with include "streamtrain.storeVolume" . | trim }}{{ nindent 4 . }}{{ end }}
{{- end }}
