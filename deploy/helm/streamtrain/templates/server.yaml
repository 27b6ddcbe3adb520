{{- $server := list . "server" }}
{{- $name := include "streamtrain.name" $server }}
{{- $replicas := .Values.server.replicas }}
{{- $scales := gt (int $replicas.max) (int $replicas.min) }}
{{- if lt (int $replicas.max) (int $replicas.min) }}
{{- fail "server.replicas.max is below server.replicas.min: raise it" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  {{- if not $scales }}
  replicas: {{ $replicas.min }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "streamtrain.labels" $server | nindent 6 }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      {{- include "streamtrain.podMetadata" $server | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      {{- include "streamtrain.podSettings" $server | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "streamtrain.labels" $server | nindent 14 }}
      containers:
        - name: server
          image: {{ include "streamtrain.image" $server }}
          command: [streamtrain, serve, -c, /etc/streamtrain/config.yaml]
          env:
            - { name: STREAMTRAIN_SERVING__HOST, value: 0.0.0.0 }
            - { name: STREAMTRAIN_SERVING__PORT, value: "8080" }
            - { name: STREAMTRAIN_CACHE_DIR, value: /var/cache/streamtrain }
            {{- with include "streamtrain.furtherEnv" $server | trim }}{{ nindent 12 . }}{{ end }}
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /v2/health/live, port: http }
            periodSeconds: 2
            failureThreshold: 450 # a new pod first fetches the checkpoint
          livenessProbe:
            httpGet: { path: /v2/health/live, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              # Requests keep coming until every node has heard that this pod is going.
              exec: { command: [sleep, "5"] }
          resources: {{- toYaml .Values.server.resources | nindent 12 }}
          {{- include "streamtrain.containerSettings" $server | nindent 10 }}
          volumeMounts:
            - { name: config, mountPath: /etc/streamtrain, readOnly: true }
            - { name: cache, mountPath: /var/cache/streamtrain }
            {{- with include "streamtrain.storeMount" $server | trim }}{{ nindent 12 . }}{{ end }}
      volumes:
        - { name: config, configMap: { name: {{ .Release.Name }}-config } }
        - { name: cache, emptyDir: { sizeLimit: {{ .Values.server.cacheSize }} } }
        {{- with include "streamtrain.storeVolume" . | trim }}{{ nindent 8 . }}{{ end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector:
    {{- include "streamtrain.labels" $server | nindent 4 }}
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "streamtrain.labels" $server | nindent 6 }}
{{- if $scales }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }} }
  minReplicas: {{ $replicas.min }}
  maxReplicas: {{ $replicas.max }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
{{- end }}
