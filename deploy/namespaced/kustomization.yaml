# A controller that sees only its own namespace, with nothing cluster-wide. Once a cluster
# administrator has applied crds/ and installer-role.yaml:
# kubectl apply -n NAMESPACE -k deploy/namespaced
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - target: {kind: ClusterRole}
    patch: |
      - {op: replace, path: /kind, value: Role}
  - target: {kind: ClusterRoleBinding}
    patch: |
      - {op: replace, path: /kind, value: RoleBinding}
      - {op: replace, path: /roleRef/kind, value: Role}
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env
        value: [{name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --watch-namespace=$(NAMESPACE)
