//! The part of measuring that every request passes through. It does as little as it can.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;

use super::{
    Cell,
    contents::Contents,
    tally::{Kind, Tally},
};
use crate::engine::{SpanSet, record::Record, spec::Placement, status::Status};

/// Between two readings.
pub(super) const INTERVAL: Duration = Duration::from_secs(5);

/// Samples what a node stores and serves.
pub struct Meter {
    contents: Contents,
    tally: Tally,
    /// Absent while the node does not serve.
    terms: Option<Arc<Terms>>,
    is_counting: bool,
    /// Whether earlier readings were of another layout or store.
    starts_over: bool,
    /// Whether the next reading should not wait, if there is no traffic to measure.
    has_news: bool,
}

/// What a meter needs of a status.
pub(super) struct Terms {
    pub placement: Placement,
    pub digest: String,
    pub is_migrating: bool,
    pub nodes: usize,
    /// The positions after which a shard starts or ends, in order.
    pub bounds: Vec<i64>,
}

/// What a [`Meter`] has, for a [`Summarizer`](super::Summarizer).
pub struct Reading {
    pub(super) at: Instant,
    pub(super) terms: Arc<Terms>,
    pub(super) contents: Vec<Cell>,
    pub(super) tally: Tally,
    pub(super) is_counting: bool,
    pub(super) starts_over: bool,
}

impl Meter {
    /// For a store of which nothing is known yet.
    pub fn new(now: Instant) -> Self {
        Self {
            contents: Contents::default(),
            tally: Tally::new(now),
            terms: None,
            is_counting: true,
            starts_over: true,
            has_news: false,
        }
    }

    /// The node serves under this status from now on.
    pub fn handle_status(&mut self, placement: Placement, status: &Status, now: Instant) {
        let (digest, is_migrating) = (status.digest.clone(), status.migration.is_some());
        let has_moved =
            |was: &Arc<Terms>| !is_migrating && (was.is_migrating || was.digest != digest);
        if self.terms.as_ref().is_none_or(has_moved) {
            self.tally.take(now);
            (self.starts_over, self.has_news) = (true, true);
        }
        let (old, new) = status.arrangements();
        let shards = old.shards.iter().chain(&new.shards);
        let bounds = shards.flat_map(|shard| [shard.start.saturating_sub(1), shard.end]);
        let (bounds, nodes) = (bounds.sorted_unstable().dedup().collect(), status.nodes.len());
        self.terms = Some(Arc::new(Terms { placement, digest, is_migrating, nodes, bounds }));
    }

    /// The store has these records.
    pub fn handle_stored<'a>(&mut self, records: impl IntoIterator<Item = &'a Record>) {
        records.into_iter().for_each(|record| self.contents.insert(record));
    }

    /// The store no longer has these.
    pub fn handle_purged(&mut self, records: &[Record]) {
        records.iter().for_each(|record| self.contents.remove(record));
    }

    /// The store has nothing at these positions.
    pub fn handle_cleared(&mut self, positions: &SpanSet) {
        self.contents.clear(positions);
    }

    /// It has been shown every record.
    pub fn handle_counted(&mut self) {
        self.has_news |= std::mem::take(&mut self.is_counting);
    }

    /// A client has looked `key` up, and it may have been found at a position.
    pub fn handle_read(&mut self, key: &[u8], found_at: Option<i64>) {
        let told = || self.terms.as_ref()?.placement.position_of(key).ok()?;
        self.tally.add(Kind::Read, key, || found_at.or_else(told));
    }

    /// Clients have written these records.
    pub fn handle_writes(&mut self, records: &[Record]) {
        for record in records {
            self.tally.add(Kind::Write, &record.key, || Some(record.position));
        }
    }

    /// Whether the node serves.
    pub fn is_running(&self) -> bool {
        self.terms.is_some()
    }

    /// A reading, if one is due.
    pub fn poll_reading(&mut self, now: Instant) -> Option<Reading> {
        let is_prompt = self.has_news && !self.is_counting && self.tally.counts == [0; 2];
        let terms =
            self.terms.clone().filter(|_| is_prompt || now >= self.tally.began + INTERVAL)?;
        self.has_news = false;
        self.contents.relax();
        Some(Reading {
            at: now,
            terms,
            contents: self.contents.cells().collect(),
            tally: self.tally.take(now),
            is_counting: self.is_counting,
            starts_over: std::mem::take(&mut self.starts_over),
        })
    }
}

impl Terms {
    /// The last position of the shard that `position` is in.
    pub fn end_of(&self, position: i64) -> Option<i64> {
        self.bounds.get(self.bounds.partition_point(|&bound| bound < position)).copied()
    }
}
