# Runs Spark's executors as pods. The trainer stays the driver, in client mode.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - access.yaml
configMapGenerator:
  - name: streamtrain-executor
    files: [executor-pod.yaml]
patches:
  - path: trainer.yaml
# So that an overlay's `images` renames the executors' image along with the trainer's.
configurations:
  - images.yaml
