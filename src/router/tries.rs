//! The deadline of a command, and its tries under each new view until then.

use std::sync::Arc;

use tokio::{sync::Notify, time::Instant};

use super::{Error, Inner, read::Try, routing::RoutingTable};
use crate::{engine::protocol::View, retry::Backoff};

/// What the requests of one command share.
pub(super) struct Errand {
    pub(super) deadline: Instant,
    /// Told when one of them has to wait for a node that has failed.
    pub(super) held_up: Notify,
}

/// The tries of one request.
pub(super) struct Tries<'a> {
    router: &'a Inner,
    errand: &'a Errand,
    pub(super) view: Arc<View>,
    backoff: Option<Backoff>,
}

impl Inner {
    /// A command that begins now.
    pub(super) fn begin(&self) -> Errand {
        Errand { deadline: Instant::now() + self.deadline, held_up: Notify::new() }
    }

    pub(super) fn tries<'a>(&'a self, errand: &'a Errand) -> Tries<'a> {
        Tries { router: self, errand, view: self.table.view(), backoff: None }
    }
}

impl Tries<'_> {
    pub(super) fn current(&self) -> Try<'_> {
        Try { view: &self.view, deadline: self.errand.deadline, is_first: self.backoff.is_none() }
    }

    /// For another request, whose first try is under the same view.
    pub(super) fn fork(&self) -> Self {
        Self { view: self.view.clone(), backoff: None, ..*self }
    }

    /// Waits for the time of the next try, unless there is to be none. The error then says whether the
    /// request `is_in_doubt`.
    pub(super) async fn after(&mut self, error: Error, is_in_doubt: bool) -> Result<(), Error> {
        let Self { router, errand, view, backoff } = self;
        if matches!(&error, Error::Node { node, .. } if router.pool.rank(node).failed_at.is_some())
        {
            errand.held_up.notify_one();
        }
        let pause = backoff.get_or_insert_with(RoutingTable::backoff).next_pause();
        if !error.is_retryable(view) || !router.table.pause(view, pause, errand.deadline).await {
            let is_unsaid = is_in_doubt && !matches!(error, Error::OutcomeUnknown(_));
            let error = if is_unsaid { Error::OutcomeUnknown(error.to_string()) } else { error };
            return router.counted(Err(error));
        }
        router.metrics.retries.inc();
        *view = router.table.view();
        Ok(())
    }
}
