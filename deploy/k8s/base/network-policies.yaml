# deploy/render-kustomize writes this from deploy/helm/streamtrain/templates/network-policies.yaml.
# Nothing comes in, and nothing goes out but to DNS and the store, unless a policy below allows it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dns-and-store-only
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: streamtrain
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
        - { port: 443 } # S3, GCS, Azure, and their token services
        - { port: 9000 } # MinIO
    # Where a pod gets its cloud identity on EKS and GKE.
    - to:
        - ipBlock: { cidr: 169.254.0.0/16 }
        - ipBlock: { cidr: "fd00:ec2::23/128" }
      ports:
        - { port: 80 }
        - { port: 988 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-kafka
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: streamtrain
  policyTypes: [Egress]
  egress:
    - ports:
        - { port: 9092, endPort: 9098 }
        - { port: 9194, endPort: 9198 } # MSK's public access
        - { port: 8081 } # a schema registry
        - { port: 8080 } # a token issuer such as Keycloak, or Apicurio's registry
        - { port: 8443 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-online-store
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: streamtrain
  policyTypes: [Egress]
  egress:
    - ports:
        - { port: 6379, endPort: 6380 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-mlflow
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: streamtrain
      app.kubernetes.io/component: trainer
  policyTypes: [Egress]
  egress:
    - ports:
        - { port: 5000 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: from-clients
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: streamtrain
      app.kubernetes.io/component: server
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: { streamtrain-client: "true" }
      ports:
        - { port: http }
