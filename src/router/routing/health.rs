//! How one node has been answering: what reads rank it by, and what operators are told of it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::lane::Kind;
use crate::router::metrics::NodeMetrics;

/// Nodes that answer lookups within this time rank alike, so that each reads for its own ranges.
const QUICK: Duration = Duration::from_millis(8);
/// A node's failures are logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Lower is better: nodes that answer, the quicker first, then those that failed longest ago.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::router) struct Rank {
    /// When it last failed, unless it has answered since.
    pub(in crate::router) failed_at: Option<Instant>,
    /// Rises by one for each factor of four beyond [`QUICK`].
    pub(in crate::router) slowness: u32,
}

pub(super) struct Health {
    node: String,
    state: Mutex<State>,
    metrics: NodeMetrics,
}

#[derive(Default)]
struct State {
    failed_at: Option<Instant>,
    /// A moving average over lookups.
    latency: Duration,
    logged_at: Option<Instant>,
    unlogged_failures: u64,
    /// Whether the log's last word on the node is that it fails.
    is_reported: bool,
}

impl Health {
    pub(super) fn new(node: &str, metrics: NodeMetrics) -> Self {
        Self { node: node.to_owned(), state: Mutex::default(), metrics }
    }

    pub(super) fn rank(&self) -> Rank {
        let State { failed_at, latency, .. } = *self.state.lock();
        let factor = latency.as_micros() / QUICK.as_micros();
        Rank { failed_at, slowness: factor.checked_ilog(4).map_or(0, |log| log + 1) }
    }

    pub(super) fn note_reply(&self, kind: Kind, took: Duration) {
        self.metrics.request_seconds[kind as usize].observe(took.as_secs_f64());
        let mut state = self.state.lock();
        state.failed_at = None;
        if kind == Kind::Lookup {
            state.latency = (3 * state.latency + took) / 4;
        }
        if std::mem::take(&mut state.is_reported) {
            tracing::info!(node = ?self.node, "a node answers again");
        }
    }

    /// These many keys have waited for it for so long that another holder was asked.
    pub(super) fn note_hedged(&self, keys: usize, waited: Duration) {
        self.metrics.hedges.inc_by(keys as u64);
        let mut state = self.state.lock();
        state.latency = state.latency.max(waited);
    }

    pub(super) fn note_failure(&self, cause: &str) {
        self.metrics.failures.inc();
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.failed_at = Some(now);
        state.unlogged_failures += 1;
        if state.logged_at.is_none_or(|at| now - at >= LOG_INTERVAL) {
            let failures = std::mem::take(&mut state.unlogged_failures);
            (state.logged_at, state.is_reported) = (Some(now), true);
            tracing::warn!(node = ?self.node, cause = ?cause, failures, "a node fails");
        }
    }

    /// The node has a new address, which deserves a fresh start.
    pub(super) fn forgive(&self) {
        let mut state = self.state.lock();
        (state.failed_at, state.latency) = Default::default();
    }
}
