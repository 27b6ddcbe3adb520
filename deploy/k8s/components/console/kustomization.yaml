# The analysts' console, for an overlay with an object store. `kubectl port-forward` reaches it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - console.yaml
