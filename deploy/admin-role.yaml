# RBAC lets people grant only what they may do themselves. With this, the admin of a namespace can
# bind shardmap-node there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shardmap-admin
  labels:
    app.kubernetes.io/name: shardmap
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [shardmap.dev]
    resources: [shardmembers/status]
    verbs: [patch]
