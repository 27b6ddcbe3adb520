# The text of the model's config. Give it with `--set-file config=config.yaml`.
config: ""

images:
  # Each tag defaults to the chart's appVersion. The console and executors use the trainer's image.
  trainer: { repository: streamtrain-trainer, tag: "" }
  server: { repository: streamtrain-server, tag: "" }
  pullSecrets: []

store:
  # A claim that every pod mounts, in the place of the config's bucket. It suits one node.
  existingClaim: ""

trainer:
  # A Secret with the store's keys, and any password that the config reads from a variable.
  # It defaults to RELEASE-trainer, and need not exist.
  secret: ""
  serviceAccountAnnotations: {}
  env: []
  # 2Gi is the JVM's heap. XGBoost's matrices and Python's processes lie outside it.
  resources:
    requests: { cpu: "2", memory: 6Gi }
    limits: { memory: 6Gi }
  # Spark's log, and the checkpoints from which a long fit resumes. It is safe to lose.
  scratch: { size: 5Gi, storageClass: "" }
  nodeSelector: {}
  tolerations: []

server:
  # Keys that may only read the store, Kafka's password, and STREAMTRAIN_SERVING__TOKEN.
  secret: ""
  serviceAccountAnnotations: {}
  env: []
  # No CPU limit, since throttling shows as tail latency. Spare memory caches the checkpoint.
  resources:
    requests: { cpu: "1", memory: 768Mi, ephemeral-storage: 1Gi }
    limits: { memory: 2Gi }
  # With the two equal there is no autoscaler.
  replicas: { min: 2, max: 10 }
  # The checkpoint, at about 130 bytes a key, and twice while it is replaced.
  cacheSize: 40Gi
  nodeSelector: {}
  tolerations: []

console:
  enabled: true
  # Unexposed, it listens on its pod's loopback, and only `kubectl port-forward` reaches it.
  # Exposed, it has a Service, and starts only if the config has a sign-in.
  exposed: false
  # Keys that may read and write the store, Kafka's password, and the users' tokens.
  secret: ""
  serviceAccountAnnotations: {}
  env: []
  resources:
    requests: { cpu: 100m, memory: 512Mi }
    limits: { memory: 2Gi }
  nodeSelector: {}
  tolerations: []

executors:
  # Runs Spark's executors as pods. Their number and sizes go in the config's `spark` section.
  enabled: false
  serviceAccountAnnotations: {}

monitoring:
  # The PodMonitor and the alerts are left out on a cluster without the Prometheus Operator.
  enabled: true
  # What your Prometheus selects them by.
  labels: { release: kube-prometheus-stack }
  # The alerts and the dashboard cover every model, so one release of a cluster is enough for each.
  alerts: true
  dashboard: true

networkPolicy:
  enabled: true
  # Further ports that every pod may reach, such as [{port: 19092}].
  extraEgressPorts: []

# Only for deploy/render-kustomize. It gives the names and selectors of the Kustomize manifests.
kustomize: false
