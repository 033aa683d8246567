//! The router's copies of the nodes' filters, which tell the ranges that may hold a key.
//!
//! `sources` picks a node for each filter, `subscription` streams it from there, `copies` puts it
//! into the index, and `slots` gives it a place there.

mod copies;
mod slots;
mod sources;
mod subscription;

use std::{collections::HashMap, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use futures::future::OptionFuture;
use tokio::{
    sync::Notify,
    time::{sleep, sleep_until},
};
use tokio_util::task::TaskTracker;

use self::{
    slots::{Slot, Slots},
    sources::{FilterSources, filtered_parts},
    subscription::{Source, Streams, now},
};
use super::{
    metrics::Metrics,
    routing::{Pool, RoutingTable},
};
use crate::{
    engine::{
        filter::{Candidates, KeyHash},
        protocol::{View, router::Found},
    },
    offload,
};

/// Let a burst of snapshots share one new table, and one compaction of the index.
const GATHER_TABLE: Duration = Duration::from_millis(20);
const GATHER_COMPACTION: Duration = Duration::from_millis(200);

pub(super) struct FilterCache {
    slots: Arc<Slots>,
    table: ArcSwapOption<SlotTable>,
    metrics: Metrics,
}

/// Which slot of the index stands for which part of one view.
struct SlotTable {
    view: Arc<View>,
    /// Each node that filters come from, with the parts that they are for.
    sources: Vec<(Arc<Source>, Vec<usize>)>,
    /// The parts that have no filter.
    unfiltered: Vec<usize>,
    by_slot: Vec<Option<Entry>>,
}

struct Entry {
    part: usize,
    source: usize,
    /// Keeps the slot from going to another filter while a lookup may use this table.
    _slot: Arc<Slot>,
}

/// The parts that each of some keys may be in.
pub(super) struct Matches {
    table: Option<Arc<SlotTable>>,
    /// By source.
    believed: Vec<bool>,
    /// The parts that no believed filter speaks for.
    unfiltered: Vec<usize>,
    /// By key.
    candidates: Vec<Candidates>,
}

impl FilterCache {
    pub(super) fn new(metrics: Metrics) -> Self {
        Self { slots: Arc::default(), table: ArcSwapOption::empty(), metrics }
    }

    pub(super) fn check(&self, view: &Arc<View>, keys: &[Bytes]) -> Matches {
        let Some(table) = self.table.load_full().filter(|table| Arc::ptr_eq(&table.view, view))
        else {
            let unfiltered = (0..view.parts().len()).collect();
            return Matches {
                table: None,
                believed: Vec::new(),
                unfiltered,
                candidates: Vec::new(),
            };
        };
        // Leases are read before the index. The other way round, a lease could be renewed in between
        // and seem to cover an insert that the lookup has missed.
        let now = now();
        let mut unfiltered = table.unfiltered.clone();
        let believed = (table.sources.iter())
            .map(|(source, parts)| {
                let believed = source.subscription.lock().is_believed(view, now);
                unfiltered.extend(if believed { &[][..] } else { parts });
                believed
            })
            .collect();
        let hashes: Vec<_> = keys.iter().map(|key| KeyHash::of(key)).collect();
        let candidates = self.slots.index.lookup_many(&hashes);
        Matches { table: Some(table), believed, unfiltered, candidates }
    }

    /// Keeps one filter coming for each part that reads use, from a holder that answers.
    pub(super) async fn keep_filled(
        self: Arc<Self>,
        table: Arc<RoutingTable>,
        pool: Arc<Pool>,
        tasks: TaskTracker,
    ) {
        // Each round looks at every filter, of which there may be thousands.
        offload::drive(self.fill(table, pool, tasks)).await;
    }

    async fn fill(self: Arc<Self>, table: Arc<RoutingTable>, pool: Arc<Pool>, tasks: TaskTracker) {
        let streams = Streams { slots: self.slots.clone(), changed: Arc::default(), tasks };
        let (mut sources, mut views) = (FilterSources::default(), table.views());
        let untidy = Notify::new();
        let publish = async {
            loop {
                let view = views.borrow_and_update().clone();
                let retry_at = sources.assign(&view, &self.metrics, |node| {
                    Some(streams.open(node, pool.dedicated_client(node).ok()?, view.fence(node)?))
                });
                self.publish(view, &sources);
                untidy.notify_one();
                tokio::select! {
                    Ok(()) = views.changed() => {}
                    () = streams.changed.notified() => sleep(GATHER_TABLE).await,
                    Some(()) = OptionFuture::from(retry_at.map(sleep_until)) => {}
                }
            }
        };
        let compact = async {
            loop {
                untidy.notified().await;
                sleep(GATHER_COMPACTION).await;
                let slots = self.slots.clone();
                // A merge frees small pieces that no later one can use. The allocator would keep
                // them, and the router would grow towards twice its index.
                offload::run(move || slots.index.compact_with(|| mimalloc::collect(true))).await;
                self.metrics.filter_bytes.set(self.slots.index.memory() as i64);
            }
        };
        tokio::join!(publish, compact);
    }

    fn publish(&self, view: Arc<View>, sources: &FilterSources) {
        let mut table = SlotTable { view, sources: vec![], unfiltered: vec![], by_slot: vec![] };
        let mut places = HashMap::new();
        for (part, wanted) in filtered_parts(&table.view.clone()) {
            let Some((node, source, slot)) = sources.loaded(wanted) else {
                table.unfiltered.push(part);
                continue;
            };
            let place = *places.entry(node).or_insert_with(|| {
                table.sources.push((source.clone(), Vec::new()));
                table.sources.len() - 1
            });
            table.sources[place].1.push(part);
            let number = slot.number;
            table.by_slot.resize_with(table.by_slot.len().max(number + 1), || None);
            table.by_slot[number] = Some(Entry { part, source: place, _slot: slot });
        }
        let lost =
            table.view.parts().iter().enumerate().filter(|(_, part)| part.holders.is_empty());
        table.unfiltered.extend(lost.map(|(index, _)| index));
        self.metrics.filters_loaded.set(table.by_slot.iter().flatten().count() as i64);
        self.metrics.filters_missing.set(table.unfiltered.len() as i64);
        self.table.store(Some(Arc::new(table)));
    }
}

impl Matches {
    /// The indexes of the parts that the key with this index may be in.
    pub(super) fn parts(&self, key: usize) -> impl Iterator<Item = usize> {
        self.matched(key).chain(self.unfiltered())
    }

    /// The parts that any key may be in.
    pub(super) fn unfiltered(&self) -> impl Iterator<Item = usize> {
        self.unfiltered.iter().copied()
    }

    /// Counts the shards asked and, now that the answers are in, the false positives among them.
    pub(super) fn count<'a, Miss: 'a>(
        &self,
        view: &View,
        found: impl Iterator<Item = (usize, &'a Result<Found, Miss>)>,
        metrics: &Metrics,
    ) {
        let (mut asked, mut checks, mut in_vain) = (0, 0, 0);
        for (key, found) in found {
            asked += self.parts(key).count();
            if let Ok(found) = found {
                let is_in = |part: usize| {
                    found.iter().any(|r| view.parts()[part].span.contains(r.position))
                };
                checks += view.parts().len() - self.unfiltered.len();
                in_vain += self.matched(key).filter(|&part| !is_in(part)).count();
            }
        }
        metrics.shards_asked.inc_by(asked as u64);
        metrics.filter_checks.inc_by(checks as u64);
        metrics.false_positives.inc_by(in_vain as u64);
    }

    /// The parts whose filter is believed, and says maybe.
    pub(super) fn matched(&self, key: usize) -> impl Iterator<Item = usize> {
        let by_slot = self.table.as_ref().map_or(&[][..], |table| &table.by_slot);
        (self.candidates.get(key).into_iter())
            .flat_map(|candidates| candidates.below(by_slot.len()))
            .filter_map(|slot| by_slot[slot].as_ref())
            .filter(|entry| self.believed[entry.source])
            .map(|entry| entry.part)
    }
}
