//! Lets lookups that begin together share their messages.
//!
//! A message costs the router and the node far more than a key does. A batch waits only for the
//! tasks that are ready to run, unless it lingers, so it is as large as the router is busy.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    runtime::{self, Handle},
    sync::{mpsc, oneshot},
    task::yield_now,
    time::Instant,
};

use super::{
    gathering::{Miss, Outcome, Query, Want},
    scatter_gather::ScatterGather,
};
use crate::{
    engine::protocol::{View, router::Purpose},
    router::Error,
    wire::SMALL_BYTES,
};

/// One task serves a batch, so beyond this many keys another batch starts.
const MAX_KEYS: usize = 4096;
/// A batch has one deadline, so it takes only lookups whose own is this close.
const DEADLINE_SLACK: Duration = Duration::from_millis(100);

pub(in crate::router) struct Batcher {
    scatter_gather: Arc<ScatterGather>,
    latest: Mutex<Option<Batch>>,
}

/// What the keys of one try have in common.
#[derive(Clone, Copy)]
pub(in crate::router) struct Try<'a> {
    pub(in crate::router) view: &'a Arc<View>,
    pub(in crate::router) deadline: Instant,
    /// Later tries go alone, so that no other lookup shares their deadline or their failure.
    pub(in crate::router) is_first: bool,
}

struct Batch {
    view: Arc<View>,
    /// Where its task runs. To a caller on another runtime, this one may be standing still.
    runtime: runtime::Id,
    keys: usize,
    deadline: Instant,
    /// Closed once the batch has left.
    queries: mpsc::UnboundedSender<Query>,
}

impl Batcher {
    pub(in crate::router) fn new(scatter_gather: ScatterGather) -> Self {
        Self { scatter_gather: Arc::new(scatter_gather), latest: Mutex::default() }
    }

    /// One try for each key.
    pub(in crate::router) async fn look_up(
        &self,
        keys: &[Bytes],
        purpose: Purpose,
        want: Want,
        how: Try<'_>,
    ) -> Vec<Outcome> {
        let (answer, found) = oneshot::channel();
        let query = Query { keys: keys.to_vec(), purpose, want, answer };
        if how.is_first && want.max_bytes <= SMALL_BYTES {
            self.share(query, how);
            self.scatter_gather.linger.count_arrival();
        } else {
            self.start(query, how);
        }
        found.await.unwrap_or_else(|_| vec![Err(Miss::Failed(Error::Stopped)); keys.len()])
    }

    fn share(&self, mut query: Query, how: Try) {
        let mut latest = self.latest.lock();
        if let Some(batch) = &mut *latest
            && Arc::ptr_eq(&batch.view, how.view)
            && batch.runtime == Handle::current().id()
            && batch.keys < MAX_KEYS
            && batch.deadline.max(how.deadline) - batch.deadline.min(how.deadline) < DEADLINE_SLACK
        {
            batch.keys += query.keys.len();
            match batch.queries.send(query) {
                Ok(()) => return,
                Err(too_late) => query = too_late.0,
            }
        }
        *latest = Some(self.start(query, how));
    }

    fn start(&self, first: Query, how: Try) -> Batch {
        let (queries, mut joining) = mpsc::unbounded_channel();
        let batch = Batch {
            view: how.view.clone(),
            runtime: Handle::current().id(),
            keys: first.keys.len(),
            deadline: how.deadline,
            queries,
        };
        let (scatter_gather, view, deadline) =
            (self.scatter_gather.clone(), how.view.clone(), how.deadline);
        tokio::spawn(async move {
            yield_now().await;
            let mut queries = vec![first];
            tokio::select! {
                biased;
                () = scatter_gather.linger.wait(deadline) => {}
                // A batch that nothing can join has no reason to wait.
                () = gather(&mut joining, &mut queries) => {}
            }
            joining.close();
            gather(&mut joining, &mut queries).await;
            scatter_gather.run(&view, queries, deadline).await;
        });
        batch
    }
}

/// Takes queries until no more can come.
async fn gather(joining: &mut mpsc::UnboundedReceiver<Query>, queries: &mut Vec<Query>) {
    while joining.recv_many(queries, MAX_KEYS).await > 0 {}
}
