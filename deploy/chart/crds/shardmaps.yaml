---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shardmaps.shardmap.dev
spec:
  group: shardmap.dev
  names:
    kind: ShardMap
    plural: shardmaps
    shortNames:
    - smap
    singular: shardmap
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.placement
      name: Placement
      priority: 1
      type: string
    - jsonPath: .spec.migration.mode
      name: Mode
      priority: 1
      type: string
    - jsonPath: .status.shardsShown
      name: Shards
      type: integer
    - jsonPath: .status.droppedCount
      name: Dropped
      type: integer
    - jsonPath: .status.nodeCount
      name: Nodes
      type: integer
    - jsonPath: .status.sequence
      name: Sequence
      priority: 1
      type: integer
    - jsonPath: .status.migration.step
      name: Step
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Which keys live where. Changing the spec starts an ordered migration.
        properties:
          spec:
            description: Which keys should live where, and how to get there.
            properties:
              domain:
                description: Fixed bounds that the shards must cover, so that removing a shard at the edge hands its range to a neighbour.
                nullable: true
                properties:
                  end:
                    description: The last position, included. Quote it beyond ±9007199254740991.
                    maxLength: 20
                    pattern: ^-?[0-9]+$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: a bound must fit in 64 bits, and beyond ±9007199254740991 it must be quoted, because kubectl rounds larger bare numbers
                      rule: self != int(self) || int(self) >= -9007199254740991 && int(self) <= 9007199254740991
                  start:
                    description: The first position. Quote it beyond ±9007199254740991.
                    maxLength: 20
                    pattern: ^-?[0-9]+$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: a bound must fit in 64 bits, and beyond ±9007199254740991 it must be quoted, because kubectl rounds larger bare numbers
                      rule: self != int(self) || int(self) >= -9007199254740991 && int(self) <= 9007199254740991
                required:
                - end
                - start
                type: object
                x-kubernetes-validations:
                - message: 'start must not be above end: both are included, so make them equal for one position'
                  rule: int(self.start) <= int(self.end)
              filter:
                default:
                  falsePositiveRate: 0.01
                description: The Bloom filters that tell routers which shards may hold a key.
                properties:
                  expectedKeys:
                    description: 'How many keys a shard is expected to hold. Only a hint: a filter grows with its shard.'
                    format: int64
                    maximum: 1000000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  falsePositiveRate:
                    default: 0.01
                    description: How often a shard's filter may say "maybe" for a key that the shard does not hold. A lower rate asks fewer shards and takes more of each router's memory.
                    format: double
                    maximum: 0.5
                    minimum: 1e-6
                    type: number
                    x-kubernetes-validations:
                    - message: 'no filter is exact: use a rate of at least 0.000001'
                      rule: self > 0.0
                type: object
              gapPolicy:
                default: ExtendPrevious
                description: What happens to a hole between shards. With ExtendPrevious the shard before it grows over it, with ExtendNext the shard after it does, and with Allow it stays.
                enum:
                - ExtendPrevious
                - ExtendNext
                - Allow
                type: string
              limit:
                default: 1
                description: The most shards that may cover one position. Where more do, the later ones by (start, id) are trimmed, and dropped if nothing is left.
                format: int64
                maximum: 2147483647.0
                minimum: 1.0
                type: integer
              loadLimit:
                description: The most that the loads of the shards over one position may add up to. A later shard is trimmed wherever it would exceed this.
                format: int64
                maximum: 9007199254740991.0
                minimum: 1.0
                nullable: true
                type: integer
              migration:
                default:
                  mode: Immediate
                description: How a change of layout, which is where each position lives, is carried out.
                properties:
                  approval:
                    description: With Automatic, the default, a migration starts as soon as the spec changes. With Manual it waits until approvedPlan names its plan.
                    enum:
                    - Automatic
                    - Manual
                    type: string
                  approvedPlan:
                    description: The id of the plan that may run under Manual approval. The status shows it, and so does shardmap plan --from.
                    maxLength: 63
                    nullable: true
                    type: string
                  discardRanges:
                    description: The ranges whose data may be deleted for good. In Acknowledged mode, a change that would leave any other position on no node is Stalled.
                    items:
                      description: A range of positions, both ends included.
                      properties:
                        end:
                          description: The last position, included. Quote it beyond ±9007199254740991.
                          maxLength: 20
                          pattern: ^-?[0-9]+$
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: a bound must fit in 64 bits, and beyond ±9007199254740991 it must be quoted, because kubectl rounds larger bare numbers
                            rule: self != int(self) || int(self) >= -9007199254740991 && int(self) <= 9007199254740991
                        start:
                          description: The first position. Quote it beyond ±9007199254740991.
                          maxLength: 20
                          pattern: ^-?[0-9]+$
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: a bound must fit in 64 bits, and beyond ±9007199254740991 it must be quoted, because kubectl rounds larger bare numbers
                            rule: self != int(self) || int(self) >= -9007199254740991 && int(self) <= 9007199254740991
                      required:
                      - end
                      - start
                      type: object
                      x-kubernetes-validations:
                      - message: 'start must not be above end: both are included, so make them equal for one position'
                        rule: int(self.start) <= int(self.end)
                    maxItems: 5000
                    type: array
                  handover:
                    description: 'With DoubleWrite, the default, a range that moves takes writes on both nodes, as shardmap node and shardmap router do it. With Exclusive at most one node serves a position at any time: the old one freezes before the new one takes over, as shardmap agent does it. Immutable.'
                    enum:
                    - DoubleWrite
                    - Exclusive
                    type: string
                  holdSourcesSeconds:
                    description: How long writes keep going to the old nodes too after reads have switched. A revert in that time copies nothing. In an Exclusive map, how long the old nodes keep their frozen copies.
                    format: int64
                    maximum: 2147483647.0
                    minimum: 0.0
                    type: integer
                  maxBytesPerSecond:
                    description: How fast each node may copy. Unlimited if absent.
                    format: int64
                    maximum: 9007199254740991.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  mode:
                    default: Immediate
                    description: With Immediate, the default, a change takes effect at once and no data moves, which suits caches. With Acknowledged the nodes copy the data, and each step waits until every node has reported it done. Immutable.
                    enum:
                    - Immediate
                    - Acknowledged
                    type: string
                    x-kubernetes-validations:
                    - message: 'mode is immutable, because only an Acknowledged map knows what its nodes hold: create a new ShardMap'
                      rule: self == oldSelf
                  paused:
                    description: While true, no further step starts. Reverting the spec still rolls the migration back.
                    type: boolean
                  progressDeadlineSeconds:
                    description: 'How long a step may go without progress before the map is Stalled. No step is ever skipped: the migration carries on when the nodes do.'
                    format: int64
                    maximum: 2147483647.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  stateless:
                    description: In an Exclusive map, says that the nodes keep nothing that cannot be had elsewhere. The ranges of a lost node then go to the others, and any range may be dropped.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: 'handover is immutable, because each needs another kind of node: create a new ShardMap'
                  rule: '(has(self.handover) ? self.handover : ''DoubleWrite'') == (has(oldSelf.handover) ? oldSelf.handover : ''DoubleWrite'')'
                - message: 'handover Exclusive needs mode Acknowledged: an Immediate map waits for no node to stop'
                  rule: '!has(self.handover) || self.handover != ''Exclusive'' || self.mode == ''Acknowledged'''
                - message: 'stateless needs handover Exclusive: the nodes of any other map are stores'
                  rule: '!has(self.stateless) || !self.stateless || has(self.handover) && self.handover == ''Exclusive'''
              minDepth:
                description: The fewest shards that must cover every position. Neighbours are extended to reach it.
                format: int64
                maximum: 2147483647.0
                minimum: 1.0
                nullable: true
                type: integer
              partitions:
                description: 'In a TimeRange map, a calendar in place of shards: the controller adds partitions ahead of the clock and retires the oldest. A map that had shards keeps them as its first partitions.'
                nullable: true
                properties:
                  ahead:
                    default: 3
                    description: How many partitions stand ready after the present one.
                    format: int64
                    maximum: 5000.0
                    minimum: 1.0
                    type: integer
                  every:
                    description: 'The length of a partition: hours, days, weeks or months, as in 6h, 1d, 2w or 1mo. A week starts on Monday. A change applies to the partitions that are yet to be added.'
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: write 1 to 99 hours, days, weeks or months, as in 6h, 1d, 2w or 1mo
                      rule: self.matches('^[1-9][0-9]?(h|d|w|mo)$')
                  keep:
                    description: How many partitions are kept before the present one. Older ones are retired, which deletes their records. A key stays in the partition of its first write. If absent, all are kept.
                    format: int64
                    maximum: 5000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  timeZone:
                    default: UTC
                    description: 'Whose midnight a day starts at: a name from the IANA database, such as Europe/Berlin.'
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: write a zone's name as the IANA database has it, such as UTC or Europe/Berlin
                      rule: self.matches('^[A-Z][A-Za-z0-9/_+-]*$') && self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0
                required:
                - every
                type: object
                x-kubernetes-validations:
                - message: 'a map has at most 5000 partitions: lower ahead or keep'
                  rule: 'self.ahead + (has(self.keep) ? self.keep : 0) < 5000'
              placement:
                default: KeyRange
                description: How a record gets its position, the integer that decides which shard it is in. KeyRange reads the key, or its {tag} if it has one, as an integer. HashRange hashes that to 32 bits. Ring does too, and has nodes but no shards. TimeRange takes the Unix second of the first write. ExplicitRange takes a position from the writer. Immutable.
                enum:
                - KeyRange
                - HashRange
                - Ring
                - TimeRange
                - ExplicitRange
                type: string
                x-kubernetes-validations:
                - message: 'placement is immutable, because stored records keep their positions: create a new ShardMap'
                  rule: self == oldSelf
              replication:
                description: Lets writes go on while a node is stopped, dead or cut off. Without it, a write needs every holder of its position. It can be added to and taken from a running map.
                nullable: true
                properties:
                  minInSync:
                    description: How many copies every acknowledged write has. A node is left out only while each of its positions keeps this many holders in sync. The default is one less than the fewest holders that any position has, and at least 1.
                    format: int64
                    maximum: 16.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              ring:
                description: The nodes that own shards, chosen by consistent hashing. Without a ring, only pinned shards have owners.
                nullable: true
                properties:
                  maxLoadPercent:
                    description: The most shards that a node may own, as a percentage of its fair share. A shard that would pass it goes to the next node on the ring.
                    format: int64
                    maximum: 10000.0
                    minimum: 100.0
                    nullable: true
                    type: integer
                  nodes:
                    description: The nodes, in any order.
                    items:
                      description: A node on the ring.
                      properties:
                        name:
                          description: A name that no other node of this map has. It decides the node's points on the ring.
                          maxLength: 63
                          pattern: ^[A-Za-z0-9][A-Za-z0-9._/-]*$
                          type: string
                        weight:
                          default: 100
                          description: 'Scales the node''s points: 200 takes about twice the share of 100. At 0 the node is drained, but shards may still be pinned to it.'
                          format: int64
                          maximum: 10000.0
                          minimum: 0.0
                          type: integer
                        zone:
                          description: The node's failure domain. Replicas go to distinct zones while there are enough.
                          maxLength: 63
                          nullable: true
                          pattern: ^[A-Za-z0-9][A-Za-z0-9._/-]*$
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 1000
                    type: array
                    x-kubernetes-validations:
                    - message: 'node names must be unique: remove the duplicate, and use weight for a larger share'
                      rule: 'self.transformMapEntry(i, n, {n.name: true}).size() == self.size()'
                  replicas:
                    default: 1
                    description: How many nodes hold each shard or, in a Ring map, each key. Fewer if the ring has fewer.
                    format: int64
                    maximum: 16.0
                    minimum: 1.0
                    type: integer
                  statefulSet:
                    description: Takes the nodes from the pods of a StatefulSet, in place of a list, so that kubectl scale works on the map.
                    nullable: true
                    properties:
                      name:
                        description: The StatefulSet's name, in the map's namespace. Required. The controller scales it only if its annotation shardmap.dev/map names this map.
                        maxLength: 59
                        pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                        type: string
                      replicas:
                        description: How many of its pods are on the ring, counting from NAME-0.
                        format: int64
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                    required:
                    - replicas
                    type: object
                  vnodes:
                    default: 128
                    description: How many points a node of weight 100 has on the ring. More points spread keys more evenly.
                    format: int64
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: 'set either nodes or statefulSet, not both: kubectl scale sets statefulSet, so resize a map that lists its nodes by editing the list'
                  rule: '!has(self.statefulSet) || !has(self.nodes) || self.nodes.size() == 0'
                - message: 'statefulSet.name is required: kubectl scale works only on a map that names a StatefulSet'
                  rule: '!has(self.statefulSet) || has(self.statefulSet.name) || has(self.nodes) && self.nodes.size() > 0'
                - message: 'a ring may have at most 1000000 points (vnodes times the summed weights over 100): lower vnodes or the weights'
                  rule: '!has(self.vnodes) || self.vnodes * (has(self.statefulSet) ? self.statefulSet.replicas * 100 : has(self.nodes) ? self.nodes.map(n, n.weight).sum() : 0) <= 100 * 1000000'
              shards:
                description: The ranges of positions, in any order. They may overlap and leave holes.
                items:
                  description: A named range of positions.
                  properties:
                    end:
                      description: The last position, included. Quote it beyond ±9007199254740991.
                      maxLength: 20
                      pattern: ^-?[0-9]+$
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: a bound must fit in 64 bits, and beyond ±9007199254740991 it must be quoted, because kubectl rounds larger bare numbers
                        rule: self != int(self) || int(self) >= -9007199254740991 && int(self) <= 9007199254740991
                    id:
                      description: A name that no other shard of this map has. It also places the shard on the ring.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9][A-Za-z0-9._/-]*$
                      type: string
                    load:
                      description: What the shard counts towards loadLimit, in a unit of your choice.
                      format: int64
                      maximum: 9007199254740991.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    owners:
                      description: Pins the shard to these nodes, instead of those that the ring would choose.
                      items:
                        maxLength: 63
                        pattern: ^[A-Za-z0-9][A-Za-z0-9._/-]*$
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: set
                    start:
                      description: The first position. Quote it beyond ±9007199254740991.
                      maxLength: 20
                      pattern: ^-?[0-9]+$
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: a bound must fit in 64 bits, and beyond ±9007199254740991 it must be quoted, because kubectl rounds larger bare numbers
                        rule: self != int(self) || int(self) >= -9007199254740991 && int(self) <= 9007199254740991
                  required:
                  - end
                  - id
                  - start
                  type: object
                  x-kubernetes-validations:
                  - message: 'start must not be above end: both are included, so make them equal for one position'
                    rule: int(self.start) <= int(self.end)
                maxItems: 5000
                type: array
                x-kubernetes-validations:
                - message: 'shard ids must be unique: rename or remove the duplicate'
                  rule: 'self.transformMapEntry(i, s, {s.id: true}).size() == self.size()'
            type: object
            x-kubernetes-validations:
            - message: 'placement Ring needs nodes: set ring.nodes or ring.statefulSet'
              rule: self.placement != 'Ring' || has(self.ring)
            - message: 'placement Ring has no shards: remove them, or use placement HashRange'
              rule: self.placement != 'Ring' || !has(self.shards) || self.shards.size() == 0
            - message: 'limit, minDepth, domain, loadLimit and ring.maxLoadPercent apply to shards, and placement Ring has none: remove them, and use ring.replicas for more copies'
              rule: self.placement != 'Ring' || !(self.limit > 1 || has(self.minDepth) || has(self.domain) || has(self.loadLimit) || has(self.ring) && has(self.ring.maxLoadPercent))
            - message: 'keys hash to 32 bits under placement HashRange: keep shards within 0 to 4294967295'
              rule: self.placement != 'HashRange' || !has(self.shards) || self.shards.all(s, int(s.start) >= 0 && int(s.end) <= 4294967295)
            - message: 'minDepth must not be above limit: raise limit or lower minDepth'
              rule: '!has(self.minDepth) || self.minDepth <= self.limit'
            - message: 'replication needs migration.mode Acknowledged: an Immediate map has no nodes to keep in sync'
              rule: '!has(self.replication) || self.migration.mode == ''Acknowledged'''
            - message: 'migration.handover Exclusive gives each position one node: keep limit and ring.replicas at 1, pin at most one owner, and remove replication'
              rule: '!has(self.migration.handover) || self.migration.handover != ''Exclusive'' || self.limit == 1 && !has(self.replication) && (!has(self.ring) || !has(self.ring.replicas) || self.ring.replicas == 1) && (!has(self.shards) || self.shards.all(s, !has(s.owners) || s.owners.size() <= 1))'
            - message: partitions needs placement TimeRange, whose positions are Unix seconds
              rule: '!has(self.partitions) || self.placement == ''TimeRange'''
            - message: 'partitions stands in for shards, limit, minDepth, domain and loadLimit: remove them. The shards in use stay, as the first partitions'
              rule: '!has(self.partitions) || !(has(self.shards) && self.shards.size() > 0 || self.limit > 1 || has(self.minDepth) || has(self.domain) || has(self.loadLimit))'
          status:
            default:
              observedGeneration: -1
            description: Where keys live now, and how far a change has come.
            nullable: true
            properties:
              adopted:
                description: The last time that this map took over data that its nodes already held.
                nullable: true
                properties:
                  sequence:
                    default: 0
                    description: The status.sequence with which the map resumed.
                    format: int64
                    minimum: 0.0
                    type: integer
                  stores:
                    default: []
                    description: The ids of the stores that were taken over.
                    items:
                      type: string
                    type: array
                type: object
              adopting:
                description: True while the map takes over data that its nodes already hold, as after it was recreated or restored from a backup. Meanwhile every node stops serving, and reports what it holds.
                type: boolean
              calendar:
                description: With spec.partitions, the partitions and the times of the last roll.
                nullable: true
                properties:
                  addedAsOf:
                    description: The time that ahead counts from.
                    format: date-time
                    nullable: true
                    type: string
                  partitions:
                    description: The partitions as the last migration planned them. Losing a store does not change them.
                    items:
                      type: string
                    type: array
                  retiredAsOf:
                    description: The time that keep counts from. It stays behind while the clocks disagree.
                    format: date-time
                    nullable: true
                    type: string
                  retiredBefore:
                    description: Every position before this one is retired, as if migration.discardRanges named it.
                    format: int64
                    nullable: true
                    type: integer
                  ringDigest:
                    default: ''
                    description: A hash of the spec.ring that placed them. They keep their owners until that changes.
                    type: string
                type: object
              checksum:
                description: A hash of the layouts in this status, to detect edits by anything but the controller. Nodes and routers ignore a status that does not match it.
                type: string
              conditions:
                description: The seven steps of a migration in order, then Ready, Reconciling, Stalled and, in Acknowledged mode or a TimeRange map, Degraded.
                items:
                  description: One fact about the map.
                  properties:
                    lastTransitionTime:
                      default: 1970-01-01T00:00:00Z
                      description: When status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ''
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The metadata.generation that this condition is for.
                      format: int64
                      type: integer
                    reason:
                      default: ''
                      description: Why, in one word for programs.
                      type: string
                    status:
                      default: Unknown
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    type:
                      default: ''
                      description: A step's name, or Ready, Reconciling, Stalled or Degraded.
                      type: string
                  type: object
                type: array
              coverageWarning:
                description: In a TimeRange map, says that the shards will soon stop covering the present.
                nullable: true
                type: string
              digest:
                description: A hash of the layout that the last completed migration aimed for. Losing a store does not change it.
                type: string
              droppedCount:
                default: 0
                description: How many shards of the spec were trimmed to nothing.
                format: int64
                minimum: 0.0
                type: integer
              droppedShards:
                description: The first 500 shards of the spec that were trimmed to nothing.
                items:
                  description: A shard of the spec that was trimmed to nothing.
                  properties:
                    id:
                      description: The shard's id.
                      type: string
                    reason:
                      description: Which shards cover its range instead.
                      type: string
                  required:
                  - id
                  - reason
                  type: object
                type: array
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
              formatVersion:
                default: 0
                description: The oldest version of the status format that can express this status. A controller does not touch a map whose format is newer than it knows.
                format: int64
                minimum: 0.0
                type: integer
              handover:
                description: Exclusive if spec.migration.handover is, and the controller has led the map that way.
                enum:
                - DoubleWrite
                - Exclusive
                type: string
              lastMigration:
                description: What the last migration moved, how long it took and how it ended.
                nullable: true
                properties:
                  bytesCopied:
                    default: 0
                    description: The bytes of keys and values that the nodes copied.
                    format: int64
                    minimum: 0.0
                    type: integer
                  durationSeconds:
                    default: 0
                    description: How long it took.
                    format: int64
                    minimum: 0.0
                    type: integer
                  finishedAt:
                    default: 1970-01-01T00:00:00Z
                    description: When it ended.
                    format: date-time
                    type: string
                  moveCount:
                    default: 0
                    description: How many ranges it planned to move.
                    format: int64
                    minimum: 0.0
                    type: integer
                  moves:
                    description: The first 20 ranges that it planned to move. Of a ring's many hash ranges, only the first.
                    items:
                      description: A range whose holders change.
                      properties:
                        end:
                          default: 0
                          description: Its last position, included.
                          format: int64
                          type: integer
                        from:
                          description: Up to 16 of the nodes that held it before, or of the shards in a map without nodes. Empty if the range is new.
                          items:
                            type: string
                          type: array
                        start:
                          default: 0
                          description: Its first position.
                          format: int64
                          type: integer
                        to:
                          description: Up to 16 of the nodes, or shards, that hold it afterwards. Empty if the range is discarded.
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  outcome:
                    default: Completed
                    description: How it ended.
                    enum:
                    - Completed
                    - RolledBack
                    type: string
                  plan:
                    default: ''
                    description: The id of its plan.
                    type: string
                  shareMoved:
                    description: The part of the old layout's positions that it planned to move, as a percentage.
                    nullable: true
                    type: string
                  startedAt:
                    default: 1970-01-01T00:00:00Z
                    description: When it started.
                    format: date-time
                    type: string
                type: object
              lastRecoverySequence:
                description: The sequence at which the last recovery started.
                format: int64
                minimum: 0.0
                type: integer
              migration:
                description: The migration under way, if there is one.
                nullable: true
                properties:
                  discards:
                    description: The ranges that lose their last copy, as migration.discardRanges allows.
                    items:
                      description: The positions from `start` to `end`, both included.
                      properties:
                        end:
                          description: Last position, included.
                          format: int64
                          type: integer
                        start:
                          description: First position.
                          format: int64
                          type: integer
                      required:
                      - end
                      - start
                      type: object
                    type: array
                  lastProgressAt:
                    default: 1970-01-01T00:00:00Z
                    description: When a node last reported the step, or more bytes copied.
                    format: date-time
                    type: string
                  moveCount:
                    default: 0
                    description: How many ranges change holders.
                    format: int64
                    minimum: 0.0
                    type: integer
                  moves:
                    description: The first 20 ranges that change holders.
                    items:
                      description: A range whose holders change.
                      properties:
                        end:
                          default: 0
                          description: Its last position, included.
                          format: int64
                          type: integer
                        from:
                          description: Up to 16 of the nodes that held it before, or of the shards in a map without nodes. Empty if the range is new.
                          items:
                            type: string
                          type: array
                        start:
                          default: 0
                          description: Its first position.
                          format: int64
                          type: integer
                        to:
                          description: Up to 16 of the nodes, or shards, that hold it afterwards. Empty if the range is discarded.
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  plan:
                    default: ''
                    description: The id of the plan, which is a hash of the old and the new layout.
                    type: string
                  progress:
                    description: How far the copy has come.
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
                        description: An estimate of the bytes to copy. It equals bytesDone while the nodes have none.
                        format: int64
                        minimum: 0.0
                        type: integer
                      secondsLeft:
                        description: How long the slowest node will take at its rate so far.
                        format: int64
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                  reads:
                    default: Old
                    description: Which layout reads go to.
                    enum:
                    - Old
                    - New
                    - Both
                    type: string
                  shareMoved:
                    description: The part of the old layout's positions that change holders, as a percentage. Absent if none does.
                    nullable: true
                    type: string
                  source:
                    description: The old layout, while reads go to the new one.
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
                  startedAt:
                    default: 1970-01-01T00:00:00Z
                    description: When the migration started.
                    format: date-time
                    type: string
                  step:
                    default: Planned
                    description: The step under way. RoutingRestored and TargetsReleased are the steps of a rollback.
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
                  stepDoneAt:
                    description: When the step was done, if the next one has not started.
                    format: date-time
                    nullable: true
                    type: string
                  stepStartedAt:
                    default: 1970-01-01T00:00:00Z
                    description: When the step started.
                    format: date-time
                    type: string
                  target:
                    description: The new layout, while reads go to the old one.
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
                  targetDigest:
                    default: ''
                    description: A hash of the new layout as the spec asked for it. Losing a store does not change it.
                    type: string
                  waitingFor:
                    description: The nodes that have not reported this step.
                    items:
                      type: string
                    type: array
                  writes:
                    default: Old
                    description: Which layouts writes go to.
                    enum:
                    - Old
                    - New
                    - Both
                    type: string
                type: object
              nodeCount:
                default: 0
                description: How many nodes reads use now.
                format: int64
                minimum: 0.0
                type: integer
              nodes:
                description: The nodes of the spec and of the layouts in use, by name.
                items:
                  description: A node, and its part of the layout that reads use.
                  properties:
                    filterVersion:
                      description: In a Ring map, the status.sequence at which a migration last updated the node's Bloom filter.
                      format: int64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    flaps:
                      description: How many times in a row it has been left out again within 15 seconds of beginning to return.
                      format: int64
                      minimum: 0.0
                      type: integer
                    lossNoticedAt:
                      description: When its store was found to be lost. The node is removed from the layout at least 3 seconds later, when no router can still trust its Bloom filters.
                      format: date-time
                      nullable: true
                      type: string
                    lostStoreID:
                      description: The id of a store that this node has lost. It can rejoin only with another store, or after emptying this one.
                      nullable: true
                      type: string
                    name:
                      default: ''
                      description: The node's name.
                      type: string
                    returnAfter:
                      description: The earliest that it may begin to catch up, or else when it last did. Each flap doubles the wait, up to a minute.
                      format: date-time
                      nullable: true
                      type: string
                    shards:
                      default: 0
                      description: How many shards it owns.
                      format: int64
                      minimum: 0.0
                      type: integer
                    share:
                      default: ''
                      description: Its percentage of all that the nodes hold, each copy of a position counted. The shares add up to 100%.
                      type: string
                    storeID:
                      description: The id of the store that holds its data. A node that runs on any other store refuses requests.
                      nullable: true
                      type: string
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: The metadata.generation that this status is for, or -1 until the controller has seen the map.
                format: int64
                type: integer
              outOfSync:
                description: The nodes that may lack acknowledged writes, by name. Each catches up by itself once it can.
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
              planAwaitingApproval:
                description: The id of a plan that waits for approval. To start it, set spec.migration.approvedPlan to this.
                nullable: true
                type: string
              recovery:
                description: The recovery under way, if a person has started one with shardmap recover.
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
              replicas:
                description: How many pods of ring.statefulSet the last settled layout was made for.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              replication:
                description: The replication that is in force. It follows spec.replication as soon as that is safe.
                nullable: true
                properties:
                  confirmed:
                    description: True once every node that is in sync has heard of that sequence. Until then none is left out.
                    type: boolean
                  dutySequence:
                    default: 0
                    description: The last status.sequence that gave nodes new work. Later ones only changed who is in sync, so a copy goes on from where it was.
                    format: int64
                    minimum: 0.0
                    type: integer
                  minInSync:
                    default: 0
                    description: How many copies every acknowledged write has.
                    format: int64
                    minimum: 0.0
                    type: integer
                  sequence:
                    default: 0
                    description: The status.sequence at which replication was turned on, or minInSync was last lowered.
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              reportedSequence:
                description: The last sequence that every node with data has reported. A store whose own sequence is lower must be an older copy, such as a restored backup.
                format: int64
                minimum: 0.0
                type: integer
              ring:
                description: In a Ring map, the ring that reads use now.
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
              selector:
                description: The label selector of those pods, by which a HorizontalPodAutoscaler finds their metrics.
                nullable: true
                type: string
              sequence:
                default: 0
                description: A counter that rises whenever nodes and routers must act, such as at each step of a migration. A node reports the last one that it has carried out. No value is reused.
                format: int64
                minimum: 0.0
                type: integer
              shardCount:
                default: 0
                description: How many shards reads use now.
                format: int64
                minimum: 0.0
                type: integer
              shards:
                description: The shards that reads use now, by start and id.
                items:
                  description: A shard with its final range and owners.
                  properties:
                    end:
                      description: Its last position, included.
                      format: int64
                      type: integer
                    filterVersion:
                      default: 0
                      description: The status.sequence at which a migration last updated its Bloom filter.
                      format: int64
                      minimum: 0.0
                      type: integer
                    id:
                      description: The shard's id.
                      type: string
                    owners:
                      description: The nodes that hold its records, in the order that reads try them.
                      items:
                        type: string
                      type: array
                    start:
                      description: Its first position.
                      format: int64
                      type: integer
                  required:
                  - end
                  - id
                  - start
                  type: object
                type: array
              shardsShown:
                description: 'What kubectl get shows under SHARDS: shardCount, or nothing for a Ring map, which has none.'
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              summary:
                description: What is moving, who is being waited for and what to do, for people.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: Definition
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.ring.statefulSet.replicas
        statusReplicasPath: .status.replicas
      status: {}
