//! The fence: requests pass under one view, and a new view waits until they have finished.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::engine::protocol::{Fence, Refusal, View};

/// What the node serves under.
pub(super) struct Serving {
    pub(super) view: Arc<View>,
    pub(super) store_id: String,
    /// The status as JSON, for routers that are behind.
    pub(super) status: Bytes,
    /// Whether the store has only part of its records, and so answers only other nodes.
    pub(super) is_merging: bool,
}

/// Closed until the node has a status that describes its store.
#[derive(Default)]
pub(super) struct Gate(RwLock<Option<Serving>>);

/// Why a request does not pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Barred {
    #[error("it is not serving; see its ShardMember")]
    Closed,
    #[error("it is recovering its store")]
    Merging,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// Holds the view in place.
pub(super) struct Pass<'a>(RwLockReadGuard<'a, Option<Serving>>);

impl Gate {
    /// Returns once every request that passed under the last view has finished.
    pub(super) async fn replace(&self, serving: Option<Serving>) {
        *self.0.write().await = serving;
    }

    pub(super) async fn enter(&self) -> Pass<'_> {
        Pass(self.0.read().await)
    }
}

impl Pass<'_> {
    pub(super) fn serving(&self) -> Option<&Serving> {
        self.0.as_ref()
    }

    pub(super) fn admit(&self, fence: Fence) -> Result<(), Barred> {
        self.admit_scan(fence)?;
        if self.serving().is_some_and(|it| it.is_merging) { Err(Barred::Merging) } else { Ok(()) }
    }

    pub(super) fn admit_scan(&self, fence: Fence) -> Result<(), Barred> {
        let serving = self.serving().ok_or(Barred::Closed)?;
        Ok(serving.view.admit(&serving.store_id, fence)?)
    }
}

impl From<Barred> for tonic::Status {
    fn from(barred: Barred) -> Self {
        Self::failed_precondition(barred.to_string())
    }
}
