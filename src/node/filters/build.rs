//! Builds filters from the store, and builds them again when they are outgrown or stale.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    Filters,
    builder::{Builder, Built},
};
use crate::{
    engine::{SpanSet, filter::KeyHash, record::Record, spec::FilterSpec},
    node::{
        Node,
        scan::{Pace, Scan},
        store::Error,
    },
};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How many keys have left the store since the scan for each filter began. A filter cannot forget
/// them until it is rebuilt.
#[derive(Default)]
pub(super) struct Purged(Mutex<HashMap<SpanSet, u64>>);

impl Filters {
    pub(in crate::node) fn note_purged(&self, records: &[Record]) {
        let sorted = records.iter().map(|record| record.position).sorted().collect_vec();
        for (positions, purged) in self.purged.0.lock().iter_mut() {
            for span in positions.spans() {
                let from = &sorted[sorted.partition_point(|&position| position < span.start)..];
                *purged += from.partition_point(|&position| position <= span.end) as u64;
            }
        }
    }

    pub(in crate::node) fn keep_only(&self, wanted: &[SpanSet]) {
        // Freeing a large filter takes long, so that is done outside the lock.
        let _dropped = self.update(|publisher, _| {
            let dropped = publisher.keep_only(wanted);
            let kept = publisher.filters();
            self.purged.0.lock().retain(|positions, _| kept.contains_key(positions));
            let bytes: usize = kept.values().map(Built::memory).sum();
            self.metrics.filter_bytes.set(bytes as i64);
            dropped
        });
    }

    /// About how many keys the store has at `positions`, if a filter tells.
    fn keys_at(&self, positions: &SpanSet) -> u64 {
        let keys = self.update(|publisher, _| publisher.filters().get(positions).map(Built::keys));
        let purged = self.purged.0.lock().get(positions).copied();
        keys.unwrap_or(0).saturating_sub(purged.unwrap_or(0))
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
    let mut counted = None;
    loop {
        let draft = Draft::begin(&node.filters, positions);
        let expected = counted.unwrap_or_else(|| node.filters.keys_at(positions));
        let mut builder = Builder::new(settings(node), expected);
        for &span in positions.spans() {
            let mut scan = Scan::new(node, span, pace);
            while let Some(page) = scan.next_keys().await? {
                builder.add_scanned(page.iter().map(|(_, key)| KeyHash::of(key)));
                builder.add(node.filters.update(|publisher, _| publisher.take_stored_since()));
            }
        }
        match builder.finish() {
            // Only once, or a range that keeps growing might never get a filter.
            (built, scanned) if counted.is_none() && !built.has_room_for(scanned) => {
                counted = Some(scanned);
            }
            (built, _) => {
                if draft.finish(built) {
                    return Ok(());
                }
            }
        }
    }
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

    /// False if the publisher has given the build up.
    fn finish(self, built: Built) -> bool {
        let Filters { purged, metrics, .. } = self.filters;
        let bytes = built.memory();
        let finished =
            self.filters.update(|it, _| it.is_building().then(|| it.finish_build(built)));
        let Some(replaced) = finished else { return false };
        purged.0.lock().entry(self.positions.clone()).and_modify(|n| *n -= self.purged_before);
        metrics.filter_bytes.inc_by(bytes as i64 - replaced.map_or(0, |it| it.memory()) as i64);
        metrics.filter_builds.inc();
        true
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.filters.update(|publisher, _| publisher.cancel_build());
    }
}
