//! Copies the ranges that a node gains from their old holders, a page at a time.
//!
//! A store keeps the higher version, so a copy commutes with double writes and may start over.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::scan;
use crate::{
    engine::{
        Span,
        layout::Holders,
        protocol::{View, node::Origin},
        record::{MAX_VALUE_BYTES, Record},
        spec::Placement,
        status::Progress,
    },
    node::{
        Node,
        peers::Peers,
        scan::page_bytes,
        store::{Error, PAGE_BYTES},
    },
    wire::proto::{Cursor, ScanReply, ScanRequest},
};

const RANGES_AT_ONCE: usize = 4;
/// One page is stored while the next is fetched, and each may end with the largest value.
const BYTES_FOR_A_RANGE: usize = 2 * (PAGE_BYTES + MAX_VALUE_BYTES);
/// Time that fetching or a late timer took counts towards the next pages, up to this much.
const CREDIT: Duration = Duration::from_millis(10);
/// How often a copy that waits looks whether its limit has changed.
const LIMIT_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// Each report of progress costs a write of the map's status, so a long copy makes them rarer.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

struct Copier<'a> {
    node: &'a Node,
    view: &'a View,
    peers: Peers,
    /// When the bytes fetched so far are paid for, at the rate limit.
    paid_until: Mutex<Instant>,
}

/// How far the latest copy has come. It goes on from there under a sequence that only leaves a node
/// out or takes one back, or a flapping node could restart a long copy for ever.
#[derive(Default)]
pub(in crate::node) struct Bookmarks {
    /// The UID and the duty's sequence.
    duty: Option<(String, u64)>,
    /// The last record stored of each range that was begun, or none once it is done.
    ranges: HashMap<Span, Option<Cursor>>,
    tally: Tally,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    bytes: u64,
    positions_done: u128,
    positions: u128,
}

pub(in crate::node) async fn copy(
    node: &Node,
    view: &View,
    ranges: &[(Span, Holders)],
) -> Result<(), Error> {
    let positions = ranges.iter().map(|(span, _)| span.size()).sum();
    // A recovery merges one range from several sources, so it starts over.
    let duty = view.duty_sequence().filter(|_| !view.is_merging(&node.config.name));
    let duty = duty.map(|sequence| (view.uid().to_owned(), sequence));
    if duty.is_none() || node.bookmarks.lock().duty != duty {
        let tally = Tally { positions, ..Tally::default() };
        *node.bookmarks.lock() = Bookmarks { duty, tally, ..Bookmarks::default() };
    }
    let paid_until = Mutex::new(Instant::now());
    let copier = &Copier { node, view, peers: Peers::default(), paid_until };
    let copies = (0..ranges.len()).map(|index| copier.copy(ranges[index].0, &ranges[index].1));
    tokio::select! {
        copied = stream::iter(copies).buffer_unordered(RANGES_AT_ONCE).try_collect::<()>() => copied?,
        () = copier.keep_reporting() => {}
    }
    copier.report();
    Ok(())
}

impl Copier<'_> {
    /// Fetches each page while the one before it is being stored.
    async fn copy(&self, span: Span, sources: &Holders) -> Result<(), Error> {
        let node = self.node;
        let bookmark = node.bookmarks.lock().ranges.get(&span).cloned();
        if bookmark == Some(None) {
            return Ok(());
        }
        let after = bookmark.flatten();
        let rest = |last: &Cursor| Span::new(last.position.clamp(span.start, span.end), span.end);
        let mut left = after.as_ref().map_or(span, rest).size();
        let _reserved = node.budget.copies.reserve(BYTES_FOR_A_RANGE).await;
        let mut page = self.fetch(span, sources, after).await;
        while let Some(last) = page.last {
            let records: Vec<Record> = page.records.into_iter().map(Record::from).collect();
            let put = async {
                node.retry_transient(|| node.put(Origin::Copy, records.clone())).await?;
                let passed = left.saturating_sub(rest(&last).size());
                left -= passed;
                node.bookmarks.lock().note(span, Some(last.clone()), page.bytes, passed);
                node.metrics.copied_bytes.inc_by(page.bytes);
                node.metrics.copied_records.inc_by(records.len() as u64);
                Ok::<_, Error>(())
            };
            let next = async {
                self.pay(page.bytes).await;
                Ok(self.fetch(span, sources, Some(last.clone())).await)
            };
            page = tokio::try_join!(put, next)?.1;
        }
        node.bookmarks.lock().note(span, None, 0, left);
        Ok(())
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
        let tally = self.node.bookmarks.lock().tally;
        let total = tally.expected_bytes(self.view.placement());
        let progress = Progress::new(self.view.sequence(), tally.bytes, total);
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
            sleep_until(until.min(Instant::now() + LIMIT_CHECK_INTERVAL)).await;
        }
        if self.node.rate_limit() != Some(rate) {
            *self.paid_until.lock() = Instant::now();
        }
    }

    /// Any old holder will do, even halfway: each has every acknowledged write.
    async fn fetch(&self, span: Span, sources: &Holders, after: Option<Cursor>) -> ScanReply {
        let (span, max_bytes) = (Some(span.into()), page_bytes(self.node.rate_limit()) as u32);
        let request = ScanRequest { fence: None, span, after, max_bytes, measure: false };
        let scan = |source: &str, channel| scan(self.view, source, channel, request.clone());
        self.peers.ask_any(self.node, sources, "cannot copy from", scan).await.1
    }
}

impl Bookmarks {
    fn note(&mut self, range: Span, last: Option<Cursor>, bytes: u64, positions: u128) {
        if self.duty.is_some() {
            self.ranges.insert(range, last);
        }
        self.tally.bytes = self.tally.bytes.saturating_add(bytes);
        self.tally.positions_done += positions;
    }
}

impl Tally {
    /// Hashes spread evenly, unless many keys share a tag, so the share of positions tells the share
    /// of bytes. Elsewhere nothing is known beyond what has come.
    fn expected_bytes(self, placement: Placement) -> u64 {
        let is_hashed = matches!(placement, Placement::Ring | Placement::HashRange);
        if !is_hashed || self.positions_done == 0 {
            return self.bytes;
        }
        let expected = u128::from(self.bytes).saturating_mul(self.positions) / self.positions_done;
        expected.try_into().unwrap_or(u64::MAX)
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
    fn the_total_is_estimated_only_where_keys_are_hashed() {
        let tally = |positions_done| Tally { bytes: 100, positions_done, positions: 1000 };
        let totals = [0, 250, 1000].map(|done| tally(done).expected_bytes(Placement::Ring));
        assert_eq!(totals, [100, 400, 100]);
        assert_eq!(tally(250).expected_bytes(Placement::TimeRange), 100);
    }

    #[test]
    fn reports_grow_rarer_with_age_but_keep_well_within_the_progress_deadline() {
        let seconds = Duration::from_secs;
        let at_ages = |deadline| [4, 20, 3600].map(|age| silence(seconds(age), deadline).as_secs());
        assert_eq!(at_ages(None), [1, 5, 10]);
        assert_eq!(at_ages(Some(seconds(600))), [1, 5, 10]);
        assert_eq!(at_ages(Some(seconds(8))), [1, 2, 2]);
    }
}
