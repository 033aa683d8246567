//! Compares the replicas of the positions in doubt, in the background, and mends what differs.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};

use super::window::{self, WINDOW_BYTES};
use crate::{
    engine::{Span, layout::Holders, protocol::View, record::Record},
    node::{Node, peers::Peers},
    wire::{
        self, MAX_BATCH,
        compare::{Compared, DEADLINE, Window},
        proto::{CompareReply, CompareRequest, Request, Route},
    },
};

/// Routers try again within this time, which settles nearly every write that was in doubt.
const DELAY: Duration = Duration::from_secs(1);

pub(in crate::node) async fn run(node: &Node, view: &View) -> Infallible {
    let repair = Repair { node, view, peers: Peers::default() };
    loop {
        sleep(DELAY).await;
        let ranges = node.replication.doubts.lock().take();
        if ranges.is_empty() {
            node.replication.has_doubts.notified().await;
            continue;
        }
        let mut left = Unfinished { node, ranges };
        let mut failing = HashSet::new();
        for place in (0..left.ranges.len()).rev() {
            let (span, holders) = &left.ranges[place];
            if failing.contains(holders) {
                continue;
            }
            match repair.range(*span, holders).await {
                Ok(()) => drop(left.ranges.swap_remove(place)),
                Err(cause) => {
                    tracing::debug!(?cause, "cannot repair; trying again");
                    failing.insert(holders.clone());
                }
            }
        }
    }
}

/// The ranges go back among the doubts if the work on them fails or is dropped.
struct Unfinished<'a> {
    node: &'a Node,
    ranges: Vec<(Span, Holders)>,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.node.replication.doubt(self.ranges.iter().map(|(span, _)| *span));
    }
}

struct Repair<'a> {
    node: &'a Node,
    view: &'a View,
    peers: Peers,
}

impl Repair<'_> {
    /// A mend goes to every holder, so it is enough to compare each with the first.
    async fn range(&self, span: Span, holders: &Holders) -> Result<(), String> {
        let [first, others @ ..] = &holders[..] else { return Ok(()) };
        for other in others {
            let mut next = Some(Window::of(span));
            while let Some(window) = next {
                let (began, reserved) =
                    (Instant::now(), self.node.budget.copies.reserve(2 * WINDOW_BYTES).await);
                let Compared { window, difference, .. } =
                    window.compare(|it| self.ask(first, it), |it| self.ask(other, it)).await?;
                // A clock that is behind only mends more.
                for mends in difference.mends(self.node.clock.now().earliest).chunks(MAX_BATCH) {
                    self.mend(first, mends).await?;
                }
                drop(reserved);
                next = window.next();
                // Lookups wait behind each page.
                sleep(began.elapsed().min(DELAY)).await;
            }
        }
        Ok(())
    }

    async fn ask(&self, holder: &str, request: CompareRequest) -> Result<CompareReply, String> {
        if holder == self.node.config.name {
            return window::answer(self.node, request).await.map_err(|error| error.to_string());
        }
        let request = CompareRequest { fence: self.view.fence(holder).map(Into::into), ..request };
        let call = |channel| async {
            wire::within(DEADLINE, wire::replica_client(channel).compare(request)).await
        };
        self.peers.call(self.node, holder, call).await
    }

    async fn mend(&self, primary: &str, records: &[Record]) -> Result<(), String> {
        let request = Request {
            fence: self.view.fence(primary).map(Into::into),
            writes: records.iter().cloned().map(Into::into).collect(),
            route: Route::Relay.into(),
            ..Request::default()
        };
        let call = |channel| {
            wire::within(DEADLINE, wire::exchange_once(wire::node_client(channel), request))
        };
        if let Some(failure) = self.peers.call(self.node, primary, call).await?.failure {
            return Err(failure.message);
        }
        self.node.metrics.repaired_records.inc_by(records.len() as u64);
        Ok(())
    }
}
