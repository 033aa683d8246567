//! How two replicas find the records in which they differ, while sending few of the others.
//!
//! They go through a range a *window* at a time. Its records fall into buckets by key, each with a
//! digest. Only for the buckets whose digests differ are fingerprints sent, and then records.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use crate::engine::record::Record;

/// With one record in a hundred changed, this sends the fewest digests and fingerprints together.
const BUCKET_RECORDS: usize = 10;
/// A fingerprint's highest byte picks its bucket.
pub const MAX_BUCKETS: usize = 256;

/// Stands for all of a record. The seed must be random, so that no two collide every time.
pub fn fingerprint(record: &Record, seed: u64) -> u64 {
    let Record { position, key, version, value, expires_at } = record;
    let sizes = [key.len(), value.as_ref().map_or(usize::MAX, Bytes::len)].map(|size| size as u64);
    let numbers = [position.cast_unsigned(), version.time, version.writer, expires_at.unwrap_or(0)];
    let mut hasher = Xxh3::with_seed(seed);
    sizes.iter().chain(&numbers).for_each(|number| hasher.update(&number.to_le_bytes()));
    hasher.update(key);
    hasher.update(value.as_deref().unwrap_or_default());
    xxh3_64_with_seed(key, seed) << 56 | hasher.digest() >> 8
}

/// The bucket of a fingerprint, out of `buckets`.
pub fn bucket(fingerprint: u64, buckets: usize) -> usize {
    (fingerprint >> 56) as usize * buckets / MAX_BUCKETS
}

/// How many buckets a window with this many records has.
pub fn buckets_for(records: usize) -> usize {
    (records / BUCKET_RECORDS).clamp(1, MAX_BUCKETS)
}

/// The digest of each bucket.
pub fn digests(fingerprints: &[u64], buckets: usize) -> Vec<u64> {
    let mut digests = vec![0u64; buckets];
    for &fingerprint in fingerprints {
        if let Some(digest) = digests.get_mut(bucket(fingerprint, buckets)) {
            *digest = digest.wrapping_add(fingerprint);
        }
    }
    digests
}

/// The records of one window that only one of two replicas has. The second was read first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Difference {
    /// The first replica's.
    pub first: Vec<Record>,
    /// The second one's.
    pub second: Vec<Record>,
}

impl Difference {
    /// What a returning node must purge before it stores [`first`](Self::first), its primary's.
    ///
    /// A merge by version would keep writes that were never acknowledged, and keys whose tombstones
    /// are gone. One of these may have kept a new write out, so compare the window again after.
    pub fn stale(&self) -> Vec<Record> {
        let stale = self.pairs().filter_map(|pair| match pair {
            (Some(first), Some(second)) if first.version > second.version => None,
            (_, second) => second.cloned(),
        });
        stale.collect()
    }

    /// The second replica's records of keys that the first has deleted, or never had.
    pub fn gone(&self) -> Vec<Record> {
        let gone = self.pairs().filter(|(first, _)| first.is_none_or(|it| it.value.is_none()));
        gone.filter_map(|(_, second)| second.cloned()).collect()
    }

    /// For each key that reads at `now_ms` could find different on two holders in sync, the record
    /// that both should have. Dead records alone make no difference: each holder purges its own.
    pub fn mends(&self, now_ms: u64) -> Vec<Record> {
        let is_live = |record: Option<&Record>| record.is_some_and(|it| it.is_live(now_ms));
        let visible = self.pairs().filter(|&(first, second)| is_live(first) || is_live(second));
        let winners = visible.filter_map(|pair| match pair {
            // One is damaged. A store takes only a higher version.
            (Some(first), Some(second)) if first.version == second.version => {
                Some(Record { version: first.version.successor(), ..first.clone() })
            }
            (first, second) => first.into_iter().chain(second).max_by_key(|it| it.version).cloned(),
        });
        winners.collect()
    }

    /// Keeps only the records that `earlier` has too. A write that was on its way then has arrived
    /// since, and those that are on their way now were not there.
    pub fn retain_lasting(&mut self, earlier: &Self) {
        let was: HashSet<_> = earlier.pairs().collect();
        let lasting = self.pairs().filter(|pair| was.contains(pair));
        let (first, second): (Vec<_>, Vec<_>) =
            lasting.map(|(a, b)| (a.cloned(), b.cloned())).unzip();
        (self.first, self.second) =
            (first.into_iter().flatten().collect(), second.into_iter().flatten().collect());
    }

    fn pairs(&self) -> impl Iterator<Item = (Option<&Record>, Option<&Record>)> {
        let mut pairs = BTreeMap::<_, (Option<&Record>, Option<&Record>)>::new();
        for record in &self.first {
            pairs.entry((record.position, &record.key)).or_default().0 = Some(record);
        }
        for record in &self.second {
            pairs.entry((record.position, &record.key)).or_default().1 = Some(record);
        }
        pairs.into_values()
    }
}
