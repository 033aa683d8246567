apiVersion: v1
kind: ServiceAccount
metadata:
  name: shardmap-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shardmap-controller
rules:
  - apiGroups: [shardmap.dev]
    resources: [shardmaps]
    verbs: [get, list, watch]
  - apiGroups: [shardmap.dev]
    resources: [shardmaps/status]
    verbs: [update, patch]
  # Owner references that block deletion need this where the API server checks them.
  - apiGroups: [shardmap.dev]
    resources: [shardmaps/finalizers]
    verbs: [update]
  - apiGroups: [shardmap.dev]
    resources: [shardmembers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # For ring.statefulSet. The controller can change a replica count, but never a pod's spec.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [statefulsets/scale]
    verbs: [get, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shardmap-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shardmap-controller}
subjects:
  - {kind: ServiceAccount, name: shardmap-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardmap-leader-election
rules:
  # RBAC cannot limit `create` to a name.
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
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shardmap-leader-election}
subjects:
  - {kind: ServiceAccount, name: shardmap-controller}
