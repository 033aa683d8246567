//! Which requests a node takes.

use std::sync::Arc;

use super::State;
use crate::engine::{
    protocol::{Fence, Refusal, View, replication::Route},
    status::Status,
};

/// The terms on which a node serves. They change only once the requests under them have finished.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Admission {
    view: Arc<View>,
    status: Arc<Status>,
    node: String,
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
    /// A primary that forwards its records.
    Primary,
    /// A node that probes. It may be at any sequence.
    Prober,
    /// A person, or a process that looks for its twin. It may be ahead, and the node out of sync.
    Inspector,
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
    /// It may lack acknowledged writes.
    #[error("it is out of sync")]
    OutOfSync,
    /// Writes may be leaving it out without its knowing.
    #[error("it has lost touch with other holders, and cannot tell whether it is still in sync")]
    Unleased,
    /// The caller has not sent a write the way that the map has it go.
    #[error("it is not the primary of a write that it was sent, or the write must go to one")]
    NotPrimary,
    /// The caller assumes something else than the node.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Admission {
    pub(super) fn new(view: Arc<View>, state: &State, store_id: &str) -> Self {
        let (status, store_id) = (Arc::new(state.status.clone()), store_id.to_owned());
        let node = state.node.clone();
        Self { is_merging: view.is_merging(&node), view, status, node, store_id }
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
        let Self { view, node, .. } = self;
        match caller {
            Caller::Subscriber | Caller::Prober => fence.sequence = view.sequence(),
            Caller::Inspector => fence.sequence = fence.sequence.min(view.sequence()),
            _ => {}
        }
        view.admit(&self.store_id, fence)?;
        match caller {
            Caller::Primary if !view.is_replicated() => Err(misrouted(view, fence)),
            Caller::Primary if view.is_left_out(node) => Err(Rejected::OutOfSync),
            Caller::Router | Caller::Subscriber | Caller::Peer if !view.is_in_sync(node) => {
                Err(Rejected::OutOfSync)
            }
            Caller::Peer | Caller::Prober => Ok(()),
            _ if self.is_merging => Err(Rejected::Merging),
            _ => Ok(()),
        }
    }

    /// Whether the node takes writes to these positions, which come by `route`. A direct one names
    /// its `writers`.
    pub fn admit_write(
        &self,
        fence: Fence,
        route: Route,
        mut positions: impl Iterator<Item = i64>,
        writers: &[String],
    ) -> Result<(), Rejected> {
        self.admit(Caller::Router, fence)?;
        let view = &self.view;
        if route == Route::Direct && !view.is_replicated() {
            return Ok(view.admit_write(fence.sequence, positions, writers)?);
        }
        let is_primary = route != Route::Direct
            && view.is_replicated()
            && positions.all(|position| view.primary(position) == Ok(&self.node));
        if is_primary { Ok(()) } else { Err(misrouted(view, fence)) }
    }
}

/// Without replication a later sequence is admitted, but it may be the one that turns that on.
fn misrouted(view: &View, fence: Fence) -> Rejected {
    if fence.sequence > view.sequence() { Refusal::Behind.into() } else { Rejected::NotPrimary }
}
