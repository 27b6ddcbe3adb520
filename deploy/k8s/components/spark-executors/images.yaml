images:
  - kind: StatefulSet
    path: spec/template/spec/containers[]/env[]/value
