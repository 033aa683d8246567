apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: store
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform.git
    targetRevision: main
    path: examples/store
  destination:
    server: https://kubernetes.default.svc
    namespace: store
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    # Client-side apply copies the spec into an annotation, which overflows on a large map.
    syncOptions: [ServerSideApply=true]
