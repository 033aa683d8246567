---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shardmembers.shardmap.dev
spec:
  group: shardmap.dev
  names:
    kind: ShardMember
    plural: shardmembers
    singular: shardmember
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.shardMap
      name: Map
      type: string
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .status.sequence
      name: Sequence
      type: integer
    - jsonPath: .status.storeID
      name: Store
      type: string
    - jsonPath: .status.usage.keys
      name: Keys
      type: integer
    - jsonPath: .status.usage.size
      name: Size
      type: string
    - jsonPath: .status.usage.readsPerSecond
      name: Reads/s
      type: integer
    - jsonPath: .status.usage.writesPerSecond
      name: Writes/s
      type: integer
    - jsonPath: .status.address
      name: Address
      priority: 1
      type: string
    - jsonPath: .status.failure
      name: Failure
      priority: 1
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One node of a ShardMap in Acknowledged mode. The controller creates it, and the node reports in its status.
        properties:
          spec:
            description: Which node of which map this is.
            properties:
              lostStoreID:
                description: Set this to the node's recorded storeID to declare that store lost for good, so that the map goes on without it. Stop the node first.
                maxLength: 253
                nullable: true
                type: string
              node:
                description: The node's name in that map. Immutable.
                maxLength: 63
                type: string
              shardMap:
                description: The name of the ShardMap, in the same namespace. Immutable.
                maxLength: 253
                type: string
            required:
            - node
            - shardMap
            type: object
            x-kubernetes-validations:
            - message: 'shardMap and node are immutable: change the nodes in the ShardMap'
              rule: self.shardMap == oldSelf.shardMap && self.node == oldSelf.node
          status:
            description: What a node reports to the controller. Only the node writes it.
            nullable: true
            properties:
              address:
                description: Where routers and other nodes reach it, as host:port.
                nullable: true
                type: string
              failure:
                description: 'Why it cannot be relied on for writes: it is stopping, or its store fails.'
                nullable: true
                type: string
              formatVersion:
                description: The highest formatVersion of the map's status that the node reads. Absent means 1.
                format: int64
                minimum: 0.0
                type: integer
              heardSequence:
                description: With replication or an Exclusive handover, the last status.sequence that the node has heard of and serves under. It may still be at work on it, but no lease that it gave to a node in outOfSync runs any more.
                format: int64
                minimum: 0.0
                type: integer
              held:
                description: The layout of the data in its store. Set only if the map's status does not describe that data, as after the map was recreated, or while the map's status.adopting is true.
                nullable: true
                properties:
                  agrees:
                    description: True if the map's status does describe this node's data. The node then reports held only because the map's status.adopting asks every node to.
                    type: boolean
                  digest:
                    default: ''
                    description: A hash of the layout that reads used under that status, as the spec asked for it.
                    type: string
                  handover:
                    description: The Exclusive handover that was under way, if some node had a copy that reads did not use.
                    nullable: true
                    properties:
                      other:
                        default: {}
                        description: The layout that reads did not use.
                        properties:
                          exceptions:
                            description: Overrides shards and ring for the ranges whose last owner lost its store.
                            items:
                              description: A range that is not held by the nodes that its shards or the ring name, because a store was lost.
                              properties:
                                end:
                                  default: 0
                                  description: Its last position, included.
                                  format: int64
                                  type: integer
                                holders:
                                  description: The nodes that hold it instead.
                                  items:
                                    type: string
                                  type: array
                                lost:
                                  description: True if no copy is left. Requests for it fail until migration.discardRanges covers it.
                                  type: boolean
                                start:
                                  default: 0
                                  description: Its first position.
                                  format: int64
                                  type: integer
                              type: object
                            type: array
                          ring:
                            description: In a Ring map, the ring.
                            nullable: true
                            properties:
                              nodes:
                                default: []
                                description: The nodes with points on the ring, by name.
                                items:
                                  description: A node on a Ring map's ring.
                                  properties:
                                    name:
                                      default: ''
                                      description: The node's name.
                                      type: string
                                    struck:
                                      description: True once its store is lost. It holds nothing, but keeps its points, so that its keys do not fall to nodes that never had them.
                                      type: boolean
                                    weight:
                                      default: 0
                                      description: 'Scales its share of the keys: 200 takes about twice that of 100.'
                                      format: int64
                                      minimum: 0.0
                                      type: integer
                                    zone:
                                      description: Its failure domain.
                                      nullable: true
                                      type: string
                                  type: object
                                type: array
                              replicas:
                                default: 0
                                description: How many nodes hold each key.
                                format: int64
                                minimum: 0.0
                                type: integer
                              vnodes:
                                default: 0
                                description: How many points a node of weight 100 has.
                                format: int64
                                minimum: 0.0
                                type: integer
                            type: object
                          shards:
                            description: 'One line for each shard: its id, range, owners and filter version.'
                            items:
                              type: string
                            type: array
                        type: object
                      step:
                        default: Planned
                        description: The step under way.
                        enum:
                        - Planned
                        - DoubleWritesEnabled
                        - DataCopied
                        - TargetFiltersUpdated
                        - RoutingSwitched
                        - SourcesReleased
                        - SourceFiltersRebuilt
                        - RoutingRestored
                        - TargetsReleased
                        type: string
                    type: object
                  layout:
                    description: The layout itself, in an Exclusive map, if a calendar made it, or if a lost store made it differ from its plan.
                    nullable: true
                    properties:
                      exceptions:
                        description: Overrides shards and ring for the ranges whose last owner lost its store.
                        items:
                          description: A range that is not held by the nodes that its shards or the ring name, because a store was lost.
                          properties:
                            end:
                              default: 0
                              description: Its last position, included.
                              format: int64
                              type: integer
                            holders:
                              description: The nodes that hold it instead.
                              items:
                                type: string
                              type: array
                            lost:
                              description: True if no copy is left. Requests for it fail until migration.discardRanges covers it.
                              type: boolean
                            start:
                              default: 0
                              description: Its first position.
                              format: int64
                              type: integer
                          type: object
                        type: array
                      ring:
                        description: In a Ring map, the ring.
                        nullable: true
                        properties:
                          nodes:
                            default: []
                            description: The nodes with points on the ring, by name.
                            items:
                              description: A node on a Ring map's ring.
                              properties:
                                name:
                                  default: ''
                                  description: The node's name.
                                  type: string
                                struck:
                                  description: True once its store is lost. It holds nothing, but keeps its points, so that its keys do not fall to nodes that never had them.
                                  type: boolean
                                weight:
                                  default: 0
                                  description: 'Scales its share of the keys: 200 takes about twice that of 100.'
                                  format: int64
                                  minimum: 0.0
                                  type: integer
                                zone:
                                  description: Its failure domain.
                                  nullable: true
                                  type: string
                              type: object
                            type: array
                          replicas:
                            default: 0
                            description: How many nodes hold each key.
                            format: int64
                            minimum: 0.0
                            type: integer
                          vnodes:
                            default: 0
                            description: How many points a node of weight 100 has.
                            format: int64
                            minimum: 0.0
                            type: integer
                        type: object
                      shards:
                        description: 'One line for each shard: its id, range, owners and filter version.'
                        items:
                          type: string
                        type: array
                    type: object
                  minInSync:
                    description: The minInSync that was in force, if the map had replication.
                    format: int64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  outOfSync:
                    description: The nodes that were out of sync.
                    items:
                      description: A node that may lack acknowledged writes, and so answers no reads.
                      properties:
                        cause:
                          description: Why it was last left out, for people.
                          type: string
                        node:
                          default: ''
                          description: The node's name.
                          type: string
                        returningSequence:
                          description: 'Set while it catches up: the status.sequence from which it gets every write again.'
                          format: int64
                          minimum: 0.0
                          nullable: true
                          type: integer
                        since:
                          default: 1970-01-01T00:00:00Z
                          description: When writes began to leave it out.
                          format: date-time
                          type: string
                      type: object
                    type: array
                  patch:
                    description: A merge patch, as JSON, that gives a ShardMap a spec with that layout.
                    nullable: true
                    type: string
                  placement:
                    description: How a record gets its position.
                    enum:
                    - KeyRange
                    - HashRange
                    - Ring
                    - TimeRange
                    - ExplicitRange
                    nullable: true
                    type: string
                  recovery:
                    description: The recovery that was under way.
                    nullable: true
                    properties:
                      displaced:
                        description: The nodes that may have records which belong on other nodes.
                        items:
                          type: string
                        type: array
                      merged:
                        description: True once every record is where it belongs, and the displaced nodes are deleting theirs.
                        type: boolean
                      nodes:
                        default: []
                        description: The nodes whose stores are being recovered. Until merged is true, they serve no clients.
                        items:
                          type: string
                        type: array
                    type: object
                  reportedSequence:
                    description: The reportedSequence of that status.
                    format: int64
                    minimum: 0.0
                    type: integer
                  sequence:
                    default: 0
                    description: The sequence of the last status that the node acted on.
                    format: int64
                    minimum: 0.0
                    type: integer
                  shardMapUID:
                    default: ''
                    description: The UID of the ShardMap that the data was written under.
                    type: string
                  stores:
                    additionalProperties:
                      type: string
                    description: The store id of every node that may have served reads under that status, by node.
                    type: object
                type: object
              message:
                description: What keeps it from finishing, for people.
                nullable: true
                type: string
              progress:
                description: How far it has come with a copy.
                nullable: true
                properties:
                  bytesDone:
                    default: 0
                    description: The bytes of keys and values copied.
                    format: int64
                    minimum: 0.0
                    type: integer
                  bytesTotal:
                    default: 0
                    description: An estimate of the bytes to copy. It equals bytesDone while the node has none.
                    format: int64
                    minimum: 0.0
                    type: integer
                  sequence:
                    default: 0
                    description: The map's status.sequence that this copy is for.
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              quarantine:
                description: Set while the node does not trust its store, and neither serves nor deletes its records. shardmap recover can put such a store back in service.
                nullable: true
                properties:
                  blocks:
                    description: True if the node cannot join the layout unless a person decides about these records.
                    type: boolean
                  cause:
                    default: Unrecorded
                    description: Why the store is not trusted.
                    enum:
                    - Unrecorded
                    - Unverified
                    - Outdated
                    - Foreign
                    - Renamed
                    type: string
                  empty:
                    description: True if it has no records.
                    type: boolean
                  origin:
                    description: The map and layout that the store was last used under, if it has recorded them.
                    nullable: true
                    properties:
                      layout:
                        default: {}
                        description: The layout, which tells what that node held.
                        properties:
                          exceptions:
                            description: Overrides shards and ring for the ranges whose last owner lost its store.
                            items:
                              description: A range that is not held by the nodes that its shards or the ring name, because a store was lost.
                              properties:
                                end:
                                  default: 0
                                  description: Its last position, included.
                                  format: int64
                                  type: integer
                                holders:
                                  description: The nodes that hold it instead.
                                  items:
                                    type: string
                                  type: array
                                lost:
                                  description: True if no copy is left. Requests for it fail until migration.discardRanges covers it.
                                  type: boolean
                                start:
                                  default: 0
                                  description: Its first position.
                                  format: int64
                                  type: integer
                              type: object
                            type: array
                          ring:
                            description: In a Ring map, the ring.
                            nullable: true
                            properties:
                              nodes:
                                default: []
                                description: The nodes with points on the ring, by name.
                                items:
                                  description: A node on a Ring map's ring.
                                  properties:
                                    name:
                                      default: ''
                                      description: The node's name.
                                      type: string
                                    struck:
                                      description: True once its store is lost. It holds nothing, but keeps its points, so that its keys do not fall to nodes that never had them.
                                      type: boolean
                                    weight:
                                      default: 0
                                      description: 'Scales its share of the keys: 200 takes about twice that of 100.'
                                      format: int64
                                      minimum: 0.0
                                      type: integer
                                    zone:
                                      description: Its failure domain.
                                      nullable: true
                                      type: string
                                  type: object
                                type: array
                              replicas:
                                default: 0
                                description: How many nodes hold each key.
                                format: int64
                                minimum: 0.0
                                type: integer
                              vnodes:
                                default: 0
                                description: How many points a node of weight 100 has.
                                format: int64
                                minimum: 0.0
                                type: integer
                            type: object
                          shards:
                            description: 'One line for each shard: its id, range, owners and filter version.'
                            items:
                              type: string
                            type: array
                        type: object
                      node:
                        default: ''
                        description: The name of the store's node in that map.
                        type: string
                      placement:
                        default: KeyRange
                        description: The placement by which the records got their positions.
                        enum:
                        - KeyRange
                        - HashRange
                        - Ring
                        - TimeRange
                        - ExplicitRange
                        type: string
                      sequence:
                        default: 0
                        description: The sequence of the last status that the store was used under.
                        format: int64
                        minimum: 0.0
                        type: integer
                      shardMapUID:
                        default: ''
                        description: The UID of the ShardMap.
                        type: string
                    type: object
                  otherMap:
                    description: True if its records were written under another ShardMap, which this one has not adopted.
                    type: boolean
                  owners:
                    description: Whose records these are, as namespace/map/node, if not this node's. Up to 10.
                    items:
                      type: string
                    type: array
                type: object
              sequence:
                default: 0
                description: The last status.sequence of the map for which the node has durably done its work.
                format: int64
                minimum: 0.0
                type: integer
              shardMapUID:
                default: ''
                description: The UID of the ShardMap that this report is for.
                type: string
              storeID:
                default: ''
                description: A random id that the node keeps in its store. If it changes, the store was lost or replaced.
                type: string
              survivedLossAt:
                description: Echoes the latest lossNoticedAt in the map's status, to show that this node still had its store after that loss. The controller waits for this before it relies on this node's copy.
                format: date-time
                nullable: true
                type: string
              suspects:
                description: The other nodes that it finds silent or failing.
                nullable: true
                properties:
                  nodes:
                    additionalProperties:
                      type: string
                    default: {}
                    description: What is the matter with each, by name. Up to 100.
                    type: object
                  sequence:
                    default: 0
                    description: The map's status.sequence under which it has probed them.
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              usage:
                description: What it holds and serves. A small change shows within 10 minutes. A large one shows within 15 seconds, unless there are many in a map of many nodes. The controller decides nothing by it.
                nullable: true
                properties:
                  bytes:
                    default: 0
                    description: The bytes of those keys and their values.
                    format: int64
                    minimum: 0.0
                    type: integer
                  counting:
                    description: True until the node has seen all of its records. Meanwhile keys and bytes are too low.
                    type: boolean
                  digest:
                    default: ''
                    description: The map's status.digest under which this was measured.
                    type: string
                  freeBytes:
                    description: How many more bytes the store has room for, if it has a limit.
                    format: int64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  hotKeys:
                    description: The most requested keys, by position. shardmap top --keys asks the node for their names.
                    items:
                      description: A key that takes much of a node's load.
                      properties:
                        position:
                          default: 0
                          description: Its position.
                          format: int64
                          type: integer
                        requestsPerSecond:
                          default: 0
                          description: Its reads and writes in a second.
                          format: int64
                          minimum: 0.0
                          type: integer
                      type: object
                    maxItems: 5
                    type: array
                  keys:
                    default: 0
                    description: How many keys have a value.
                    format: int64
                    minimum: 0.0
                    type: integer
                  readsPerSecond:
                    default: 0
                    description: The keys looked up in a second.
                    format: int64
                    minimum: 0.0
                    type: integer
                  seconds:
                    description: 'For how long reads and writes were counted: up to a minute, since the load last changed.'
                    format: int64
                    minimum: 0.0
                    type: integer
                  size:
                    default: ''
                    description: The same, for people.
                    type: string
                  slices:
                    description: 'One line for each small range: its positions, keys and bytes, and its reads and writes in those seconds. The bounds are the points at which a shard can be split.'
                    items:
                      pattern: ^-?[0-9]{1,19}\.\.-?[0-9]{1,19}( [0-9]{1,19}){4}$
                      type: string
                    maxItems: 1500
                    type: array
                  writesPerSecond:
                    default: 0
                    description: The records written in a second, as a primary or as a replica.
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              watermark:
                description: Counters of the store that the node last served from. At start-up the node compares its store with them, to notice an older copy.
                nullable: true
                properties:
                  changes:
                    description: How many changes the store has counted. Set only while it takes no writes, as after a clean stop.
                    format: int64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  epoch:
                    default: 0
                    description: A counter that rises each time the node starts or stops. The store keeps it too, so an older copy has a lower one.
                    format: int64
                    minimum: 0.0
                    type: integer
                  sequence:
                    description: The last sequence that the node reported with this store. Set once the node runs on another.
                    format: int64
                    minimum: 0.0
                    type: integer
                  storeID:
                    default: ''
                    description: The store's id.
                    type: string
                type: object
            type: object
        required:
        - spec
        title: ShardMember
        type: object
    selectableFields:
    - jsonPath: .spec.shardMap
    - jsonPath: .spec.node
    served: true
    storage: true
    subresources:
      status: {}
