# deploy/render-kustomize writes this from deploy/helm/streamtrain/templates/service-accounts.yaml.
# Bind each to a cloud identity of its own. The server's needs only to read and list the store.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trainer
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: server
automountServiceAccountToken: false
