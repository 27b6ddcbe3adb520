# Everything in one namespace, with simulated payments, for a cluster of one node such as kind.
# The store is a volume that the trainer and the servers share. Kafka does not outlive its pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: streamtrain
resources:
  - ../../base
  - kafka.yaml
  - store.yaml
  - traffic.yaml
# As docs/kubernetes.md builds them. Add a newName if the cluster pulls them from a registry.
images:
  - { name: streamtrain-trainer, newTag: 0.3.0 }
  - { name: streamtrain-server, newTag: 0.3.0 }
patches:
  - target: { kind: StatefulSet, name: trainer }
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/resources/requests
        value: { cpu: 500m, memory: 3Gi }
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: { name: STREAMTRAIN_STORE, value: /var/store }
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: { name: store, mountPath: /var/store }
      - op: add
        path: /spec/template/spec/volumes/-
        value: { name: store, persistentVolumeClaim: { claimName: store } }
  - target: { kind: Deployment, name: server }
    patch: |
      - { op: replace, path: /spec/template/spec/containers/0/resources/requests/cpu, value: 200m }
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: { name: STREAMTRAIN_STORE, value: /var/store }
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: { name: store, mountPath: /var/store, readOnly: true }
      - op: add
        path: /spec/template/spec/volumes/-
        value: { name: store, persistentVolumeClaim: { claimName: store } }
