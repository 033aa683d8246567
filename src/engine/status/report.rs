//! What a node says of itself: the status of its ShardMember.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Quarantine, Recovery, Watermark, is_false, is_zero};
use crate::engine::{arrangement::Arrangement, spec::Placement};

/// What a node has done, in its own words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Report {
    /// The UID of the ShardMap that this report answers.
    #[serde(rename = "shardMapUID")]
    pub shard_map_uid: String,

    /// A random id that the node keeps with its data. Under another id, it lacks that data.
    #[serde(rename = "storeID")]
    pub store_id: String,

    /// The last sequence whose duty the node has durably finished.
    pub sequence: u64,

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

    /// What it holds, while that is not what the map's status describes, or the map is adopting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Held>,

    /// The latest lossNoticedAt in the map's status, once the node has seen it and still has its
    /// own store. Another node is struck only after such a sign of life.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survived_loss_at: Option<Timestamp>,

    /// What is in its store, while it neither serves nor deletes that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<Quarantine>,

    /// How far the store that last served had come. The node checks its store against this when
    /// it starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Watermark>,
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
}

/// How far one node has come with a copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Progress {
    /// The sequence that it copies for.
    pub sequence: u64,
    /// The bytes of keys and values copied.
    pub bytes_done: u64,
    /// The bytes to copy, as far as it knows.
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
    /// The UID of the ShardMap that the status belonged to.
    #[serde(rename = "shardMapUID")]
    pub shard_map_uid: String,

    /// Its sequence.
    pub sequence: u64,

    /// Its reportedSequence.
    #[serde(skip_serializing_if = "is_zero")]
    pub reported_sequence: u64,

    /// Names the layout that its reads used, as that was planned.
    pub digest: String,

    /// The placement of that ShardMap, by which the records got their positions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,

    /// The store id of every node that may have served reads under it, by node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub stores: BTreeMap<String, String>,

    /// The layout itself, if a lost store made it differ from its plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Arrangement>,

    /// The recovery that was under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,

    /// A merge patch, as JSON, that gives a ShardMap a spec with that layout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,

    /// True if the node has no quarrel with the map's status, and reports this only because the
    /// map is adopting.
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
