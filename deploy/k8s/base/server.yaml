apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: streamtrain
      app.kubernetes.io/component: server
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamtrain
        app.kubernetes.io/component: server
    spec:
      serviceAccountName: server
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: server
      containers:
        - name: server
          image: streamtrain-server:0.2.0
          command: [streamtrain, serve, -c, /etc/streamtrain/config.yaml]
          env:
            - { name: STREAMTRAIN_SERVING__HOST, value: 0.0.0.0 }
            - { name: STREAMTRAIN_SERVING__PORT, value: "8080" }
            - { name: STREAMTRAIN_CACHE_DIR, value: /var/cache/streamtrain }
          envFrom:
            # Keys that may only read the store, Kafka's password, and STREAMTRAIN_SERVING__TOKEN.
            - secretRef: { name: streamtrain-server, optional: true }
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
          resources:
            # No CPU limit, since throttling shows as tail latency.
            # What it does not use of its memory caches the checkpoint's files.
            requests: { cpu: "1", memory: 768Mi, ephemeral-storage: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/streamtrain, readOnly: true }
            - { name: cache, mountPath: /var/cache/streamtrain }
      volumes:
        - { name: config, configMap: { name: streamtrain-config } }
        # The checkpoint, at about 130 bytes a key, and twice while it is replaced.
        - { name: cache, emptyDir: { sizeLimit: 40Gi } }
---
apiVersion: v1
kind: Service
metadata:
  name: server
spec:
  selector:
    app.kubernetes.io/name: streamtrain
    app.kubernetes.io/component: server
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: server
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: server }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: server
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: streamtrain
      app.kubernetes.io/component: server
