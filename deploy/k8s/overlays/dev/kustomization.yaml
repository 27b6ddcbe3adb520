# Everything in one namespace, with simulated payments. Nothing here outlives its pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: streamtrain
resources:
  - ../../base
  - kafka.yaml
  - minio.yaml
  - traffic.yaml
secretGenerator:
  - { name: streamtrain-trainer, envs: [store.env] }
  - { name: streamtrain-server, envs: [store.env] }
patches:
  - target: { kind: StatefulSet, name: trainer }
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/resources/requests
        value: { cpu: 500m, memory: 3Gi }
  - target: { kind: Deployment, name: server }
    patch: |
      - { op: replace, path: /spec/template/spec/containers/0/resources/requests/cpu, value: 200m }
