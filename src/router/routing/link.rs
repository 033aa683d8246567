//! The way to one node at one address.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{
    health::Health,
    lane::{Dialer, Kind, Lane},
};
use crate::wire::proto::{Reply, Request};

pub(super) struct Link {
    pub(super) address: String,
    /// Where another source says that the node is, until it answers here.
    alternative: Mutex<Option<String>>,
    /// It outlasts the address.
    pub(super) health: Arc<Health>,
    lanes: [Lane; 3],
}

impl Link {
    pub(super) fn new(address: &str, alternative: Option<&str>, health: Arc<Health>) -> Self {
        health.forgive();
        Self {
            address: address.to_owned(),
            alternative: alternative.map(str::to_owned).into(),
            health,
            lanes: Kind::ALL.map(Lane::new),
        }
    }

    pub(super) fn alternative(&self) -> Option<String> {
        self.alternative.lock().clone()
    }

    /// Any reply but success is an error, with its cause.
    pub(super) async fn call(
        &self,
        dialer: &Dialer,
        request: Request,
        deadline: Instant,
    ) -> Result<Reply, String> {
        let (kind, began) = (Kind::of(&request), Instant::now());
        if began >= deadline {
            return Err("the command's deadline had passed".to_owned());
        }
        let call = self.lanes[kind as usize].call(dialer, &self.address, request);
        let cause = match timeout_at(deadline, call).await {
            // It is the router that is behind.
            Ok(Ok(Reply { failure: Some(failure), .. })) if failure.stale => {
                return Err(failure.message);
            }
            Ok(Ok(Reply { failure: Some(failure), .. })) => failure.message,
            Ok(Ok(reply)) => {
                self.health.note_reply(kind, began.elapsed());
                *self.alternative.lock() = None;
                return Ok(reply);
            }
            Ok(Err(cause)) => cause,
            Err(_) => "timed out".to_owned(),
        };
        self.health.note_failure(&cause);
        Err(cause)
    }
}
