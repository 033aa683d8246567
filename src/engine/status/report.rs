//! What a node says of itself: the status of its ShardMember.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{OutOfSync, Quarantine, Recovery, Step, Usage, Watermark, is_false, is_zero};
use crate::engine::{arrangement::Arrangement, spec::Placement};

/// What a node reports to the controller. Only the node writes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Report {
    /// The UID of the ShardMap that this report is for.
    #[serde(rename = "shardMapUID")]
    pub shard_map_uid: String,

    /// A random id that the node keeps in its store. If it changes, the store was lost or replaced.
    #[serde(rename = "storeID")]
    pub store_id: String,

    /// The last status.sequence of the map for which the node has durably done its work.
    pub sequence: u64,

    /// With replication or an Exclusive handover, the last status.sequence that the node has heard
    /// of and serves under. It may still be at work on it, but no lease that it gave to a node in
    /// outOfSync runs any more.
    #[serde(skip_serializing_if = "is_zero")]
    pub heard_sequence: u64,

    /// The highest formatVersion of the map's status that the node reads. Absent means 1.
    #[serde(skip_serializing_if = "is_unstated")]
    pub format_version: u32,

    /// Where routers and other nodes reach it, as host:port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,

    /// How far it has come with a copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,

    /// What keeps it from finishing, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,

    /// Why it cannot be relied on for writes: it is stopping, or its store fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,

    /// The other nodes that it finds silent or failing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspects: Option<Suspects>,

    /// The layout of the data in its store. Set only if the map's status does not describe that
    /// data, as after the map was recreated, or while the map's status.adopting is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Held>,

    /// Echoes the latest lossNoticedAt in the map's status, to show that this node still had its
    /// store after that loss. The controller waits for this before it relies on this node's copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survived_loss_at: Option<Timestamp>,

    /// Set while the node does not trust its store, and neither serves nor deletes its records.
    /// shardmap recover can put such a store back in service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<Quarantine>,

    /// Counters of the store that the node last served from. At start-up the node compares its
    /// store with them, to notice an older copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Watermark>,

    /// What it holds and serves. A small change shows within 10 minutes. A large one shows within 15
    /// seconds, unless there are many in a map of many nodes. The controller decides nothing by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

fn is_unstated(version: &u32) -> bool {
    *version == 0
}

impl Report {
    /// Says that the node with this store has finished `sequence` of the map with this UID.
    pub fn new(shard_map_uid: &str, store_id: &str, sequence: u64) -> Self {
        let (shard_map_uid, store_id) = (shard_map_uid.to_owned(), store_id.to_owned());
        Self { shard_map_uid, store_id, sequence, ..Self::default() }
    }

    /// The watermark that a node which starts after this report must check its store against.
    #[doc(hidden)]
    pub fn last_watermark(&self) -> Option<Watermark> {
        // A node of an earlier release reports none, but its sequence still tells something.
        let implied = || Watermark { store_id: self.store_id.clone(), ..Watermark::default() };
        let mut watermark = self.watermark.clone().or_else(|| (self.sequence > 0).then(implied))?;
        if watermark.store_id == self.store_id {
            watermark.sequence = watermark.sequence.max(self.sequence);
        }
        Some(watermark)
    }
}

/// The nodes that one node finds silent or failing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Suspects {
    /// The map's status.sequence under which it has probed them.
    pub sequence: u64,
    /// What is the matter with each, by name. Up to 100.
    pub nodes: BTreeMap<String, String>,
}

impl Suspects {
    /// These `nodes`, as found under `sequence`.
    pub fn new(sequence: u64, nodes: BTreeMap<String, String>) -> Self {
        Self { sequence, nodes }
    }
}

/// How far one node has come with a copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Progress {
    /// The map's status.sequence that this copy is for.
    pub sequence: u64,
    /// The bytes of keys and values copied.
    pub bytes_done: u64,
    /// An estimate of the bytes to copy. It equals bytesDone while the node has none.
    pub bytes_total: u64,
}

impl Progress {
    /// `bytes_done` of `bytes_total`, copied for `sequence`.
    pub fn new(sequence: u64, bytes_done: u64, bytes_total: u64) -> Self {
        Self { sequence, bytes_done, bytes_total }
    }
}

/// The last status that a node acted on, in brief.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Held {
    /// The UID of the ShardMap that the data was written under.
    #[serde(rename = "shardMapUID")]
    pub shard_map_uid: String,

    /// The sequence of the last status that the node acted on.
    pub sequence: u64,

    /// The reportedSequence of that status.
    #[serde(skip_serializing_if = "is_zero")]
    pub reported_sequence: u64,

    /// A hash of the layout that reads used under that status, as the spec asked for it.
    pub digest: String,

    /// The placement of that ShardMap, by which the records got their positions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,

    /// The store id of every node that may have served reads under that status, by node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub stores: BTreeMap<String, String>,

    /// The layout itself, in an Exclusive map, if a calendar made it, or if a lost store made it
    /// differ from its plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Arrangement>,

    /// The recovery that was under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,

    /// The Exclusive handover that was under way, if some node had a copy that reads did not use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handover: Option<HeldHandover>,

    /// The minInSync that was in force, if the map had replication.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_in_sync: Option<u32>,

    /// The nodes that were out of sync.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub out_of_sync: Vec<OutOfSync>,

    /// A merge patch, as JSON, that gives a ShardMap a spec with that layout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,

    /// True if the map's status does describe this node's data. The node then reports held only
    /// because the map's status.adopting asks every node to.
    #[serde(skip_serializing_if = "is_false")]
    pub agrees: bool,
}

impl Held {
    /// The layout named `digest`, as of `sequence` of the map with this UID.
    pub fn new(shard_map_uid: &str, sequence: u64, digest: &str) -> Self {
        let (shard_map_uid, digest) = (shard_map_uid.to_owned(), digest.to_owned());
        Self { shard_map_uid, sequence, digest, ..Self::default() }
    }
}

/// An Exclusive handover, in brief.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct HeldHandover {
    /// The step under way.
    pub step: Step,
    /// The layout that reads did not use.
    pub other: Arrangement,
}
