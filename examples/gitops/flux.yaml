# Flux reads a ShardMap's conditions without help: `wait` follows a migration to its end, and
# reports a Stalled map as failed.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: platform
  namespace: flux-system
spec:
  url: https://git.example.com/platform.git
  ref: {branch: main}
  interval: 1m
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: shardmap
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: platform}
  path: deploy
  interval: 10m
  # Pruning the CRDs would delete every map.
  prune: false
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: store
  namespace: flux-system
spec:
  dependsOn: [{name: shardmap}]
  sourceRef: {kind: GitRepository, name: platform}
  path: examples/store
  interval: 10m
  prune: true
  wait: true
  # Longer than your longest migration. The migration goes on even if this runs out.
  timeout: 30m
