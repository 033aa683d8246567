//! Whether the node can be relied on for writes, as it tells the controller and its peers.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::store::Error;

/// A store that is full takes a write now and then, and gets none while its node is left out. So a
/// failure counts for this long, and then the node may try again.
const MEMORY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    is_stopping: bool,
    /// By [`Call`].
    calls: [Calls; 3],
}

#[derive(Default)]
struct Calls {
    under_way: usize,
    /// When one of them last ended, or the first began.
    moved_at: Option<Instant>,
    /// The first cause of a run of failures, and when the last one was.
    failure: Option<(String, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Call {
    /// Of whether the store is there. Unlike the others, one that works undoes one that has failed.
    Check,
    Read,
    Write,
}

impl Health {
    /// Makes a call to the store, and takes note of how it goes.
    pub(super) async fn watch<T>(
        &self,
        kind: Call,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let _under_way = UnderWay::new(self, kind);
        let outcome = call.await;
        let failure = &mut self.0.lock().calls[kind as usize].failure;
        failure.take_if(|(_, at)| at.elapsed() >= MEMORY || kind == Call::Check && outcome.is_ok());
        if let Err(error @ Error::Failed(_)) = &outcome {
            failure.get_or_insert_with(|| (error.to_string(), Instant::now())).1 = Instant::now();
        }
        outcome
    }

    pub(super) fn note_stopping(&self) {
        self.0.lock().is_stopping = true;
    }

    pub(super) fn has_refused_a_write(&self) -> bool {
        self.0.lock().calls[Call::Write as usize].recent_failure().is_some()
    }

    /// Whether calls to the store have been under way for this long, and none has ended.
    pub(super) fn is_stuck(&self, patience: Duration) -> bool {
        let is_stuck =
            |it: &Calls| it.under_way > 0 && it.moved_at.is_some_and(|at| at.elapsed() >= patience);
        self.0.lock().calls.iter().any(is_stuck)
    }

    /// Why the node should be left out, if it should.
    pub(super) fn failure(&self, patience: Duration) -> Option<String> {
        let is_stuck = self.is_stuck(patience);
        let state = self.0.lock();
        match state.calls.iter().rev().find_map(Calls::recent_failure) {
            _ if state.is_stopping => Some("it is stopping".to_owned()),
            Some(cause) => Some(cause.to_owned()),
            None => is_stuck.then(|| "its store does not answer".to_owned()),
        }
    }
}

impl Calls {
    fn recent_failure(&self) -> Option<&str> {
        let (cause, at) = self.failure.as_ref()?;
        (at.elapsed() < MEMORY).then_some(cause)
    }
}

struct UnderWay<'a>(&'a Health, Call);

impl<'a> UnderWay<'a> {
    fn new(health: &'a Health, kind: Call) -> Self {
        let calls = &mut health.0.lock().calls[kind as usize];
        if calls.under_way == 0 {
            calls.moved_at = Some(Instant::now());
        }
        calls.under_way += 1;
        Self(health, kind)
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let calls = &mut self.0.0.lock().calls[self.1 as usize];
        (calls.under_way, calls.moved_at) = (calls.under_way - 1, Some(Instant::now()));
    }
}
