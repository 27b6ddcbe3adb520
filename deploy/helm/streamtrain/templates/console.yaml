{{- if .Values.console.enabled }}
{{- $console := list . "console" }}
{{- $name := include "streamtrain.name" $console }}
{{ include "streamtrain.serviceAccount" (list . "console" .Values.console) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  selector:
    matchLabels:
      {{- include "streamtrain.labels" $console | nindent 6 }}
  template:
    metadata:
      {{- include "streamtrain.podMetadata" $console | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40 # for a verdict that is waiting for Kafka
      {{- include "streamtrain.podSettings" $console | nindent 6 }}
      containers:
        - name: console
          image: {{ include "streamtrain.image" (list . "trainer") }}
          command: [streamtrain, console, -c, /etc/streamtrain/config.yaml]
          env:
            - { name: STREAMTRAIN_CONSOLE__HOST, value: {{ ternary "0.0.0.0" "127.0.0.1" .Values.console.exposed }} }
            - { name: STREAMTRAIN_CONSOLE__PORT, value: "8090" }
            - { name: STREAMTRAIN_CACHE_DIR, value: /tmp/streamtrain }
            - { name: MPLCONFIGDIR, value: /tmp/matplotlib }
            {{- with include "streamtrain.furtherEnv" $console | trim }}{{ nindent 12 . }}{{ end }}
          ports:
            # Not called http, since it has no metrics to scrape.
            - { name: pages, containerPort: 8090 }
          readinessProbe:
            {{- if .Values.console.exposed }}
            httpGet: { path: /healthz, port: pages }
            {{- else }}
            # A kubelet cannot reach a pod's loopback.
            exec: { command: [bash, -c, "</dev/tcp/127.0.0.1/8090"] }
            {{- end }}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.console.resources | nindent 12 }}
          {{- include "streamtrain.containerSettings" $console | nindent 10 }}
          volumeMounts:
            - { name: config, mountPath: /etc/streamtrain, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            {{- with include "streamtrain.storeMount" $console | trim }}{{ nindent 12 . }}{{ end }}
      volumes:
        - { name: config, configMap: { name: {{ .Release.Name }}-config } }
        - { name: tmp, emptyDir: { sizeLimit: 20Gi } }
        {{- with include "streamtrain.storeVolume" . | trim }}{{ nindent 8 . }}{{ end }}
{{- if .Values.console.exposed }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector:
    {{- include "streamtrain.labels" $console | nindent 4 }}
  ports:
    - { name: http, port: 8090, targetPort: pages }
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "streamtrain.name" (list . "from-the-consoles-proxy") }}
spec:
  podSelector:
    matchLabels:
      {{- include "streamtrain.labels" $console | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { streamtrain-console-proxy: "true" }
        - namespaceSelector:
            matchLabels: { streamtrain-console-proxy: "true" }
      ports:
        - { port: pages }
{{- end }}
{{- end }}
{{- end }}
