//! Makes a filter of the right size from keys whose number is known only in the end.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::engine::{
    filter::{Filter, KeyHash},
    protocol::node::KeyFilter,
    spec::FilterSpec,
};

/// 8 MiB. Beyond this many keys the size is a guess, and a wrong one costs a second scan.
const MAX_WAITING: usize = 1 << 20;

pub(super) struct Builder {
    settings: FilterSpec,
    /// The guess.
    expected: u64,
    scanned: u64,
    waiting: Vec<KeyHash>,
    built: Option<Built>,
}

/// A filter, and what tells when to build it again.
pub(in crate::node) struct Built {
    filter: Filter,
    capacity: u64,
    settings: FilterSpec,
    at: Instant,
}

impl Builder {
    pub(super) fn new(settings: FilterSpec, expected: u64) -> Self {
        Self { settings, expected, scanned: 0, waiting: Vec::new(), built: None }
    }

    pub(super) fn add_scanned(&mut self, keys: impl ExactSizeIterator<Item = KeyHash>) {
        self.scanned += keys.len() as u64;
        self.add(keys);
    }

    /// Adds keys that do not count towards the size, since the scan may find them too.
    pub(super) fn add(&mut self, keys: impl IntoIterator<Item = KeyHash>) {
        for key in keys {
            if self.waiting.len() == MAX_WAITING {
                self.built = Some(self.flush(self.expected.max(self.scanned)));
            }
            self.waiting.push(key);
        }
    }

    /// The filter, and how many keys the scan has found.
    pub(super) fn finish(mut self) -> (Built, u64) {
        (Built { at: Instant::now(), ..self.flush(self.scanned) }, self.scanned)
    }

    fn flush(&mut self, keys: u64) -> Built {
        let mut built = self.built.take().unwrap_or_else(|| Built::new(keys, &self.settings));
        self.waiting.drain(..).for_each(|key| built.insert(key));
        built
    }
}

impl KeyFilter for Built {
    fn insert(&mut self, key: KeyHash) {
        self.filter.insert(key);
    }

    /// The stream adds the checksum.
    fn read(&self, offset: usize, limit: usize) -> (Bytes, bool) {
        let (piece, is_last) = self.filter.piece(offset, limit);
        (piece.into(), is_last)
    }
}

impl Built {
    /// Capacities come from one doubling series, because a router indexes equal sizes together.
    fn new(keys: u64, settings: &FilterSpec) -> Self {
        let first = settings.first_capacity();
        let capacity = first * keys.div_ceil(first).next_power_of_two();
        let filter = Filter::new(capacity, settings.false_positive_rate);
        Self { filter, capacity, settings: settings.clone(), at: Instant::now() }
    }

    pub(super) fn contains(&self, key: KeyHash) -> bool {
        self.filter.contains(key)
    }

    pub(super) fn keys(&self) -> u64 {
        self.filter.keys()
    }

    pub(super) fn memory(&self) -> usize {
        self.filter.memory()
    }

    pub(super) fn has_room_for(&self, keys: u64) -> bool {
        keys <= self.capacity
    }

    /// Purges have a filter rebuilt no more often than the `grace`.
    pub(super) fn needs_rebuild(
        &self,
        settings: &FilterSpec,
        purged: u64,
        grace: Duration,
    ) -> bool {
        let many_are_gone = purged > 0 && purged * 4 >= self.filter.keys();
        self.filter.is_full()
            || self.settings != *settings
            || many_are_gone && self.at.elapsed() > grace
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> KeyHash {
        KeyHash((number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// The capacity of the filter, and whether that is enough.
    fn build(keys: usize, expected: u64) -> (u64, bool) {
        let mut builder = Builder::new(FilterSpec::default(), expected);
        for first in (0..keys).step_by(1000) {
            builder.add_scanned((first..keys.min(first + 1000)).map(key));
            assert!(builder.waiting.capacity() <= MAX_WAITING);
        }
        let (built, scanned) = builder.finish();
        assert!((0..keys).step_by(997).all(|number| built.contains(key(number))));
        (built.capacity, built.has_room_for(scanned))
    }

    #[test]
    fn few_keys_get_their_size_whatever_the_guess_and_many_get_the_guess() {
        assert_eq!(build(3000, 1 << 30), (4096, true));
        assert_eq!(build(2_100_000, 0), (1 << 21, false));
        assert_eq!(build(2_100_000, 2_100_000), (1 << 22, true));
    }
}
