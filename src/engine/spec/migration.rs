//! How a change of layout is carried out and steered.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bounds, limits, rules};
use crate::engine::{Span, SpanSet, skip::is_default};

/// How a change of layout is carried out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [
    rules::HANDOVER_IS_IMMUTABLE,
    rules::EXCLUSIVE_NEEDS_NODES,
    rules::STATELESS_IS_EXCLUSIVE,
]))]
#[non_exhaustive]
pub struct MigrationSpec {
    /// With Immediate, the default, a change takes effect at once and no data moves, which suits
    /// caches. With Acknowledged the nodes copy the data, and each step waits until every node has
    /// reported it done. Immutable.
    #[schemars(extend("x-kubernetes-validations" = [rules::MODE_IS_IMMUTABLE]))]
    pub mode: Mode,

    /// With DoubleWrite, the default, a range that moves takes writes on both nodes, as shardmap
    /// node and shardmap router do it. With Exclusive at most one node serves a position at any
    /// time: the old one freezes before the new one takes over, as shardmap agent does it. Immutable.
    #[serde(skip_serializing_if = "is_default")]
    pub handover: Handover,

    /// In an Exclusive map, says that the nodes keep nothing that cannot be had elsewhere. The
    /// ranges of a lost node then go to the others, and any range may be dropped.
    #[serde(skip_serializing_if = "is_default")]
    pub stateless: bool,

    /// The ranges whose data may be deleted for good. In Acknowledged mode, a change that would
    /// leave any other position on no node is Stalled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::MAX_SHARDS))]
    pub discard_ranges: Vec<Bounds>,

    /// While true, no further step starts. Reverting the spec still rolls the migration back.
    #[serde(skip_serializing_if = "is_default")]
    pub paused: bool,

    /// With Automatic, the default, a migration starts as soon as the spec changes. With Manual it
    /// waits until approvedPlan names its plan.
    #[serde(skip_serializing_if = "is_default")]
    pub approval: Approval,

    /// The id of the plan that may run under Manual approval. The status shows it, and so does
    /// shardmap plan --from.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = limits::MAX_NAME_BYTES))]
    pub approved_plan: Option<String>,

    /// How long writes keep going to the old nodes too after reads have switched. A revert in
    /// that time copies nothing. In an Exclusive map, how long the old nodes keep their frozen copies.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(max = limits::MAX_COUNT))]
    pub hold_sources_seconds: u32,

    /// How fast each node may copy. Unlimited if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = limits::MAX_BARE_INTEGER))]
    pub max_bytes_per_second: Option<u64>,

    /// How long a step may go without progress before the map is Stalled. No step is ever skipped:
    /// the migration carries on when the nodes do.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = limits::MAX_COUNT))]
    pub progress_deadline_seconds: Option<u32>,
}

impl MigrationSpec {
    /// Whether the map's nodes are stores, which measure what they hold.
    #[doc(hidden)]
    pub fn is_measured(&self) -> bool {
        (self.mode, self.handover) == (Mode::Acknowledged, Handover::DoubleWrite)
    }

    /// The positions that may lose their last copy.
    #[doc(hidden)]
    pub fn discardable(&self) -> SpanSet {
        let listed = self.discard_ranges.iter().map(Bounds::span);
        listed.chain(self.stateless.then_some(Span::ALL)).collect()
    }
}

/// Whether a migration waits for the nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Mode {
    /// The steps run at once, and nobody acknowledges them.
    #[default]
    Immediate,
    /// A step ends when every node has reported it.
    Acknowledged,
}

/// How a range passes from one node to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Handover {
    /// Both nodes take its writes for a while.
    #[default]
    DoubleWrite,
    /// The old node stops serving it before the new one starts.
    Exclusive,
}

/// Whether a migration waits for a person.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Approval {
    /// It starts as soon as the spec changes.
    #[default]
    Automatic,
    /// It starts when `approvedPlan` names its plan.
    Manual,
}
