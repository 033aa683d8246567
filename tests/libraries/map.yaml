apiVersion: shardmap.dev/v1alpha1
kind: ShardMap
metadata:
  name: libraries
spec:
  placement: Ring
  migration:
    mode: Acknowledged
  replication: {}
  ring:
    replicas: 2
    nodes:
      - {name: store-0}
      - {name: store-1}
      - {name: store-2}
