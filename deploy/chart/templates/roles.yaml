apiVersion: rbac.authorization.k8s.io/v1
kind: {{ include "shardmap.roleKind" . }}
metadata:
  name: shardmap-node
  {{- include "shardmap.roleMetadata" . | nindent 2 }}
rules:
  - apiGroups: [shardmap.dev]
    resources: [shardmaps, shardmembers]
    verbs: [get, list, watch]
  - apiGroups: [shardmap.dev]
    resources: [shardmembers/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ include "shardmap.roleKind" . }}
metadata:
  name: shardmap-router
  {{- include "shardmap.roleMetadata" . | nindent 2 }}
rules:
  - apiGroups: [shardmap.dev]
    resources: [shardmaps, shardmembers]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ include "shardmap.roleKind" . }}
metadata:
  name: shardmap-view
  {{- include "shardmap.roleMetadata" . | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [shardmap.dev]
    resources: [shardmaps, shardmaps/scale, shardmembers]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ include "shardmap.roleKind" . }}
metadata:
  name: shardmap-edit
  {{- include "shardmap.roleMetadata" . | nindent 2 }}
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
