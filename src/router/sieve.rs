//! Which ranges may hold a key: the filter index, and which of its filters may be believed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tokio_util::task::TaskTracker;

use super::{
    Error,
    atlas::Atlas,
    feed::{Feed, Supply},
    metrics::Metrics,
    search::Found,
    slots::{Slot, Slots},
    suppliers::{RETRY, Suppliers, filtered_parts},
};
use crate::engine::{
    filter::{Candidates, KeyHash},
    protocol::View,
};

/// Lets a burst of snapshots share one new table, or one transposition.
const GATHER_TABLE: Duration = Duration::from_millis(5);
const GATHER_COMPACTION: Duration = Duration::from_millis(200);

pub(super) struct Sieve {
    slots: Arc<Slots>,
    table: ArcSwapOption<Table>,
    metrics: Metrics,
}

/// Which slot of the index stands for which part of one view.
struct Table {
    view: Arc<View>,
    /// Each node that supplies filters, with the parts that they are for.
    suppliers: Vec<(Arc<Supply>, Vec<usize>)>,
    /// The parts that have no filter.
    unfiltered: Vec<usize>,
    by_slot: Vec<Option<Entry>>,
}

struct Entry {
    part: usize,
    supplier: usize,
    /// Keeps the slot from going to another filter while a lookup may use this table.
    _slot: Arc<Slot>,
}

/// The parts that each of some keys may be in.
pub(super) struct Sifted {
    table: Option<Arc<Table>>,
    /// By supplier.
    believed: Vec<bool>,
    /// The parts that no believed filter speaks for.
    unknown: Vec<usize>,
    /// By key.
    candidates: Vec<Candidates>,
}

impl Sieve {
    pub(super) fn new(metrics: Metrics) -> Self {
        Self { slots: Arc::default(), table: ArcSwapOption::empty(), metrics }
    }

    pub(super) fn sift(&self, view: &Arc<View>, keys: &[Bytes]) -> Sifted {
        let Some(table) = self.table.load_full().filter(|table| Arc::ptr_eq(&table.view, view))
        else {
            let unknown = (0..view.parts().len()).collect();
            return Sifted { table: None, believed: Vec::new(), unknown, candidates: Vec::new() };
        };
        // Leases first: a lease that is live now vouches for all that the index has after this.
        let now = Instant::now();
        let mut unknown = table.unfiltered.clone();
        let believed = (table.suppliers.iter())
            .map(|(supply, parts)| {
                let believed = supply.trust().holds(now, view.sequence());
                unknown.extend(if believed { &[][..] } else { parts });
                believed
            })
            .collect();
        let hashes: Vec<_> = keys.iter().map(|key| KeyHash::of(key)).collect();
        let candidates = self.slots.index.lookup_many(&hashes);
        Sifted { table: Some(table), believed, unknown, candidates }
    }

    /// Keeps one filter coming for each part that reads use, from a holder that answers.
    pub(super) async fn supply(self: Arc<Self>, atlas: Arc<Atlas>, tasks: TaskTracker) {
        let (changed, untidy) = (Arc::new(Notify::new()), Notify::new());
        let mut suppliers = Suppliers::default();
        let mut views = atlas.views();
        let publish = async {
            loop {
                let view = views.borrow_and_update().clone();
                suppliers.assign(&view, &self.metrics, |node| {
                    Feed::start(&atlas, &view, node, &self.slots, &changed, &tasks)
                });
                self.publish(view, &suppliers);
                untidy.notify_one();
                tokio::select! {
                    Ok(()) = views.changed() => {}
                    () = changed.notified() => sleep(GATHER_TABLE).await,
                    () = sleep(RETRY), if suppliers.is_short => {}
                }
            }
        };
        let compact = async {
            loop {
                untidy.notified().await;
                sleep(GATHER_COMPACTION).await;
                let slots = self.slots.clone();
                let _ = tokio::task::spawn_blocking(move || slots.index.compact()).await;
                self.metrics.filter_bytes.set(self.slots.index.memory() as i64);
            }
        };
        tokio::join!(publish, compact);
    }

    fn publish(&self, view: Arc<View>, suppliers: &Suppliers) {
        let mut table = Table { view, suppliers: vec![], unfiltered: vec![], by_slot: vec![] };
        let mut places = HashMap::new();
        for (part, wanted) in filtered_parts(&table.view.clone()) {
            let Some((node, supply, slot)) = suppliers.loaded(wanted) else {
                table.unfiltered.push(part);
                continue;
            };
            let supplier = *places.entry(node).or_insert_with(|| {
                table.suppliers.push((supply.clone(), Vec::new()));
                table.suppliers.len() - 1
            });
            table.suppliers[supplier].1.push(part);
            let number = slot.number;
            table.by_slot.resize_with(table.by_slot.len().max(number + 1), || None);
            table.by_slot[number] = Some(Entry { part, supplier, _slot: slot });
        }
        let lost =
            table.view.parts().iter().enumerate().filter(|(_, part)| part.holders.is_empty());
        table.unfiltered.extend(lost.map(|(index, _)| index));
        self.metrics.filters_loaded.set(table.by_slot.iter().flatten().count() as i64);
        self.metrics.filters_missing.set(table.unfiltered.len() as i64);
        self.table.store(Some(Arc::new(table)));
    }
}

impl Sifted {
    /// The indexes of the parts that the key with this index may be in.
    pub(super) fn parts(&self, key: usize) -> impl Iterator<Item = usize> {
        self.matched(key).chain(self.unknown())
    }

    /// The parts that any key may be in.
    pub(super) fn unknown(&self) -> impl Iterator<Item = usize> {
        self.unknown.iter().copied()
    }

    /// Counts the shards asked and, now that the answers are in, the false positives among them.
    pub(super) fn measure<'a>(
        &self,
        view: &View,
        found: impl Iterator<Item = (usize, &'a Result<Found, Error>)>,
        metrics: &Metrics,
    ) {
        let (mut asked, mut checks, mut in_vain) = (0, 0, 0);
        for (key, found) in found {
            asked += self.parts(key).count();
            if let Ok(found) = found {
                let is_in = |part: usize| {
                    found.iter().any(|r| view.parts()[part].span.contains(r.position))
                };
                checks += view.parts().len() - self.unknown.len();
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
            .filter(|entry| self.believed[entry.supplier])
            .map(|entry| entry.part)
    }
}
