{{- if .Values.networkPolicy.enabled }}
# Nothing comes in, and nothing goes out but to DNS and the store, unless a policy below allows it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "streamtrain.name" (list . "dns-and-store-only") }}
spec:
  podSelector:
    matchLabels:
      {{- include "streamtrain.releaseLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
        - { port: 443 } # S3, GCS, Azure, and their token services
        - { port: 9000 } # MinIO
        {{- with .Values.networkPolicy.extraEgressPorts }}{{ toYaml . | nindent 8 }}{{ end }}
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
  name: {{ include "streamtrain.name" (list . "to-kafka") }}
spec:
  podSelector:
    matchLabels:
      {{- include "streamtrain.releaseLabels" . | nindent 6 }}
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
  name: {{ include "streamtrain.name" (list . "to-online-store") }}
spec:
  podSelector:
    matchLabels:
      {{- include "streamtrain.releaseLabels" . | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - ports:
        - { port: 6379, endPort: 6380 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "streamtrain.name" (list . "to-mlflow") }}
spec:
  podSelector:
    matchLabels:
      {{- include "streamtrain.labels" (list . "trainer") | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - ports:
        - { port: 5000 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "streamtrain.name" (list . "from-clients") }}
spec:
  podSelector:
    matchLabels:
      {{- include "streamtrain.labels" (list . "server") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: { streamtrain-client: "true" }
      ports:
        - { port: http }
{{- end }}
