# Only the store's own pods reach the nodes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: store-nodes
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: store, app.kubernetes.io/component: node}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: store}
      ports: [{port: grpc}]
---
# Only pods of this namespace that are labelled as clients reach the routers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: store-routers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: store, app.kubernetes.io/component: router}
  ingress:
    - from:
        - podSelector:
            matchLabels: {store-client: "true"}
      ports: [{port: redis}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: store-metrics
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: store}
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: metrics}]
