# Grow or shrink the store here, or with: kubectl scale -n store shardmap/store --replicas=5
apiVersion: shardmap.dev/v1alpha1
kind: ShardMap
metadata:
  name: store
spec:
  placement: Ring
  ring:
    statefulSet: {name: store, replicas: 3}
    replicas: 2
  # Writes go on while one node is away, so pods may be updated and evicted one at a time.
  replication: {minInSync: 1}
  migration:
    mode: Acknowledged
    progressDeadlineSeconds: 600
