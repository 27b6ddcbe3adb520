# deploy/render-kustomize writes this from deploy/helm/streamtrain/templates/kustomize/executor-pod.yaml.
# Spark fills in the image, the resources and the variables that spark-executor reads.
apiVersion: v1
kind: Pod
metadata:
  labels:
    app.kubernetes.io/name: streamtrain
    app.kubernetes.io/component: executor
spec:
  serviceAccountName: executor
  automountServiceAccountToken: false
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
    - name: executor
      command: [spark-executor]
      workingDir: /tmp
      envFrom:
        - secretRef: { name: streamtrain-trainer, optional: true }
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: tmp, mountPath: /tmp }
  volumes:
    - { name: tmp, emptyDir: {} }
