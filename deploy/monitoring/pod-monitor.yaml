# For the Prometheus Operator: scrapes the controller, and the example store's nodes and routers.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: shardmap
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [shardmap, store]}
  podMetricsEndpoints:
    - port: metrics
      # Keeps a map's `namespace` label, which the controller's own would otherwise replace.
      honorLabels: true
