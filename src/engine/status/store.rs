//! What a node reports about its store, so that a wrong or an old one is noticed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{is_false, is_zero};
use crate::engine::{arrangement::Arrangement, spec::Placement};

/// How far a store had come when it last served. An older copy of it falls short of this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Watermark {
    /// The store's id.
    #[serde(rename = "storeID")]
    pub store_id: String,

    /// A counter that rises each time the node starts or stops. The store keeps it too, so an
    /// older copy has a lower one.
    pub epoch: u64,

    /// The last sequence that the node reported with this store. Set once the node runs on another.
    #[serde(skip_serializing_if = "is_zero")]
    pub sequence: u64,

    /// How many changes the store has counted. Set only while it takes no writes, as after a clean stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<u64>,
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

    /// The map and layout that the store was last used under, if it has recorded them.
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
    #[doc(hidden)]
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
    /// The sequence of the last status that the store was used under.
    pub sequence: u64,
    /// The placement by which the records got their positions.
    pub placement: Placement,
    /// The name of the store's node in that map.
    pub node: String,
    /// The layout, which tells what that node held.
    pub layout: Arrangement,
}
