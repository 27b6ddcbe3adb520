# deploy/render-kustomize writes this from deploy/helm/streamtrain/templates/executors.yaml.
# XGBoost's tracker and its workers choose their own ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: within-spark
spec:
  podSelector: &spark
    matchLabels:
      app.kubernetes.io/name: streamtrain
    matchExpressions:
      - { key: app.kubernetes.io/component, operator: In, values: [trainer, executor] }
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{ podSelector: *spark }]
  egress:
    - to: [{ podSelector: *spark }]
    - ports: [{ port: 6443 }] # the API server, where it is not on 443
---
# It needs the trainer's access to the store and to Kafka.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: executor
automountServiceAccountToken: false
---
# Pods alone. Spark also tries to tidy up services, config maps and claims that it never made,
# and logs that it may not.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spark-driver
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spark-driver
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: spark-driver }
subjects:
  - { kind: ServiceAccount, name: trainer }
