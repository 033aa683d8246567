//! Lets lookups that begin together share their messages.
//!
//! A message costs the router and the node far more than a key does. A batch waits only for the
//! tasks that are ready to run, unless `spacing` holds it, so it is as large as the router is busy.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    runtime::{self, Handle},
    sync::{mpsc, oneshot},
    task::yield_now,
    time::Instant,
};

use super::{
    Error,
    search::{Found, Lookup, Searcher},
};
use crate::engine::protocol::View;

/// One task serves a batch, so beyond this many keys another batch starts.
const MAX_KEYS: usize = 4096;

pub(super) struct Batcher {
    searcher: Arc<Searcher>,
    latest: Mutex<Option<Batch>>,
}

/// What the keys of one try have in common.
#[derive(Clone, Copy)]
pub(super) struct Try<'a> {
    pub(super) view: &'a Arc<View>,
    pub(super) deadline: Instant,
    /// Later tries go alone, so that no other lookup shares their deadline or their failure.
    pub(super) is_first: bool,
    pub(super) for_write: bool,
    /// The positions whose holders must all be asked.
    pub(super) survey: &'a [i64],
}

struct Batch {
    view: Arc<View>,
    /// Where its task runs. To a caller on another runtime, this one may be standing still.
    runtime: runtime::Id,
    keys: usize,
    /// Closed once the batch has left.
    lookups: mpsc::UnboundedSender<Lookup>,
}

impl Batcher {
    pub(super) fn new(searcher: Searcher) -> Self {
        Self { searcher: Arc::new(searcher), latest: Mutex::default() }
    }

    /// One try for each key.
    pub(super) async fn find(&self, keys: &[Bytes], how: Try<'_>) -> Vec<Result<Found, Error>> {
        let (answer, found) = oneshot::channel();
        let lookup = Lookup {
            keys: keys.to_vec(),
            for_write: how.for_write,
            survey: how.survey.to_vec(),
            deadline: how.deadline,
            answer,
        };
        if how.is_first {
            self.share(lookup, how);
            self.searcher.spacing.count_arrival();
        } else {
            self.start(lookup, how);
        }
        found.await.unwrap_or_else(|_| vec![Err(Error::Stopped); keys.len()])
    }

    fn share(&self, mut lookup: Lookup, how: Try) {
        let mut latest = self.latest.lock();
        if let Some(batch) = &mut *latest
            && Arc::ptr_eq(&batch.view, how.view)
            && batch.runtime == Handle::current().id()
            && batch.keys < MAX_KEYS
        {
            batch.keys += lookup.keys.len();
            match batch.lookups.send(lookup) {
                Ok(()) => return,
                Err(too_late) => lookup = too_late.0,
            }
        }
        *latest = Some(self.start(lookup, how));
    }

    fn start(&self, first: Lookup, how: Try) -> Batch {
        let (lookups, mut joining) = mpsc::unbounded_channel();
        let batch = Batch {
            view: how.view.clone(),
            runtime: Handle::current().id(),
            keys: first.keys.len(),
            lookups,
        };
        let (searcher, view, deadline) = (self.searcher.clone(), how.view.clone(), how.deadline);
        tokio::spawn(async move {
            yield_now().await;
            let mut lookups = vec![first];
            tokio::select! {
                biased;
                () = searcher.spacing.wait(deadline) => {}
                // A batch that nothing can join has no reason to wait.
                () = gather(&mut joining, &mut lookups) => {}
            }
            joining.close();
            gather(&mut joining, &mut lookups).await;
            let deadline = lookups.iter().fold(deadline, |last, each| last.max(each.deadline));
            searcher.search(&view, lookups, deadline).await;
        });
        batch
    }
}

/// Takes lookups until no more can come.
async fn gather(joining: &mut mpsc::UnboundedReceiver<Lookup>, lookups: &mut Vec<Lookup>) {
    while joining.recv_many(lookups, MAX_KEYS).await > 0 {}
}
