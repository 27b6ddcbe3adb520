# deploy/render-kustomize writes this from deploy/helm/streamtrain/templates/console.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: console
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: console
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: streamtrain
      app.kubernetes.io/component: console
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamtrain
        app.kubernetes.io/component: console
    spec:
      serviceAccountName: console
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40 # for a verdict that is waiting for Kafka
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
        - name: console
          image: "streamtrain-trainer:0.3.0"
          command: [streamtrain, console, -c, /etc/streamtrain/config.yaml]
          env:
            - { name: STREAMTRAIN_CONSOLE__HOST, value: 127.0.0.1 }
            - { name: STREAMTRAIN_CONSOLE__PORT, value: "8090" }
            - { name: STREAMTRAIN_CACHE_DIR, value: /tmp/streamtrain }
            - { name: MPLCONFIGDIR, value: /tmp/matplotlib }
          ports:
            # Not called http, since it has no metrics to scrape.
            - { name: pages, containerPort: 8090 }
          readinessProbe:
            # A kubelet cannot reach a pod's loopback.
            exec: { command: [bash, -c, "</dev/tcp/127.0.0.1/8090"] }
            timeoutSeconds: 5
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 100m
              memory: 512Mi
          envFrom:
            - secretRef: { name: streamtrain-console, optional: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/streamtrain, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: streamtrain-config } }
        - { name: tmp, emptyDir: { sizeLimit: 20Gi } }
