//! What a node reports about its store, so that a wrong or an old one is noticed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Report, is_false, is_zero};
use crate::engine::{arrangement::Arrangement, spec::Placement};

/// How far a store had come when it last served. An older copy of it falls short of this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Watermark {
    /// The store's id.
    #[serde(rename = "storeID")]
    pub store_id: String,

    /// Rises, here and in the store, each time that the node starts or stops.
    pub epoch: u64,

    /// The last sequence that the node reported with it, once it reports another store.
    #[serde(skip_serializing_if = "is_zero")]
    pub sequence: u64,

    /// The store's count of its changes. Set only while the store takes none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<u64>,
}

impl Report {
    /// The watermark that a node which starts after this report must check its store against.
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

/// A store whose records the node neither serves nor deletes. shardmap recover can accept it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Quarantine {
    /// Why the store is not trusted.
    pub cause: Cause,

    /// Whose records these are, as namespace/map/node, if not this node's. Up to 10.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<String>,

    /// True if its records were written under another ShardMap, which this one has not adopted.
    #[serde(skip_serializing_if = "is_false")]
    pub other_map: bool,

    /// True if it has no records.
    #[serde(skip_serializing_if = "is_false")]
    pub empty: bool,

    /// True if the node cannot join the layout unless a person decides about these records.
    #[serde(skip_serializing_if = "is_false")]
    pub blocks: bool,

    /// The status that the store was last used under, if it says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// Why a store is not trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Cause {
    /// It has records, and the map does not record this store.
    #[default]
    Unrecorded,
    /// Its server restarted, and may lack the last writes.
    Unverified,
    /// It is an older copy of the recorded store.
    Outdated,
    /// It belongs to another map or node.
    Foreign,
    /// It is empty, but its server has an unused store under another name.
    Renamed,
}

impl Cause {
    /// What is the matter with the store, to follow "its store".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Unrecorded => "has records that the map does not know of",
            Self::Unverified => "may lack its last writes",
            Self::Outdated => "is an older copy",
            Self::Foreign => "belongs to another map or node",
            Self::Renamed => "is empty, but its server has records under another name",
        }
    }
}

/// The status that a store was last used under, in brief.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Origin {
    /// The UID of the ShardMap.
    #[serde(rename = "shardMapUID")]
    pub shard_map_uid: String,
    /// Its sequence.
    pub sequence: u64,
    /// The placement by which the records got their positions.
    pub placement: Placement,
    /// The name of the store's node in that map.
    pub node: String,
    /// The layout, which tells what that node held.
    pub layout: Arrangement,
}
