# Tenants over PostgreSQL servers. With the controller installed, and this folder built as the
# image notes:0.1.0, run: kubectl apply -k examples/postgres
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: notes
resources:
  - namespace.yaml
  - shardmap.yaml
  - servers.yaml
