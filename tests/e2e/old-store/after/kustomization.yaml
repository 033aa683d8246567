# The example store, beside the one that the other tests use.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: old-store
resources: [../../../../examples/store]
