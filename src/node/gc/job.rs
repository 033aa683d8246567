//! Works through the schedules under one view, and scans the store for what they had no room for.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Kind, holders::Holders, schedule::Schedule};
use crate::{
    engine::{
        Span,
        protocol::{
            View,
            expiry::{Horizon, tombstone_of},
            node::{Collected, Collection, Origin},
        },
        record::Record,
    },
    node::{
        Node,
        scan::{Pace, Scan},
        store::{Error, PAGE_BYTES},
    },
    retry::Backoff,
};

const TICK: Duration = Duration::from_millis(250);
/// A dead record that has to stay is treated as if it died this much later than now.
const POSTPONEMENT_MS: u64 = 5000;
/// The collector is behind once a value has been due for this long.
const PATIENCE_MS: u64 = 500;
/// After a scan it rests this many times as long as the scan took.
const REST: u32 = 10;

struct Job<'a> {
    node: &'a Node,
    view: &'a View,
    holders: Holders<'a>,
    /// The scan under way, and when it began.
    scan: Option<(Scan<'a>, Instant)>,
    rests_until: Instant,
}

/// Collects for as long as `view` lasts.
pub(in crate::node) async fn run(node: &Node, view: &View) -> Result<Infallible, Error> {
    let holders = Holders::new(node, view);
    let mut job = Job { node, view, holders, scan: None, rests_until: Instant::now() };
    let mut backoff = Backoff::new(TICK, TICK);
    loop {
        match job.step().await {
            Ok(true) => tokio::task::yield_now().await,
            Ok(false) => sleep(TICK).await,
            Err(error @ Error::Failed(_)) => {
                tracing::debug!(%error, "cannot collect; trying again");
                node.collector.brake.release();
                backoff.wait().await;
            }
            Err(error) => return Err(error),
        }
    }
}

impl Job<'_> {
    /// Does a bounded piece of work, and returns whether more is waiting.
    async fn step(&mut self) -> Result<bool, Error> {
        let (node, collector) = (self.node, &self.node.collector);
        let is_full = collector.pressure.is_full(node).await;
        let horizon = Horizon::new(node.clock.now(), node.config.tombstone_grace, is_full);
        // Purges come first: they may make the room that a tombstone needs.
        self.collect_batch(Kind::Tombstone, horizon).await?;
        let work = self.collect_batch(Kind::Value, horizon).await?;
        if collector.has_value_due(horizon.expired_before.saturating_sub(PATIENCE_MS)) {
            collector.brake.apply(work);
        } else {
            collector.brake.release();
        }
        // A scan waits for this, or it would overflow the schedules with what is due already.
        if collector.any(horizon, Schedule::has_due) {
            return Ok(true);
        }
        let is_rested = is_full || Instant::now() >= self.rests_until;
        if self.scan.is_none() && is_rested && collector.any(horizon, Schedule::needs_scan) {
            collector.each(Schedule::begin_scan);
            node.metrics.collector_scans.inc();
            self.scan = Some((Scan::new(node, Span::ALL, Pace::Background), Instant::now()));
        }
        self.scan_on().await
    }

    /// Returns how much work it was.
    async fn collect_batch(&mut self, kind: Kind, horizon: Horizon) -> Result<usize, Error> {
        let batch = self.node.collector.take(kind, horizon);
        if batch.keys.is_empty() {
            return Ok(0);
        }
        // A key may have more and larger records than its schedule knows of.
        let slots = self.node.store.get_page(&batch.keys, PAGE_BYTES).await?;
        let count = slots.len();
        self.collect(slots.into_iter().flatten().collect(), horizon).await?;
        Ok(batch.finish(count))
    }

    /// Takes the dead among `records` a stage further, and puts all that stay on the schedules.
    async fn collect(&mut self, records: Vec<Record>, horizon: Horizon) -> Result<(), Error> {
        let Node { config, collector, filters, metrics, .. } = self.node;
        let mut collection = Collection::new(self.view, &config.name, horizon, records);
        for (holder, found) in self.holders.ask(collection.questions()).await {
            collection.handle_answer(holder, found);
        }
        let Collected { purge: purged, bury: expired, keep: mut staying } = collection.finish();

        if !purged.is_empty() {
            self.node.purge(&purged).await?;
            filters.note_purged(&purged);
            metrics.purged_records.inc_by(purged.len() as u64);
            metrics.reclaimed_bytes.inc_by(bytes(&purged));
        }

        let tombstones: Vec<_> = expired.iter().map(tombstone_of).collect();
        if !tombstones.is_empty() {
            self.node.put(Origin::Expiry, tombstones.clone()).await?;
            metrics.reclaimed_bytes.inc_by(bytes(&expired) - bytes(&tombstones));
        }

        staying.extend(tombstones);
        let later = horizon.expired_before + POSTPONEMENT_MS;
        collector.note_at(
            &staying,
            |kind, due| if due < kind.due_before(horizon) { later } else { due },
        );
        Ok(())
    }

    /// Returns whether a scan is under way.
    async fn scan_on(&mut self) -> Result<bool, Error> {
        let Some((scan, began)) = &mut self.scan else { return Ok(false) };
        if let Some(mut page) = scan.next().await? {
            page.retain(|record| Collection::concerns(self.view, &self.node.config.name, record));
            self.node.collector.note(&page);
            return Ok(true);
        }
        self.rests_until = Instant::now() + began.elapsed() * REST;
        self.scan = None;
        self.node.collector.each(Schedule::end_scan);
        self.node.meter().handle_counted();
        Ok(false)
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        self.node.collector.brake.release();
    }
}

fn bytes(records: &[Record]) -> u64 {
    records.iter().map(Record::size).sum::<usize>() as u64
}
