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
    store::{Error, PAGE_BYTES},
};
use crate::{
    api::follow::addresses,
    engine::{Span, layout::Holders, protocol::View, record::Record, status::Progress},
    wire::{
        self,
        proto::{Cursor, ScanReply, ScanRequest},
    },
};

const RANGES_AT_ONCE: usize = 4;
/// Under a rate limit, pages are small enough that it holds over a twentieth of a second.
const PAGES_PER_SECOND: u64 = 20 * RANGES_AT_ONCE as u64;
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(250);
/// Each report of progress costs a write of the map's status.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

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
    let copier = &Copier {
        node,
        view,
        clients: Mutex::default(),
        paid_until: Mutex::new(Instant::now()),
        done: AtomicU64::new(0),
        total: AtomicU64::new(0),
    };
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

impl Copier<'_> {
    /// Fetches each page while the one before it is being stored.
    async fn copy(&self, span: Span, sources: &Holders) -> Result<(), Error> {
        let mut page = self.fetch(span, sources, None, false).await;
        while page.last.is_some() {
            let records: Vec<Record> = page.records.into_iter().map(Record::from).collect();
            let put = persist(self.node, || self.node.store.put(records.clone()));
            let next = async {
                self.pay(page.bytes).await;
                Ok(self.fetch(span, sources, page.last, false).await)
            };
            let (_, next) = tokio::try_join!(put, next)?;
            // A router may still follow this range from when the node last held it. Nobody need
            // wait for it here: it confirms these before the sequence of the next step.
            drop(self.node.filters.insert(&records.iter().map(Written::of).collect::<Vec<_>>()));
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
                // Counting costs a source as much as copying, and matters less.
                sleep((asked.elapsed() * 3).min(REPORT_INTERVAL)).await;
            }
        }
        self.total.store(total, Relaxed);
        pending().await
    }

    async fn keep_reporting(&self) {
        loop {
            sleep(REPORT_INTERVAL).await;
            self.report();
        }
    }

    fn report(&self) {
        let done = self.done.load(Relaxed);
        let progress =
            Progress::new(self.view.sequence(), done, self.total.load(Relaxed).max(done));
        self.node.report.send_modify(|report| report.progress = Some(progress));
    }

    /// Read for each page, so that an edit applies to the copy under way.
    fn rate_limit(&self) -> Option<u64> {
        self.node.followed.map.borrow().as_ref()?.spec.migration.max_bytes_per_second
    }

    async fn pay(&self, bytes: u64) {
        let Some(rate) = self.rate_limit() else { return };
        let cost = Duration::from_secs_f64(bytes.min(u32::MAX.into()) as f64 / rate.max(1) as f64);
        let until = {
            let mut paid_until = self.paid_until.lock();
            *paid_until = Instant::now().max(*paid_until) + cost;
            *paid_until
        };
        // A limit that is raised must not have to wait out what the old one charged.
        while Instant::now() < until && self.rate_limit() == Some(rate) {
            sleep_until(until.min(Instant::now() + RETRY)).await;
        }
        if self.rate_limit() != Some(rate) {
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
        let limit = self.rate_limit().filter(|_| !measure).map(|rate| rate / PAGES_PER_SECOND);
        let max_bytes = limit.unwrap_or(u64::MAX).min(PAGE_BYTES as u64) as u32;
        let request =
            ScanRequest { fence: None, span: Some(span.into()), after, max_bytes, measure };
        let mut has_failed = false;
        loop {
            let mut causes = Vec::new();
            for source in sources {
                match self.ask(source, request.clone()).await {
                    Ok(page) => {
                        if has_failed {
                            self.node.say(None);
                        }
                        return page;
                    }
                    Err(cause) => causes.push(format!("{source}: {cause}")),
                }
            }
            has_failed = true;
            self.node.say(Some(format!("cannot copy from {}", causes.join("; "))));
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
