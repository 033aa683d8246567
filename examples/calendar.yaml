# A partition for each day. The controller keeps a week of them ready, and deletes each after 30 days.
# `shardmap plan -f examples/calendar.yaml` shows the dates.
apiVersion: shardmap.dev/v1alpha1
kind: ShardMap
metadata:
  name: events
spec:
  placement: TimeRange
  partitions: {every: 1d, ahead: 7, keep: 30, timeZone: UTC}
  migration:
    mode: Acknowledged
  replication: {}
  ring:
    replicas: 2
    maxLoadPercent: 100
    nodes:
      - {name: store-0}
      - {name: store-1}
      - {name: store-2}
