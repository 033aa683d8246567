//! The way to one node at one address.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{
    health::Health,
    lane::{Dialer, Kind, Lane},
};
use crate::wire::proto::{Failure, Reply, Request};

pub(super) struct Link {
    pub(super) address: String,
    /// Where another source says that the node is, until it answers here.
    alternative: Mutex<Option<String>>,
    /// It outlasts the address.
    pub(super) health: Arc<Health>,
    is_behind: AtomicBool,
    lanes: [Lane; 3],
}

impl Link {
    pub(super) fn new(address: &str, alternative: Option<&str>, health: Arc<Health>) -> Self {
        health.forgive();
        Self {
            address: address.to_owned(),
            alternative: alternative.map(str::to_owned).into(),
            health,
            is_behind: AtomicBool::new(false),
            lanes: Kind::ALL.map(Lane::new),
        }
    }

    pub(super) fn alternative(&self) -> Option<String> {
        self.alternative.lock().clone()
    }

    /// Whether the node has refused a request for being ahead of it, since this was last asked.
    pub(super) fn was_behind(&self) -> bool {
        self.is_behind.swap(false, Relaxed)
    }

    /// Any reply but success is a failure.
    pub(super) async fn call(
        &self,
        dialer: &Dialer,
        request: Request,
        deadline: Instant,
    ) -> Result<Reply, Failure> {
        let (kind, began) = (Kind::of(&request), Instant::now());
        if began >= deadline {
            return Err(Failure {
                untouched: true,
                .."the command's deadline had passed".to_owned().into()
            });
        }
        let call = self.lanes[kind as usize].call(dialer, &self.address, request);
        let failure = match timeout_at(deadline, call).await {
            Ok(Ok(Reply { failure: Some(failure), .. })) => *failure,
            Ok(Ok(reply)) => {
                self.health.note_reply(kind, began.elapsed());
                *self.alternative.lock() = None;
                return Ok(reply);
            }
            Ok(Err(cause)) => cause.into(),
            Err(_) => "timed out".to_owned().into(),
        };
        self.is_behind.fetch_or(failure.behind, Relaxed);
        // Otherwise it is the router that is behind, or the node has done all that it could.
        if !(failure.stale || failure.of_follower || failure.outcome_unknown) {
            self.health.note_failure(&failure.message);
        }
        Err(failure)
    }
}
