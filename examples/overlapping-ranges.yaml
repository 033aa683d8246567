# Ranges as people write them: they overlap and leave a hole. At most two may cover a position,
# so c is trimmed to start at 51, and then grows over the hole before d.
apiVersion: shardmap.dev/v1alpha1
kind: ShardMap
metadata:
  name: orders
spec:
  limit: 2
  gapPolicy: ExtendPrevious
  shards:
    - {id: a, start: 0, end: 50}
    - {id: b, start: 10, end: 60}
    - {id: c, start: 20, end: 70}
    - {id: d, start: 80, end: 99}
  ring:
    nodes:
      - {name: store-0}
      - {name: store-1}
      - {name: store-2}
