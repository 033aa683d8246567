//! The migration under way, the last one, and a recovery.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Side, Step, is_false};
use crate::engine::{Span, arrangement::Arrangement, plan::Move};

/// A change of layout that is under way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Migration {
    /// The step under way. RoutingRestored and TargetsReleased are the steps of a rollback.
    pub step: Step,

    /// Which layout reads go to.
    pub reads: Side,

    /// Which layouts writes go to.
    pub writes: Side,

    /// The nodes that have not reported this step.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting_for: Vec<String>,

    /// The id of the plan, which is a hash of the old and the new layout.
    pub plan: String,

    /// A hash of the new layout as the spec asked for it. Losing a store does not change it.
    pub target_digest: String,

    /// The new layout, while reads go to the old one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Arrangement>,

    /// The old layout, while reads go to the new one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Arrangement>,

    /// The first 20 ranges that change holders.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,

    /// How many ranges change holders.
    pub move_count: usize,

    /// The part of the old layout's positions that change holders, as a percentage. Absent if none
    /// does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_moved: Option<String>,

    /// The ranges that lose their last copy, as migration.discardRanges allows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub discards: Vec<Span>,

    /// How far the copy has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<CopyProgress>,

    /// When the migration started.
    pub started_at: Timestamp,

    /// When the step started.
    pub step_started_at: Timestamp,

    /// When a node last reported the step, or more bytes copied.
    pub last_progress_at: Timestamp,

    /// When the step was done, if the next one has not started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_done_at: Option<Timestamp>,
}

/// How far all nodes together have come with the copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct CopyProgress {
    /// The bytes of keys and values copied.
    pub bytes_done: u64,
    /// An estimate of the bytes to copy. It equals bytesDone while the nodes have none.
    pub bytes_total: u64,
    /// How long the slowest node will take at its rate so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<u64>,
}

/// A migration that has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct LastMigration {
    /// How it ended.
    pub outcome: Outcome,
    /// The id of its plan.
    pub plan: String,
    /// The first 20 ranges that it planned to move. Of a ring's many hash ranges, only the first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
    /// How many ranges it planned to move.
    pub move_count: usize,
    /// The part of the old layout's positions that it planned to move, as a percentage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_moved: Option<String>,
    /// The bytes of keys and values that the nodes copied.
    pub bytes_copied: u64,
    /// When it started.
    pub started_at: Timestamp,
    /// When it ended.
    pub finished_at: Timestamp,
    /// How long it took.
    pub duration_seconds: u64,
}

/// How a migration ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Outcome {
    /// The new layout is in use.
    #[default]
    Completed,
    /// The old layout is in use again.
    RolledBack,
}

/// A run of shardmap recover: the nodes whose stores it accepted are bringing them in sync.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Recovery {
    /// The nodes whose stores are being recovered. Until merged is true, they serve no clients.
    pub nodes: Vec<String>,

    /// The nodes that may have records which belong on other nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub displaced: Vec<String>,

    /// True once every record is where it belongs, and the displaced nodes are deleting theirs.
    #[serde(skip_serializing_if = "is_false")]
    pub merged: bool,
}
