//! Who is in sync, in a map with replication.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Status, is_false};
use crate::engine::{SpanSet, arrangement::Arrangement, layout::Segments};

/// The replication that is in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Replication {
    /// How many copies every acknowledged write has.
    pub min_in_sync: u32,

    /// The status.sequence at which replication was turned on, or minInSync was last lowered.
    pub sequence: u64,

    /// True once every node that is in sync has heard of that sequence. Until then none is left out.
    #[serde(skip_serializing_if = "is_false")]
    pub confirmed: bool,

    /// The last status.sequence that gave nodes new work. Later ones only changed who is in sync,
    /// so a copy goes on from where it was.
    pub duty_sequence: u64,
}

/// A node that may lack acknowledged writes, and so answers no reads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct OutOfSync {
    /// The node's name.
    pub node: String,

    /// When writes began to leave it out.
    pub since: Timestamp,

    /// Why it was last left out, for people.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cause: String,

    /// Set while it catches up: the status.sequence from which it gets every write again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub returning_sequence: Option<u64>,
}

impl Status {
    /// Whether this node is in `outOfSync`, catching up or not.
    pub fn is_out_of_sync(&self, node: &str) -> bool {
        self.out_of_sync.iter().any(|listed| listed.node == node)
    }

    /// Whether writes leave this node out.
    pub(crate) fn is_left_out(&self, node: &str) -> bool {
        self.out_of_sync.iter().any(|it| it.node == node && it.returning_sequence.is_none())
    }

    /// The positions of `arrangement` that have holders, but none that is in sync.
    pub(crate) fn only_out_of_sync(&self, arrangement: &Arrangement) -> SpanSet {
        if self.out_of_sync.is_empty() {
            return SpanSet::default();
        }
        let held = Segments::of(arrangement).filter(|segment| !segment.holders.is_empty());
        let stale = held.filter(|it| it.holders.iter().all(|holder| self.is_out_of_sync(holder)));
        stale.map(|segment| segment.span).collect()
    }
}
