apiVersion: v1
kind: ServiceAccount
metadata:
  name: shardmap-controller
  {{- include "shardmap.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ include "shardmap.roleKind" . }}
metadata:
  name: shardmap-controller
  {{- include "shardmap.roleMetadata" . | nindent 2 }}
rules:
  - apiGroups: [shardmap.dev]
    resources: [shardmaps]
    verbs: [get, list, watch]
  - apiGroups: [shardmap.dev]
    resources: [shardmaps/status]
    verbs: [update, patch]
  - apiGroups: [shardmap.dev]
    resources: [shardmaps/finalizers]
    verbs: [update]
  - apiGroups: [shardmap.dev]
    resources: [shardmembers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [statefulsets/scale]
    verbs: [get, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ include "shardmap.roleKind" . }}Binding
metadata:
  name: shardmap-controller
  {{- include "shardmap.roleMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ include "shardmap.roleKind" . }}, name: shardmap-controller}
subjects:
  - kind: ServiceAccount
    name: shardmap-controller
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardmap-leader-election
  {{- include "shardmap.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [shardmap-controller]
    verbs: [get, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shardmap-leader-election
  {{- include "shardmap.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shardmap-leader-election}
subjects:
  - kind: ServiceAccount
    name: shardmap-controller
    namespace: {{ .Release.Namespace | quote }}
