# Roles for others to bind. They grant nothing until then.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shardmap-node
rules:
  - apiGroups: [shardmap.dev]
    resources: [shardmaps, shardmembers]
    verbs: [get, list, watch]
  - apiGroups: [shardmap.dev]
    resources: [shardmembers/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shardmap-router
rules:
  - apiGroups: [shardmap.dev]
    resources: [shardmaps, shardmembers]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shardmap-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [shardmap.dev]
    resources: [shardmaps, shardmaps/scale, shardmembers]
    verbs: [get, list, watch]
---
# An editor changes specs and declares stores lost, but writes no status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shardmap-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [shardmap.dev]
    resources: [shardmaps]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [shardmap.dev]
    resources: [shardmaps/scale]
    verbs: [get, update, patch]
  - apiGroups: [shardmap.dev]
    resources: [shardmembers]
    verbs: [get, list, watch, update, patch]
