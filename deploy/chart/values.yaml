image:
  repository: shardmap
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica leads; the others stand by.
replicas: 2

# true: watch only the release's namespace, with Roles in place of ClusterRoles.
namespaced: false

# text or json
logFormat: json

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
