//! Conditions, in the shape that kubectl, Flux and Helm expect.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One fact about the map.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Condition {
    /// A step's name, or Ready, Reconciling, Stalled or Degraded.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether it holds.
    pub status: Truth,
    /// Why, in one word for programs.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// When status last changed.
    pub last_transition_time: Timestamp,
    /// The metadata.generation that this condition is for.
    pub observed_generation: i64,
}

impl Condition {
    /// The layout matches the spec. It does not say that every node is up.
    pub const READY: &str = "Ready";
    /// The layout is on its way to the spec.
    pub const RECONCILING: &str = "Reconciling";
    /// The layout will not reach the spec without a person.
    pub const STALLED: &str = "Stalled";
    /// A node is silent, failing or out of sync, or the shards will soon not cover the present.
    pub const DEGRADED: &str = "Degraded";
    /// The reason of `Degraded` when every node is well.
    pub(crate) const COVERAGE_ENDING: &str = "CoverageEnding";

    /// Whether it holds.
    pub fn is_true(&self) -> bool {
        self.status == Truth::True
    }
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    /// It holds.
    True,
    /// It does not hold.
    False,
    /// Nobody knows yet.
    #[default]
    Unknown,
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}
