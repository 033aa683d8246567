# A sharded, replicated Valkey behind one Service. With the controller installed, set the
# tokens in tokens.yaml, then: kubectl apply -k examples/store
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: store
resources:
  - namespace.yaml
  - tokens.yaml
  - shardmap.yaml
  - nodes.yaml
  - routers.yaml
  - network-policy.yaml
