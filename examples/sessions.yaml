# A store whose keys must survive a change of ring: every step of a migration waits for the nodes.
# Run `shardmap node` once for each name, and `shardmap router` in front of them.
apiVersion: shardmap.dev/v1alpha1
kind: ShardMap
metadata:
  name: sessions
spec:
  placement: Ring
  migration:
    mode: Acknowledged
  replication: {}    # writes go on while a node is down
  ring:
    replicas: 2
    nodes:
      - {name: store-0}
      - {name: store-1}
      - {name: store-2}
      - {name: store-3}
