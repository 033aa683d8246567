{{- define "shardmap.selector" -}}
app.kubernetes.io/name: shardmap
app.kubernetes.io/component: controller
{{- end }}

{{/* Names are fixed, because stores bind the roles by name and the Lease has one name. */}}
{{- define "shardmap.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: shardmap
{{- end }}

{{/* The kind and metadata of the roles: cluster-wide, unless the release is confined. */}}
{{- define "shardmap.roleKind" -}}
{{ ternary "Role" "ClusterRole" .Values.namespaced }}
{{- end }}

{{- define "shardmap.roleMetadata" -}}
{{- if .Values.namespaced -}}
{{ include "shardmap.metadata" . }}
{{- else -}}
labels:
  app.kubernetes.io/name: shardmap
{{- end }}
{{- end }}
