//! The switch that lets writes go on while a node is away.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits;

/// Gives each position a primary, and leaves a node that fails out of sync until it has caught up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct ReplicationSpec {
    /// How many copies every acknowledged write has. A node is left out only while each of its
    /// positions keeps this many holders in sync. The default is one less than the fewest holders
    /// that any position has, and at least 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = limits::MAX_REPLICAS))]
    pub min_in_sync: Option<u32>,
}
