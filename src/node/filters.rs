//! The node's filters, and the one lock that orders their changes with what subscribers are sent.
//!
//! A record goes into the store first and into the filters after. So a filter always has every key
//! that the store has acknowledged at its positions, whatever step the map is at.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::{
    metrics::Metrics,
    subscribers::{Debts, Subscribers},
};
use crate::engine::{
    Span, SpanSet,
    filter::{Filter, KeyHash},
    record::Record,
    spec::{FilterSpec, Placement},
};

/// The smallest capacity, unless the spec expects more.
const FIRST_CAPACITY: u64 = 1024;

pub(super) struct Filters {
    inner: Mutex<Inner>,
    metrics: Metrics,
}

pub(super) struct Inner {
    filters: HashMap<SpanSet, Built>,
    draft: Option<Drafted>,
    pub(super) subscribers: Subscribers,
}

/// The positions of the filter being built, and what has happened there since the scan began.
struct Drafted {
    positions: SpanSet,
    written: Vec<Written>,
    purged: u64,
}

/// What filters need to know of a record.
#[derive(Clone, Copy)]
pub(super) struct Written {
    pub(super) position: i64,
    pub(super) hash: KeyHash,
}

impl Written {
    pub(super) fn of(record: &Record) -> Self {
        Self { position: record.position, hash: KeyHash::of(&record.key) }
    }
}

/// A filter, and what tells when to build it again.
pub(super) struct Built {
    filter: Filter,
    settings: FilterSpec,
    /// How many of its keys have left the store.
    purged: u64,
    at: Instant,
}

impl Built {
    /// Capacities come from one doubling series, because a router indexes equal sizes together.
    pub(super) fn new(hashes: &[KeyHash], settings: FilterSpec) -> Self {
        let first = settings.expected_keys.unwrap_or(FIRST_CAPACITY).max(1);
        let capacity = first * (hashes.len() as u64).div_ceil(first).next_power_of_two();
        let mut filter = Filter::new(capacity, settings.false_positive_rate);
        for &hash in hashes {
            filter.insert(hash);
        }
        Self { filter, settings, purged: 0, at: Instant::now() }
    }

    fn is_worn(&self, settings: &FilterSpec, grace: Duration) -> bool {
        let many_are_gone = self.purged > 0 && self.purged * 4 >= self.filter.keys();
        self.filter.is_full()
            || self.settings != *settings
            || many_are_gone && self.at.elapsed() > grace
    }
}

impl Filters {
    pub(super) fn new(metrics: Metrics) -> Self {
        let subscribers = Subscribers::new(metrics.lapsed_leases.clone());
        Self {
            inner: Mutex::new(Inner { filters: HashMap::new(), draft: None, subscribers }),
            metrics,
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock()
    }

    /// Adds records that the store has, or may have, just taken.
    pub(super) fn insert(&self, records: &[Written]) -> Debts {
        let Inner { filters, draft, subscribers } = &mut *self.lock();
        for (positions, built) in filters {
            let covered = records.iter().filter(|record| positions.contains(record.position));
            covered.for_each(|record| _ = built.filter.insert(record.hash));
        }
        if let Some(Drafted { positions, written, .. }) = draft {
            written.extend(records.iter().filter(|record| positions.contains(record.position)));
        }
        subscribers.insert(records)
    }

    /// Counts records that have left the store. A filter cannot forget them until it is rebuilt.
    pub(super) fn note_purged(&self, records: &[Record]) {
        let Inner { filters, draft, .. } = &mut *self.lock();
        let counts = filters.iter_mut().map(|(positions, built)| (positions, &mut built.purged));
        let drafted = draft.as_mut().map(|draft| (&draft.positions, &mut draft.purged));
        for (positions, purged) in counts.chain(drafted) {
            *purged +=
                records.iter().filter(|gone| positions.contains(gone.position)).count() as u64;
        }
    }

    pub(super) fn matches(&self, hash: KeyHash) -> bool {
        self.lock().filters.values().any(|built| built.filter.contains(hash))
    }

    pub(super) fn announce(&self, sequence: u64) -> Debts {
        self.lock().subscribers.announce(sequence)
    }

    /// An earlier process may have granted leases that still run.
    pub(super) fn assume_earlier_leases(&self) {
        self.lock().subscribers.assume_earlier_leases();
    }

    /// Returns once no lease that was granted so far is still running.
    pub(super) async fn outlast_leases(&self, placement: Placement) {
        let debts = self.announce(u64::MAX);
        debts.settle(placement).await;
    }

    /// Forgets every filter and ends every subscription.
    pub(super) fn close(&self) {
        self.keep_only(&[]);
        self.lock().subscribers.close_all();
    }

    pub(super) fn missing<'a>(&self, wanted: &'a [SpanSet]) -> Vec<&'a SpanSet> {
        let inner = self.lock();
        wanted.iter().filter(|&positions| !inner.filters.contains_key(positions)).collect()
    }

    pub(super) fn keep_only(&self, wanted: &[SpanSet]) {
        let wanted: HashSet<_> = wanted.iter().collect();
        let mut inner = self.lock();
        inner.filters.retain(|positions, _| wanted.contains(positions));
        let bytes: usize = inner.filters.values().map(|built| built.filter.memory()).sum();
        self.metrics.filter_bytes.set(bytes as i64);
    }

    /// The filters to build again. Purges have one rebuilt no more often than the `grace`.
    pub(super) fn worn(&self, settings: &FilterSpec, grace: Duration) -> Vec<SpanSet> {
        let inner = self.lock();
        let worn = inner.filters.iter().filter(|(_, built)| built.is_worn(settings, grace));
        worn.map(|(positions, _)| positions.clone()).collect()
    }

    /// Starts to note the writes at `positions`. Filters are built one at a time.
    pub(super) fn draft(&self, positions: &SpanSet) -> Draft<'_> {
        self.lock().draft =
            Some(Drafted { positions: positions.clone(), written: Vec::new(), purged: 0 });
        Draft(self)
    }
}

impl Inner {
    /// The tightest filter that covers `span`, in the filter format.
    pub(super) fn snapshot(&self, span: Span) -> Option<Bytes> {
        let wanted = SpanSet::from(span);
        let covering = || {
            let all = self.filters.iter().filter(|(positions, _)| positions.covers(&wanted));
            all.min_by_key(|(positions, _)| positions.size()).map(|(_, built)| built)
        };
        Some(self.filters.get(&wanted).or_else(covering)?.filter.to_bytes().into())
    }
}

/// A filter that is being built. Dropping it gives the build up.
pub(super) struct Draft<'a>(&'a Filters);

impl Draft<'_> {
    pub(super) fn publish(self, mut built: Built) {
        let (mut inner, metrics) = (self.0.lock(), &self.0.metrics);
        let Some(Drafted { positions, written, purged }) = inner.draft.take() else { return };
        written.iter().for_each(|record| _ = built.filter.insert(record.hash));
        built.purged = purged;
        inner.subscribers.send_again(&positions);
        metrics.filter_builds.inc();
        metrics.filter_bytes.inc_by(built.filter.memory() as i64);
        if let Some(replaced) = inner.filters.insert(positions, built) {
            metrics.filter_bytes.dec_by(replaced.filter.memory() as i64);
        }
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.0.lock().draft = None;
    }
}
