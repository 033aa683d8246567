//! Which requests a node takes.

use std::sync::Arc;

use super::State;
use crate::engine::{
    protocol::{Fence, Refusal, View},
    status::Status,
};

/// The terms on which a node serves. They change only once the requests under them have finished.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Admission {
    view: Arc<View>,
    status: Arc<Status>,
    store_id: String,
    /// Whether a recovery has yet to fill the store.
    is_merging: bool,
}

/// Who sends a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A router that reads or writes.
    Router,
    /// A router that asks for filters. It may be behind, and learns so from the first event.
    Subscriber,
    /// A node that copies. In a recovery it needs even the records of an incomplete store.
    Peer,
}

/// Why a node does not take a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejected {
    /// It has no [`Admission`].
    #[error("it is not serving; see its ShardMember")]
    Closed,
    /// Its store is incomplete.
    #[error("it is recovering its store")]
    Merging,
    /// The caller assumes something else than the node.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Admission {
    pub(super) fn new(view: Arc<View>, state: &State, store_id: &str) -> Self {
        let (status, store_id) = (Arc::new(state.status.clone()), store_id.to_owned());
        Self { is_merging: view.is_merging(&state.node), view, status, store_id }
    }

    /// The view that the node acts on.
    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    /// The status behind that view, from which a router that is behind catches up.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// Whether the node takes a request that carries `fence`.
    pub fn admit(&self, caller: Caller, mut fence: Fence) -> Result<(), Rejected> {
        if caller == Caller::Subscriber {
            fence.sequence = u64::MAX;
        }
        self.view.admit(&self.store_id, fence)?;
        if self.is_merging && caller != Caller::Peer { Err(Rejected::Merging) } else { Ok(()) }
    }
}
