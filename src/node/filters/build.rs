//! Builds filters from the store, and builds them again when they are outgrown or stale.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Filters;
use crate::{
    engine::{
        SpanSet,
        filter::{Filter, KeyHash},
        protocol::node::KeyFilter,
        record::Record,
        spec::FilterSpec,
    },
    node::{
        Node,
        scan::{Pace, Scan},
        store::Error,
    },
};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A filter, and what tells when to build it again.
pub(in crate::node) struct Built {
    filter: Filter,
    settings: FilterSpec,
    at: Instant,
}

/// How many keys have left the store since the scan for each filter began. A filter cannot forget
/// them until it is rebuilt.
#[derive(Default)]
pub(super) struct Purged(Mutex<HashMap<SpanSet, u64>>);

impl KeyFilter for Built {
    fn insert(&mut self, key: KeyHash) {
        self.filter.insert(key);
    }

    fn to_bytes(&self) -> Bytes {
        self.filter.to_bytes().into()
    }
}

impl Built {
    /// Capacities come from one doubling series, because a router indexes equal sizes together.
    fn new(keys: &[KeyHash], settings: FilterSpec) -> Self {
        let first = settings.first_capacity();
        let capacity = first * (keys.len() as u64).div_ceil(first).next_power_of_two();
        let mut filter = Filter::new(capacity, settings.false_positive_rate);
        for &key in keys {
            filter.insert(key);
        }
        Self { filter, settings, at: Instant::now() }
    }

    pub(super) fn contains(&self, key: KeyHash) -> bool {
        self.filter.contains(key)
    }

    /// Purges have a filter rebuilt no more often than the `grace`.
    fn needs_rebuild(&self, settings: &FilterSpec, purged: u64, grace: Duration) -> bool {
        let many_are_gone = purged > 0 && purged * 4 >= self.filter.keys();
        self.filter.is_full()
            || self.settings != *settings
            || many_are_gone && self.at.elapsed() > grace
    }
}

impl Filters {
    pub(in crate::node) fn note_purged(&self, records: &[Record]) {
        for (positions, purged) in self.purged.0.lock().iter_mut() {
            *purged += records.iter().filter(|it| positions.contains(it.position)).count() as u64;
        }
    }

    pub(in crate::node) fn keep_only(&self, wanted: &[SpanSet]) {
        self.update(|publisher, _| {
            publisher.keep_only(wanted);
            let kept = publisher.filters();
            self.purged.0.lock().retain(|positions, _| kept.contains_key(positions));
            let bytes: usize = kept.values().map(|built| built.filter.memory()).sum();
            self.metrics.filter_bytes.set(bytes as i64);
        });
    }

    fn stale(&self, settings: &FilterSpec, grace: Duration) -> Vec<SpanSet> {
        self.update(|publisher, _| {
            let purged = self.purged.0.lock();
            let stale = publisher.filters().iter().filter(|(positions, built)| {
                built.needs_rebuild(settings, purged.get(*positions).map_or(0, |n| *n), grace)
            });
            stale.map(|(positions, _)| positions.clone()).collect()
        })
    }
}

pub(in crate::node) async fn missing(
    node: &Node,
    wanted: &[SpanSet],
    pace: Pace,
) -> Result<(), Error> {
    let missing: Vec<_> = node.filters.update(|publisher, _| {
        wanted.iter().filter(|&positions| !publisher.filters().contains_key(positions)).collect()
    });
    for positions in missing {
        build(node, positions, pace).await?;
    }
    Ok(())
}

/// Keeps each filter at its false-positive rate.
pub(in crate::node) async fn keep_fresh(node: &Node) -> Result<Infallible, Error> {
    loop {
        sleep(CHECK_INTERVAL).await;
        for positions in node.filters.stale(&settings(node), node.config.tombstone_grace) {
            build(node, &positions, Pace::Full).await?;
        }
    }
}

async fn build(node: &Node, positions: &SpanSet, pace: Pace) -> Result<(), Error> {
    let draft = Draft::begin(&node.filters, positions);
    let mut keys = Vec::new();
    for &span in positions.spans() {
        let mut scan = Scan::new(node, span, pace);
        while let Some(page) = scan.next().await? {
            keys.extend(page.iter().map(|record| KeyHash::of(&record.key)));
            // This spares the collector a scan of its own when the node starts.
            node.collector.note(&page);
        }
    }
    let settings = settings(node);
    let built = tokio::task::spawn_blocking(move || Built::new(&keys, settings));
    draft.finish(built.await.map_err(Error::failed)?);
    Ok(())
}

fn settings(node: &Node) -> FilterSpec {
    node.followed.map.borrow().as_ref().map(|map| map.spec.filter.clone()).unwrap_or_default()
}

/// A build under way. Dropping it gives the build up.
struct Draft<'a> {
    filters: &'a Filters,
    positions: &'a SpanSet,
    /// How many purged keys the filter that it replaces had when the scan began.
    purged_before: u64,
}

impl<'a> Draft<'a> {
    fn begin(filters: &'a Filters, positions: &'a SpanSet) -> Self {
        filters.update(|publisher, _| publisher.begin_build(positions.clone()));
        let purged_before = *filters.purged.0.lock().entry(positions.clone()).or_default();
        Self { filters, positions, purged_before }
    }

    fn finish(self, built: Built) {
        let Filters { purged, metrics, .. } = self.filters;
        purged.0.lock().entry(self.positions.clone()).and_modify(|n| *n -= self.purged_before);
        self.filters.update(|publisher, _| {
            let replaced =
                publisher.filters().get(self.positions).map_or(0, |it| it.filter.memory());
            metrics.filter_bytes.inc_by(built.filter.memory() as i64 - replaced as i64);
            publisher.finish_build(built);
        });
        metrics.filter_builds.inc();
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.filters.update(|publisher, _| publisher.cancel_build());
    }
}
