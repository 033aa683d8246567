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
  migration:
    mode: Acknowledged
    progressDeadlineSeconds: 600
