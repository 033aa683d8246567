//! What the controller remembers of a map with `spec.partitions`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::{
    Span,
    arrangement::{PlacedShard, compact},
};

/// What stands in for spec.shards. With spec.partitions it decides the layout, whatever the clock
/// says: only a roll moves its times on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Calendar {
    /// The partitions as the last migration planned them. Losing a store does not change them.
    #[serde(skip_serializing_if = "Vec::is_empty", with = "compact")]
    #[schemars(with = "Vec<String>")]
    pub partitions: Vec<PlacedShard>,

    /// A hash of the spec.ring that placed them. They keep their owners until that changes.
    pub ring_digest: String,

    /// The time that ahead counts from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_as_of: Option<Timestamp>,

    /// The time that keep counts from. It stays behind while the clocks disagree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retired_as_of: Option<Timestamp>,

    /// Every position before this one is retired, as if migration.discardRanges named it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retired_before: Option<i64>,
}

impl Calendar {
    /// The positions that it has given up.
    pub(crate) fn retired(&self) -> Option<Span> {
        Some(Span::new(i64::MIN, self.retired_before?.checked_sub(1)?))
    }
}
