{{- if not .Values.namespaced }}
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
{{- end }}
