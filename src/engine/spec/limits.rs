//! The limits of a spec. The API server and [`Spec::validate`](super::Spec::validate) share them.

/// The most shards in a map, and the most discard ranges.
pub const MAX_SHARDS: usize = 5_000;
/// The most nodes on a ring.
pub const MAX_NODES: usize = 1_000;
/// The most owners of a shard, whether pinned or chosen by the ring.
pub const MAX_REPLICAS: usize = 16;
/// The most points that a node of the default weight may have.
pub const MAX_VNODES: u32 = 10_000;
/// The most points on a ring. Every controller, node and router holds them in memory.
pub const MAX_RING_POINTS: u64 = 1_000_000;
/// The greatest weight of a node.
pub const MAX_WEIGHT: u32 = 10_000;
/// The loosest bound on a node's load, as a percentage of the mean.
pub const MAX_LOAD_PERCENT: u32 = 10_000;
/// The longest shard id, node name, zone or plan id.
pub const MAX_NAME_BYTES: usize = 63;
/// The longest StatefulSet name, which leaves room for a dash and an ordinal in a node name.
pub const MAX_STATEFUL_SET_NAME_BYTES: usize = MAX_NAME_BYTES - "-999".len();
/// The lowest false-positive rate.
pub const MIN_FALSE_POSITIVE_RATE: f64 = 0.000_001;
/// The highest false-positive rate.
pub const MAX_FALSE_POSITIVE_RATE: f64 = 0.5;
/// The largest hint of keys in a shard. Nodes allocate filters from it.
pub const MAX_EXPECTED_KEYS: u64 = 1_000_000_000;
/// The largest integer that survives kubectl, kustomize and Helm, which pass numbers through a
/// 64-bit float.
pub const MAX_BARE_INTEGER: u64 = (1 << 53) - 1;
/// The largest count or number of seconds that has no tighter limit.
pub const MAX_COUNT: u32 = i32::MAX as u32;
