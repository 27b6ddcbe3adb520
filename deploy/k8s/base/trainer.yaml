# deploy/render-kustomize writes this from deploy/helm/streamtrain/templates/trainer.yaml.
apiVersion: v1
kind: Service
metadata:
  name: trainer
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: streamtrain
    app.kubernetes.io/component: trainer
  ports:
    - { name: http, port: 9108 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trainer
spec:
  replicas: 1 # a second trainer would fence the first
  # Otherwise a corrected config would never reach a trainer that is not ready.
  podManagementPolicy: Parallel
  serviceName: trainer
  selector:
    matchLabels:
      app.kubernetes.io/name: streamtrain
      app.kubernetes.io/component: trainer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamtrain
        app.kubernetes.io/component: trainer
    spec:
      serviceAccountName: trainer
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 90 # for the fit and the batch in hand, and Spark's exit
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        # Or the kubelet would open every file of a store's volume to its group at each mount.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: trainer
          image: "streamtrain-trainer:0.3.0"
          command: [streamtrain, train, -c, /etc/streamtrain/config.yaml]
          env:
            - { name: STREAMTRAIN_METRICS__HOST, value: 0.0.0.0 }
            - { name: STREAMTRAIN_METRICS__PORT, value: "9108" }
            - { name: STREAMTRAIN_CHECKPOINT_DIR, value: /var/lib/streamtrain/checkpoints }
            - { name: SPARK_LOCAL_DIRS, value: /var/spark }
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
          resources:
            limits:
              memory: 6Gi
            requests:
              cpu: "2"
              memory: 6Gi
          envFrom:
            - secretRef: { name: streamtrain-trainer, optional: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/streamtrain, readOnly: true }
            - { name: scratch, mountPath: /var/lib/streamtrain }
            - { name: shuffle, mountPath: /var/spark }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: streamtrain-config } }
        - { name: shuffle, emptyDir: { sizeLimit: 20Gi } }
        - { name: tmp, emptyDir: { sizeLimit: 2Gi } }
  volumeClaimTemplates:
    - metadata:
        name: scratch
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 5Gi }
