# A cache on a consistent-hash ring, with each photo on two nodes in different zones.
# Nothing is copied when the ring changes: the map only tells clients where to look.
#   shardmap locate -f examples/photo-cache.yaml photos cat.jpg
apiVersion: shardmap.dev/v1alpha1
kind: ShardMap
metadata:
  name: photos
spec:
  placement: Ring
  ring:
    replicas: 2
    nodes:
      - {name: cache-0, zone: east}
      - {name: cache-1, zone: east}
      - {name: cache-2, zone: west}
      - {name: cache-3, zone: west, weight: 200}
