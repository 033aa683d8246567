//! Tells a store that is full from one that is down: it goes on refusing writes, but can be read.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::node::{Node, store::Error};

/// How long a refusal counts. A store may take some writes as soon as a little has been freed.
const MEMORY: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(in crate::node) struct Pressure(Mutex<Refusals>);

#[derive(Default)]
struct Refusals {
    is_unchecked: bool,
    /// The last two that a good read followed, the later first. One alone may have been an outage
    /// that ended just before the read.
    checked: [Option<Instant>; 2],
}

impl Pressure {
    /// Takes note of how a put ended.
    pub(in crate::node) fn note<T>(&self, outcome: &Result<T, Error>) {
        if matches!(outcome, Err(Error::Failed(_))) {
            self.0.lock().is_unchecked = true;
        }
    }

    /// Whether a put has failed lately, whatever the cause.
    pub(in crate::node) fn may_be_full(&self) -> bool {
        let refusals = self.0.lock();
        refusals.is_unchecked || refusals.checked[0].is_some_and(|at| at.elapsed() < MEMORY)
    }

    pub(super) async fn is_full(&self, node: &Node) -> bool {
        if self.0.lock().is_unchecked {
            let is_readable = node.check_store().await.is_ok();
            let mut refusals = self.0.lock();
            let checked = [Some(Instant::now()), refusals.checked[0]];
            *refusals = Refusals {
                is_unchecked: false,
                checked: checked.map(|at| at.filter(|_| is_readable)),
            };
        }
        self.0.lock().checked[1].is_some_and(|at| at.elapsed() < MEMORY)
    }
}
