# Installs the CRDs and a controller for the whole cluster: kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shardmap-system
resources:
  - chart/crds/shardmaps.yaml
  - chart/crds/shardmembers.yaml
  - namespace.yaml
  - admin-role.yaml
  - base
