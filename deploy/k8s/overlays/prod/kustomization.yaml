# Edit config.yaml and the images, and create the two Secrets: docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: streamtrain
resources:
  - ../../base
components:
  - ../../components/monitoring
  # - ../../components/spark-executors
images:
  - { name: streamtrain-trainer, newName: example.com/streamtrain-trainer }
  - { name: streamtrain-server, newName: example.com/streamtrain-server }
configMapGenerator:
  - name: streamtrain-config
    behavior: replace
    files: [config.yaml]
