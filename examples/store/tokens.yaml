# These values are public. Replace them before you store anything that matters.
apiVersion: v1
kind: Secret
metadata:
  name: store-tokens
stringData:
  client: replace-this-client-token # the Redis password
  node: replace-this-node-token # routers to nodes, and node to node
