//! What an agent keeps on disk, and how it numbers its calls.
//!
//! A service refuses a call with a lower sequence than it has seen. So two calls that undo each
//! other must never share one. The map's sequence does for that, except when a node stops and starts
//! serving under one status. Then the agent counts on by itself, until the map has caught up.

use serde::{Deserialize, Serialize};

use crate::engine::{protocol::State, skip::is_zero};

/// The version of the [`Ledger`]'s format.
pub const LEDGER_FORMAT_VERSION: u32 = 1;

/// An agent's store. The service's data counts as part of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Ledger {
    /// The version of this format.
    pub format_version: u32,
    /// Whose it is, as `namespace/map/node`.
    pub owner: String,
    /// Its id.
    #[serde(rename = "storeID")]
    pub store_id: String,
    /// The highest sequence that the agent has used and the map had not reached.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub own_sequence: u64,
    /// The last status that the node has acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
}

impl Ledger {
    /// That of a new store, whose id must be random.
    pub fn new(owner: &str, store_id: &str) -> Self {
        let (owner, store_id) = (owner.to_owned(), store_id.to_owned());
        Self {
            format_version: LEDGER_FORMAT_VERSION,
            owner,
            store_id,
            own_sequence: 0,
            state: None,
        }
    }

    /// The sequence to serve under at this one of the map's, which catches up where no call is made.
    pub(super) fn sequence_to_serve(&self, sequence: u64, has_calls: bool) -> u64 {
        sequence.max(self.own_sequence.saturating_add(has_calls.into()))
    }

    /// The sequence to stop under. The map's may have gone back, as after a restore.
    pub(super) fn sequence_to_stop(&self, sequence: u64) -> u64 {
        let served = self.state.as_ref().map_or(0, |state| state.status.sequence);
        sequence.max(served).max(self.own_sequence).saturating_add(1)
    }
}
