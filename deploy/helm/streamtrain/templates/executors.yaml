{{- if .Values.executors.enabled }}
{{- $role := include "streamtrain.name" (list . "spark-driver") }}
# It needs the trainer's access to the store and to Kafka.
{{ include "streamtrain.serviceAccount" (list . "executor" .Values.executors) }}
---
# Pods alone. Spark also tries to tidy up services, config maps and claims that it never made,
# and logs that it may not.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role }} }
subjects:
  - { kind: ServiceAccount, name: {{ include "streamtrain.name" (list . "trainer") }} }
{{- if .Values.networkPolicy.enabled }}
---
# XGBoost's tracker and its workers choose their own ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "streamtrain.name" (list . "within-spark") }}
spec:
  podSelector: &spark
    matchLabels:
      {{- include "streamtrain.releaseLabels" . | nindent 6 }}
    matchExpressions:
      - { key: app.kubernetes.io/component, operator: In, values: [trainer, executor] }
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{ podSelector: *spark }]
  egress:
    - to: [{ podSelector: *spark }]
    - ports: [{ port: 6443 }] # the API server, where it is not on 443
{{- end }}
{{- if not .Values.kustomize }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-executor
data:
  executor-pod.yaml: |
    {{- include "streamtrain.executorPod" . | nindent 4 }}
{{- end }}
{{- end }}
