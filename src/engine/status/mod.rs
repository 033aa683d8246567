//! What the controller publishes, and what nodes report back.
//!
//! A status is a stored format: it alone tells a controller how to go on. The comments on fields
//! are also what `kubectl explain` prints, so they use the YAML's names.

mod calendar;
mod condition;
mod format;
mod migration;
mod replication;
mod report;
mod step;
mod store;
mod usage;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::format::{RECOVERY_FORMAT, REPLICATION_FORMAT};
pub use self::{
    calendar::Calendar,
    condition::{Condition, Truth},
    format::{FORMAT_VERSION, Unusable},
    migration::{CopyProgress, LastMigration, Migration, Outcome, Recovery},
    replication::{OutOfSync, Replication},
    report::{Held, HeldHandover, Progress, Report, Suspects},
    step::{Side, Step},
    store::{Cause, Origin, Quarantine, Watermark},
    usage::{HotKey, Slice, Usage},
};
pub use super::arrangement::DroppedShard;
pub(crate) use super::skip::{is_false, is_zero};
use super::{
    SpanSet,
    arrangement::{Arrangement, Exception, PlacedRing, PlacedShard},
    skip::is_default,
    spec::Handover,
};

/// Where keys live now, and how far a change has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Status {
    /// The oldest version of the status format that can express this status. A controller does not
    /// touch a map whose format is newer than it knows.
    pub format_version: u32,

    /// The metadata.generation that this status is for, or -1 until the controller has seen the map.
    pub observed_generation: i64,

    /// A counter that rises whenever nodes and routers must act, such as at each step of a
    /// migration. A node reports the last one that it has carried out. No value is reused.
    pub sequence: u64,

    /// The last sequence that every node with data has reported. A store whose own sequence is
    /// lower must be an older copy, such as a restored backup.
    #[serde(skip_serializing_if = "is_zero")]
    pub reported_sequence: u64,

    /// Exclusive if spec.migration.handover is, and the controller has led the map that way.
    #[serde(skip_serializing_if = "is_default")]
    pub handover: Handover,

    /// The shards that reads use now, by start and id.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<PlacedShard>,

    /// In a Ring map, the ring that reads use now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ring: Option<PlacedRing>,

    /// Overrides shards and ring for the ranges whose last owner lost its store.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exceptions: Vec<Exception>,

    /// The nodes of the spec and of the layouts in use, by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeStatus>,

    /// The replication that is in force. It follows spec.replication as soon as that is safe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication: Option<Replication>,

    /// The nodes that may lack acknowledged writes, by name. Each catches up by itself once it can.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub out_of_sync: Vec<OutOfSync>,

    /// The first 500 shards of the spec that were trimmed to nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped_shards: Vec<DroppedShard>,

    /// How many shards reads use now.
    pub shard_count: usize,

    /// What kubectl get shows under SHARDS: shardCount, or nothing for a Ring map, which has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shards_shown: Option<usize>,

    /// How many shards of the spec were trimmed to nothing.
    pub dropped_count: usize,

    /// How many nodes reads use now.
    pub node_count: usize,

    /// How many pods of ring.statefulSet the last settled layout was made for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,

    /// The label selector of those pods, by which a HorizontalPodAutoscaler finds their metrics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,

    /// A hash of the layout that the last completed migration aimed for. Losing a store does not
    /// change it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub digest: String,

    /// A hash of the layouts in this status, to detect edits by anything but the controller. Nodes
    /// and routers ignore a status that does not match it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub checksum: String,

    /// The id of a plan that waits for approval. To start it, set spec.migration.approvedPlan to this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_awaiting_approval: Option<String>,

    /// True while the map takes over data that its nodes already hold, as after it was recreated or
    /// restored from a backup. Meanwhile every node stops serving, and reports what it holds.
    #[serde(skip_serializing_if = "is_false")]
    pub adopting: bool,

    /// The last time that this map took over data that its nodes already held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Adoption>,

    /// In a TimeRange map, says that the shards will soon stop covering the present.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage_warning: Option<String>,

    /// With spec.partitions, the partitions and the times of the last roll.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calendar: Option<Calendar>,

    /// The migration under way, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migration: Option<Migration>,

    /// The recovery under way, if a person has started one with shardmap recover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,

    /// The sequence at which the last recovery started.
    #[serde(skip_serializing_if = "is_zero")]
    pub last_recovery_sequence: u64,

    /// What the last migration moved, how long it took and how it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_migration: Option<LastMigration>,

    /// The seven steps of a migration in order, then Ready, Reconciling, Stalled and, in
    /// Acknowledged mode or a TimeRange map, Degraded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,

    /// What is moving, who is being waited for and what to do, for people.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub summary: Vec<String>,
}

impl Status {
    /// The step under way, or waiting to be followed by the next.
    pub fn step(&self) -> Option<Step> {
        self.migration.as_ref().map(|migration| migration.step)
    }

    /// The condition of this type: a step's name, or one of the constants of [`Condition`].
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Whether the condition of this type is there and True.
    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(Condition::is_true)
    }

    /// The node of this name.
    pub fn node(&self, name: &str) -> Option<&NodeStatus> {
        let found = self.nodes.binary_search_by(|node| node.name.as_str().cmp(name));
        found.ok().map(|index| &self.nodes[index])
    }

    /// The id of the store that holds this node's part of the map.
    pub fn store_id(&self, node: &str) -> Option<&str> {
        self.node(node)?.store_id.as_deref()
    }

    /// Whether any node has been given data to hold.
    pub(crate) fn has_stores(&self) -> bool {
        self.nodes.iter().any(|node| node.store_id.is_some())
    }

    /// When the latest loss of a store was noticed, while its node is still in the layout.
    #[doc(hidden)]
    pub fn latest_loss(&self) -> Option<Timestamp> {
        self.nodes.iter().filter_map(|node| node.loss_noticed_at).max()
    }

    /// Whether it has yet to give out its first layout.
    pub(crate) fn is_new(&self) -> bool {
        self.digest.is_empty() && !self.has_stores()
    }

    /// Whether a person has accepted this node's store, and it has yet to be brought up to date.
    #[doc(hidden)]
    pub fn is_merging(&self, node: &str) -> bool {
        let merging = self.recovery.as_ref().filter(|recovery| !recovery.merged);
        merging.is_some_and(|recovery| recovery.nodes.iter().any(|name| name == node))
    }

    /// Whether at most one node may serve a position at any time.
    pub fn is_exclusive(&self) -> bool {
        self.handover == Handover::Exclusive
    }

    /// Whether the targets of an Exclusive handover may still be fetching the last writes. Until
    /// they all have, a range that moves is whole only on its two nodes together.
    pub(crate) fn is_activating(&self) -> bool {
        let migration = self.migration.as_ref().filter(|_| self.is_exclusive());
        migration.is_some_and(|it| it.step == Step::ACTIVATE && it.step_done_at.is_none())
    }

    /// Whether a migration is under way whose old holders still have every write.
    pub(crate) fn can_roll_back(&self) -> bool {
        self.step().is_some_and(|step| !step.is_rollback()) && self.writes() != Side::New
    }

    /// Which layouts writes go to.
    pub(crate) fn writes(&self) -> Side {
        self.step().map_or(Side::Old, if self.is_exclusive() { Step::reads } else { Step::writes })
    }

    /// Whether the old and the new holders both have every acknowledged write.
    pub(crate) fn is_copied(&self) -> bool {
        self.migration.as_ref().filter(|_| !self.is_exclusive()).is_some_and(|migration| {
            migration.step.both_sides_are_whole()
                || migration.step == Step::DataCopied && migration.step_done_at.is_some()
        })
    }

    /// The arrangements whose holders have every acknowledged write: the one that reads use, or
    /// both between the end of the copy and the release of the sources, or while targets activate.
    pub(crate) fn whole(&self) -> Vec<Arrangement> {
        if self.is_copied() || self.is_activating() {
            <[_; 2]>::from(self.arrangements()).into()
        } else {
            vec![self.arrangement()]
        }
    }

    /// What the layout that reads use is made from.
    pub fn arrangement(&self) -> Arrangement {
        Arrangement {
            shards: self.shards.clone(),
            ring: self.ring.clone(),
            exceptions: self.exceptions.clone(),
        }
    }

    /// The last position of the shards that cover `position` without a hole.
    pub(crate) fn covered_until(&self, position: i64) -> Option<i64> {
        let covered: SpanSet = self.shards.iter().map(PlacedShard::span).collect();
        covered.spans().iter().find(|span| span.contains(position)).map(|span| span.end)
    }

    /// The arrangements before and after the migration under way; the same one twice if none is.
    pub fn arrangements(&self) -> (Arrangement, Arrangement) {
        let migration = self.migration.as_ref();
        let or_current = |frozen: Option<Arrangement>| frozen.unwrap_or_else(|| self.arrangement());
        (
            or_current(migration.and_then(|migration| migration.source.clone())),
            or_current(migration.and_then(|migration| migration.target.clone())),
        )
    }

    /// The nodes that hold data or are about to, in order. No other node is needed.
    pub fn holders(&self) -> Vec<String> {
        let (old, new) = self.arrangements();
        old.nodes().union(&new.nodes()).map(|&name| name.to_owned()).collect()
    }
}

/// A node, and its part of the layout that reads use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct NodeStatus {
    /// The node's name.
    pub name: String,

    /// Its percentage of all that the nodes hold, each copy of a position counted. The shares add
    /// up to 100%.
    pub share: String,

    /// How many shards it owns.
    pub shards: usize,

    /// In a Ring map, the status.sequence at which a migration last updated the node's Bloom filter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter_version: Option<u64>,

    /// The id of the store that holds its data. A node that runs on any other store refuses requests.
    #[serde(rename = "storeID", skip_serializing_if = "Option::is_none")]
    pub store_id: Option<String>,

    /// The id of a store that this node has lost. It can rejoin only with another store, or after
    /// emptying this one.
    #[serde(rename = "lostStoreID", skip_serializing_if = "Option::is_none")]
    pub lost_store_id: Option<String>,

    /// When its store was found to be lost. The node is removed from the layout at least 3 seconds
    /// later, when no router can still trust its Bloom filters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loss_noticed_at: Option<Timestamp>,

    /// How many times in a row it has been left out again within 15 seconds of beginning to return.
    #[serde(skip_serializing_if = "is_zero")]
    pub flaps: u64,

    /// The earliest that it may begin to catch up, or else when it last did. Each flap doubles the
    /// wait, up to a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub return_after: Option<Timestamp>,
}

/// The taking over of data that nodes already held.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Adoption {
    /// The status.sequence with which the map resumed.
    pub sequence: u64,
    /// The ids of the stores that were taken over.
    pub stores: Vec<String>,
}

impl Adoption {
    /// How far the sequence jumps at an adoption. A router may have seen a few sequences that no
    /// node did, and those must not be used again.
    pub(crate) const MARGIN: u64 = 100;

    /// Whether the layout that it took over has all that this store had by `sequence`. A store that
    /// was away then may turn out to be ahead of it.
    pub(crate) fn supersedes(&self, store_id: &str, sequence: u64) -> bool {
        self.covers(store_id, sequence.saturating_add(Self::MARGIN - 1))
    }

    /// Whether it took over this store, whose node had last acted on `sequence`.
    #[doc(hidden)]
    pub fn covers(&self, store_id: &str, sequence: u64) -> bool {
        sequence < self.sequence && self.stores.iter().any(|store| store == store_id)
    }
}
