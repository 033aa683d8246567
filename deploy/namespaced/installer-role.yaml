# For a cluster administrator to apply once. RBAC lets people grant only what they may do
# themselves, so this gives the admin of each namespace what the Roles of this folder hold.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shardmap-installer
  labels:
    app.kubernetes.io/name: shardmap
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [shardmap.dev]
    resources: [shardmaps, shardmembers]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [shardmap.dev]
    resources: [shardmaps/scale]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [shardmap.dev]
    resources: [shardmaps/status, shardmaps/finalizers, shardmembers/status]
    verbs: [update, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
