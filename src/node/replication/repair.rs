//! Compares the replicas of the positions in doubt, in the background, and mends what differs.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};

use super::window::{self, WINDOW_BYTES};
use crate::{
    engine::{
        Span,
        command::Program,
        layout::Holders,
        protocol::View,
        record::{MAX_VALUE_BYTES, Record},
    },
    node::{Node, peers::Peers},
    wire::{
        self, MAX_BATCH, SMALL_BYTES,
        compare::{Compared, DEADLINE, Window},
        proto::{self, CompareReply, CompareRequest, Request, Route},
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
                self.mend(first, difference.mends(self.node.clock.now().earliest)).await?;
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

    async fn mend(&self, primary: &str, records: Vec<Record>) -> Result<(), String> {
        let count = records.len();
        let (parts, whole): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|record| self.view.is_part_of_several(record));
        for records in whole.chunks(MAX_BATCH) {
            let writes = records.iter().cloned().map(Into::into).collect();
            self.send(
                primary,
                Request { writes, route: Route::Relay.into(), ..Request::default() },
            )
            .await?;
        }
        for Record { key, position, version, .. } in parts {
            let read = Program::exists(key);
            let read = proto::Transaction::new(&read, position, version, self.node.clock.now());
            let (transaction, route) = (Some(read.into()), Route::Order.into());
            let max_bytes = (MAX_VALUE_BYTES + SMALL_BYTES) as u64;
            self.send(primary, Request { transaction, route, max_bytes, ..Request::default() })
                .await?;
        }
        self.node.metrics.repaired_records.inc_by(count as u64);
        Ok(())
    }

    async fn send(&self, primary: &str, request: Request) -> Result<(), String> {
        let request = Request { fence: self.view.fence(primary).map(Into::into), ..request };
        let call = |channel| {
            wire::within(DEADLINE, wire::exchange_once(wire::node_client(channel), request))
        };
        let reply = self.peers.call(self.node, primary, call).await?;
        reply.failure.map_or(Ok(()), |failure| Err(failure.message))
    }
}
