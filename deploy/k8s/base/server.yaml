# deploy/render-kustomize writes this from deploy/helm/streamtrain/templates/server.yaml.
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
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        # Or the kubelet would open every file of a store's volume to its group at each mount.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: streamtrain
              app.kubernetes.io/component: server
      containers:
        - name: server
          image: "streamtrain-server:0.3.0"
          command: [streamtrain, serve, -c, /etc/streamtrain/config.yaml]
          env:
            - { name: STREAMTRAIN_SERVING__HOST, value: 0.0.0.0 }
            - { name: STREAMTRAIN_SERVING__PORT, value: "8080" }
            - { name: STREAMTRAIN_CACHE_DIR, value: /var/cache/streamtrain }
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
            limits:
              memory: 2Gi
            requests:
              cpu: "1"
              ephemeral-storage: 1Gi
              memory: 768Mi
          envFrom:
            - secretRef: { name: streamtrain-server, optional: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/streamtrain, readOnly: true }
            - { name: cache, mountPath: /var/cache/streamtrain }
      volumes:
        - { name: config, configMap: { name: streamtrain-config } }
        - { name: cache, emptyDir: { sizeLimit: 40Gi } }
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
