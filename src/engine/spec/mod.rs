//! What a user asks for: the `spec` of a ShardMap.
//!
//! The comments on fields are also what `kubectl explain` prints, so they use the YAML's names.

mod bound;
pub mod limits;
mod migration;
mod partitions;
mod replication;
mod ring;
mod rules;
mod validate;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::partitions::{Every, Unit};
pub use self::{
    bound::{Bound, Bounds},
    migration::{Approval, Handover, MigrationSpec, Mode},
    partitions::PartitionsSpec,
    replication::ReplicationSpec,
    ring::{NodeSpec, RingSpec, StatefulSetRef},
    validate::Invalid,
};
use super::{Span, ranges::GapPolicy};

/// Which keys should live where, and how to get there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [
    rules::RING_MAP_HAS_RING,
    rules::RING_MAP_HAS_NO_SHARDS,
    rules::RING_MAP_HAS_NO_SHARD_POLICY,
    rules::HASHES_FIT,
    rules::DEPTH_WITHIN_LIMIT,
    rules::REPLICATION_NEEDS_NODES,
    rules::EXCLUSIVE_HAS_ONE_HOLDER,
    rules::PARTITIONS_ARE_TIMES,
    rules::PARTITIONS_REPLACE_SHARDS,
]))]
#[non_exhaustive]
pub struct Spec {
    /// How a record gets its position, the integer that decides which shard it is in. KeyRange
    /// reads the key, or its {tag} if it has one, as an integer. HashRange hashes that to 32 bits.
    /// Ring does too, and has nodes but no shards. TimeRange takes the Unix second of the first
    /// write. ExplicitRange takes a position from the writer. Immutable.
    #[schemars(extend("x-kubernetes-validations" = [rules::PLACEMENT_IS_IMMUTABLE]))]
    pub placement: Placement,

    /// The most shards that may cover one position. Where more do, the later ones by (start, id)
    /// are trimmed, and dropped if nothing is left.
    #[schemars(range(min = 1, max = limits::MAX_COUNT))]
    pub limit: u32,

    /// What happens to a hole between shards. With ExtendPrevious the shard before it grows over
    /// it, with ExtendNext the shard after it does, and with Allow it stays.
    pub gap_policy: GapPolicy,

    /// The ranges of positions, in any order. They may overlap and leave holes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::MAX_SHARDS))]
    #[schemars(extend("x-kubernetes-validations" = [rules::IDS_ARE_UNIQUE]))]
    pub shards: Vec<ShardSpec>,

    /// In a TimeRange map, a calendar in place of shards: the controller adds partitions ahead of
    /// the clock and retires the oldest. A map that had shards keeps them as its first partitions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<PartitionsSpec>,

    /// The fewest shards that must cover every position. Neighbours are extended to reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = limits::MAX_COUNT))]
    pub min_depth: Option<u32>,

    /// Fixed bounds that the shards must cover, so that removing a shard at the edge hands its
    /// range to a neighbour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<Bounds>,

    /// The most that the loads of the shards over one position may add up to. A later shard is
    /// trimmed wherever it would exceed this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = limits::MAX_BARE_INTEGER))]
    pub load_limit: Option<u64>,

    /// The nodes that own shards, chosen by consistent hashing. Without a ring, only pinned shards
    /// have owners.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ring: Option<RingSpec>,

    /// The Bloom filters that tell routers which shards may hold a key.
    pub filter: FilterSpec,

    /// How a change of layout, which is where each position lives, is carried out.
    pub migration: MigrationSpec,

    /// Lets writes go on while a node is stopped, dead or cut off. Without it, a write needs every
    /// holder of its position. It can be added to and taken from a running map.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication: Option<ReplicationSpec>,
}

impl Spec {
    /// A spec with no shards and no ring, and every default.
    pub fn new(placement: Placement) -> Self {
        Self { placement, ..Self::default() }
    }

    /// The StatefulSet whose pods are the ring's nodes, if there is one.
    pub fn stateful_set(&self) -> Option<&StatefulSetRef> {
        self.ring.as_ref()?.stateful_set.as_ref()
    }
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            placement: Placement::default(),
            limit: 1,
            gap_policy: GapPolicy::default(),
            shards: Vec::new(),
            partitions: None,
            min_depth: None,
            domain: None,
            load_limit: None,
            ring: None,
            filter: FilterSpec::default(),
            migration: MigrationSpec::default(),
            replication: None,
        }
    }
}

/// How a record gets its position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Placement {
    /// The key's tag, read as an integer.
    #[default]
    KeyRange,
    /// The ring hash of the key's tag.
    HashRange,
    /// The ring hash of the key's tag, held by the ring's nodes with no shards between.
    Ring,
    /// The Unix second of the record's first write, unless the writer gives a position.
    TimeRange,
    /// Whatever the writer gives.
    ExplicitRange,
}

/// A named range of positions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [rules::START_NOT_ABOVE_END]))]
#[non_exhaustive]
pub struct ShardSpec {
    /// A name that no other shard of this map has. It also places the shard on the ring.
    #[schemars(length(max = limits::MAX_NAME_BYTES), pattern(rules::NAME))]
    pub id: String,

    /// The first position. Quote it beyond ±9007199254740991.
    pub start: Bound,

    /// The last position, included. Quote it beyond ±9007199254740991.
    pub end: Bound,

    /// Pins the shard to these nodes, instead of those that the ring would choose.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::MAX_REPLICAS), extend("x-kubernetes-list-type" = "set"))]
    #[schemars(inner(length(max = limits::MAX_NAME_BYTES), pattern(rules::NAME)))]
    pub owners: Vec<String>,

    /// What the shard counts towards loadLimit, in a unit of your choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = limits::MAX_BARE_INTEGER))]
    pub load: Option<u64>,
}

impl ShardSpec {
    /// A shard that is neither pinned nor loaded.
    pub fn new(id: impl Into<String>, span: Span) -> Self {
        Self { id: id.into(), start: Bound(span.start), end: Bound(span.end), ..Self::default() }
    }

    /// The positions asked for.
    pub fn span(&self) -> Span {
        Span::new(self.start.0, self.end.0)
    }
}

/// The size of the Bloom filters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct FilterSpec {
    /// How often a shard's filter may say "maybe" for a key that the shard does not hold. A lower
    /// rate asks fewer shards and takes more of each router's memory.
    #[schemars(range(min = limits::MIN_FALSE_POSITIVE_RATE, max = limits::MAX_FALSE_POSITIVE_RATE))]
    #[schemars(extend("x-kubernetes-validations" = [rules::RATE_IS_POSITIVE]))]
    pub false_positive_rate: f64,

    /// How many keys a shard is expected to hold. Only a hint: a filter grows with its shard.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = limits::MAX_EXPECTED_KEYS))]
    pub expected_keys: Option<u64>,
}

impl FilterSpec {
    /// How many keys a shard's filter has room for at the least.
    pub(crate) fn first_capacity(&self) -> u64 {
        self.expected_keys.unwrap_or(1024).max(1)
    }
}

impl Default for FilterSpec {
    fn default() -> Self {
        Self { false_positive_rate: 0.01, expected_keys: None }
    }
}
