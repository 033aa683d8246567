//! How a change of layout is carried out and steered.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bounds, limits, rules};

/// How a change of layout is carried out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct MigrationSpec {
    /// With Immediate, the default, a change takes effect at once and no data moves, which suits
    /// caches. With Acknowledged the nodes copy the data, and each step waits until every node has
    /// reported it done. Immutable.
    #[schemars(extend("x-kubernetes-validations" = [rules::MODE_IS_IMMUTABLE]))]
    pub mode: Mode,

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
    /// that time copies nothing.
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

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
