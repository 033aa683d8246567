//! Copies the ranges that a node gains from their old holders, a page at a time.
//!
//! A store keeps the higher version, so a copy commutes with double writes and may start over.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, future::pending, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    Node,
    filters::Written,
    session::persist,
    store::Error,
    sweep::{SMALLEST_PAGE_BYTES, page_bytes},
};
use crate::{
    api::follow::addresses,
    engine::{
        Span,
        layout::{Holders, Name},
        protocol::View,
        record::Record,
        status::Progress,
    },
    wire::{
        self,
        proto::{Cursor, ScanReply, ScanRequest},
    },
};

const RANGES_AT_ONCE: usize = 4;
/// Time that fetching or a late timer took counts towards the next pages, up to this much.
const CREDIT: Duration = Duration::from_millis(10);
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(250);
/// Each report of progress costs a write of the map's status, so a long copy makes them rarer.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

struct Copier<'a> {
    node: &'a Node,
    view: &'a View,
    /// By address, so that a node that moves is reached anew.
    clients: Mutex<HashMap<String, wire::Client>>,
    /// When the bytes fetched so far are paid for, at the rate limit.
    paid_until: Mutex<Instant>,
    done: AtomicU64,
    total: AtomicU64,
}

pub(super) async fn run(node: &Node, view: &View, ranges: &[(Span, Holders)]) -> Result<(), Error> {
    let copier = &Copier::new(node, view);
    let copies: Vec<_> = ranges.iter().map(|(span, from)| copier.copy(*span, from)).collect();
    tokio::select! {
        copied = stream::iter(copies).buffer_unordered(RANGES_AT_ONCE).try_collect::<()>() => copied?,
        () = copier.measure(ranges) => {}
        () = copier.keep_reporting() => {}
    }
    copier.total.store(0, Relaxed);
    copier.report();
    Ok(())
}

/// The first of `holders` to answer for `position` from its recorded store.
pub(super) async fn await_holder(
    node: &Node,
    view: &View,
    position: i64,
    holders: &Holders,
) -> Name {
    let span = Some(Span::new(position, position).into());
    let request = ScanRequest { fence: None, span, after: None, max_bytes: 1, measure: true };
    Copier::new(node, view)
        .ask_any(holders, request, "keeps its records until it hears from")
        .await
        .0
}

impl<'a> Copier<'a> {
    fn new(node: &'a Node, view: &'a View) -> Self {
        let (clients, done, total) = Default::default();
        Self { node, view, clients, paid_until: Mutex::new(Instant::now()), done, total }
    }

    /// Fetches each page while the one before it is being stored.
    async fn copy(&self, span: Span, sources: &Holders) -> Result<(), Error> {
        let mut page = self.fetch(span, sources, None, false).await;
        while page.last.is_some() {
            let records: Vec<Record> = page.records.into_iter().map(Record::from).collect();
            let put = persist(self.node, || self.node.put(records.clone()));
            let next = async {
                self.pay(page.bytes).await;
                Ok(self.fetch(span, sources, page.last, false).await)
            };
            let (_, next) = tokio::try_join!(put, next)?;
            // A router may still follow this range from when the node last held it. Nobody need
            // wait for it here: it confirms these before the sequence of the next step.
            drop(self.node.filters.insert(&records.iter().map(Written::of).collect::<Vec<_>>()));
            self.node.collector.note(&records);
            self.done.fetch_add(page.bytes, Relaxed);
            self.node.metrics.copied_bytes.inc_by(page.bytes);
            self.node.metrics.copied_records.inc_by(records.len() as u64);
            page = next;
        }
        Ok(())
    }

    /// Has the sources count what is to come, unless the copy is over before anybody would look.
    async fn measure(&self, ranges: &[(Span, Holders)]) {
        sleep(REPORT_INTERVAL / 2).await;
        let mut total = 0;
        for (span, sources) in ranges {
            let mut after = None;
            loop {
                let asked = Instant::now();
                let page = self.fetch(*span, sources, after, true).await;
                let Some(last) = page.last else { break };
                (total, after) = (total + page.bytes, Some(last));
                // Counting costs a source as much as copying, so it rests while it is ahead.
                if total > self.done.load(Relaxed) * 2 || self.node.rate_limit().is_none() {
                    sleep((asked.elapsed() * 3).min(REPORT_INTERVAL)).await;
                }
            }
        }
        self.total.store(total, Relaxed);
        pending().await
    }

    async fn keep_reporting(&self) {
        let started = Instant::now();
        let mut reported = started;
        loop {
            sleep(REPORT_INTERVAL).await;
            if reported.elapsed() >= silence(started.elapsed(), self.progress_deadline()) {
                self.report();
                reported = Instant::now();
            }
        }
    }

    fn progress_deadline(&self) -> Option<Duration> {
        let map = self.node.followed.map.borrow();
        let seconds = map.as_ref()?.spec.migration.progress_deadline_seconds?;
        Some(Duration::from_secs(seconds.into()))
    }

    fn report(&self) {
        let done = self.done.load(Relaxed);
        let progress =
            Progress::new(self.view.sequence(), done, self.total.load(Relaxed).max(done));
        self.node.report.send_modify(|report| report.progress = Some(progress));
    }

    async fn pay(&self, bytes: u64) {
        let Some(rate) = self.node.rate_limit() else { return };
        let cost = Duration::from_secs_f64(bytes.min(u32::MAX.into()) as f64 / rate.max(1) as f64);
        let until = {
            let mut paid_until = self.paid_until.lock();
            *paid_until = (Instant::now() - CREDIT).max(*paid_until) + cost;
            *paid_until
        };
        // A limit that is raised must not have to wait out what the old one charged.
        while Instant::now() < until && self.node.rate_limit() == Some(rate) {
            sleep_until(until.min(Instant::now() + RETRY)).await;
        }
        if self.node.rate_limit() != Some(rate) {
            *self.paid_until.lock() = Instant::now();
        }
    }

    /// Any old holder will do, even halfway: each has every acknowledged write.
    async fn fetch(
        &self,
        span: Span,
        sources: &Holders,
        after: Option<Cursor>,
        measure: bool,
    ) -> ScanReply {
        let page = page_bytes(self.node.rate_limit());
        // Counting must keep ahead of the copy.
        let max_bytes = if measure { (2 * page).max(SMALLEST_PAGE_BYTES) } else { page } as u32;
        let request =
            ScanRequest { fence: None, span: Some(span.into()), after, max_bytes, measure };
        self.ask_any(sources, request, "cannot copy from").await.1
    }

    /// Asks until one of `sources` answers. Meanwhile the member says `complaint`, and why.
    async fn ask_any(
        &self,
        sources: &Holders,
        request: ScanRequest,
        complaint: &str,
    ) -> (Name, ScanReply) {
        let mut has_failed = false;
        loop {
            let mut causes = Vec::new();
            for source in sources {
                match self.ask(source, request.clone()).await {
                    Ok(page) => {
                        if has_failed {
                            self.node.say(None);
                        }
                        return (source.clone(), page);
                    }
                    Err(cause) => causes.push(format!("{source}: {cause}")),
                }
            }
            has_failed = true;
            self.node.say(Some(format!("{complaint} {}", causes.join("; "))));
            sleep(RETRY).await;
        }
    }

    async fn ask(&self, source: &str, mut request: ScanRequest) -> Result<ScanReply, String> {
        request.fence = self.view.fence(source).map(Into::into);
        let mut client = self.client(source)?;
        let reply = timeout(PAGE_TIMEOUT, client.scan(request)).await.map_err(|e| e.to_string())?;
        reply.map(tonic::Response::into_inner).map_err(|status| wire::cause(&status))
    }

    fn client(&self, source: &str) -> Result<wire::Client, String> {
        let members = self.node.followed.members.borrow();
        let found = addresses(&members).find(|(node, _)| *node == source);
        let (_, address) = found.ok_or("it has reported no address")?;
        let mut clients = self.clients.lock();
        if !clients.contains_key(address) {
            let client = wire::client(&self.node.config.security, address);
            clients.insert(address.clone(), client.map_err(|error| error.to_string())?);
        }
        Ok(clients[address].clone())
    }
}

/// How long a copy of this age goes without a report: never so long that it looks like a stall.
fn silence(age: Duration, progress_deadline: Option<Duration>) -> Duration {
    (age.min(progress_deadline.unwrap_or(Duration::MAX)) / 4).min(LONGEST_SILENCE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_grow_rarer_with_age_but_keep_well_within_the_progress_deadline() {
        let seconds = Duration::from_secs;
        let at_ages = |deadline| [4, 20, 3600].map(|age| silence(seconds(age), deadline).as_secs());
        assert_eq!(at_ages(None), [1, 5, 10]);
        assert_eq!(at_ages(Some(seconds(600))), [1, 5, 10]);
        assert_eq!(at_ages(Some(seconds(8))), [1, 2, 2]);
    }
}
