apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: streamtrain
resources:
  - namespace.yaml
  - service-accounts.yaml
  - trainer.yaml
  - server.yaml
  - network-policies.yaml
configMapGenerator:
  # Its name carries a hash of its content, so a changed config restarts the pods.
  - name: streamtrain-config
    files: [config.yaml]
