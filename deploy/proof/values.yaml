# Small enough for one node with 2 cores. The limits are the chart's own.
store: { existingClaim: store }
trainer:
  resources: { requests: { cpu: 300m, memory: 2Gi } }
server:
  replicas: { min: 2, max: 2 }
  # A rootless node, such as kind's on Podman, has no ephemeral storage to give.
  resources: { requests: { cpu: 100m, memory: 256Mi, ephemeral-storage: null } }
