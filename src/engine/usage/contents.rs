//! A sample of the records in a store, which stays true as they are written and deleted.
//!
//! As in FoundationDB's byte sample, a hash of the key decides whether a record is in it. So an
//! overwrite or a delete finds the entry that it replaces, and no old value has to be read.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Amounts, Cell};
use crate::engine::{SpanSet, record::Record};

/// Up to this many, every record is in the sample.
pub(super) const CAPACITY: usize = 50_000;
const THINNING: f32 = 0.75;

pub(super) struct Contents {
    /// By the hash of position and key.
    entries: HashMap<u64, Entry>,
    odds: Odds,
}

struct Entry {
    position: i64,
    /// Of its version. News of a record may come late, and must not undo what came since.
    time: u64,
    size: u32,
    /// The chance that it had of being here. It stands for the inverse of that many records.
    chance: f32,
}

#[derive(Clone, Copy)]
struct Odds {
    rate: f32,
    mean_size: f32,
}

impl Odds {
    /// A large record is likelier to be sampled, or a few of them would make the bytes a gamble.
    fn chance(self, size: u32) -> f32 {
        (self.rate * (1.0 + size as f32 / self.mean_size)).min(1.0)
    }
}

impl Default for Contents {
    fn default() -> Self {
        Self { entries: HashMap::new(), odds: Odds { rate: 1.0, mean_size: 1.0 } }
    }
}

impl Contents {
    /// The store has this record.
    pub fn insert(&mut self, record: &Record) {
        let (hash, time, size) = (hash(record), record.version.time, record.size() as u32);
        let chance = self.odds.chance(size);
        if record.value.is_none() || !is_drawn(hash, chance) {
            return self.remove_hash(hash, time);
        }
        if self.entries.get(&hash).is_none_or(|entry| entry.time <= time) {
            self.entries.insert(hash, Entry { position: record.position, time, size, chance });
        }
        while self.entries.len() > CAPACITY {
            self.thin();
        }
    }

    /// The store has neither this record nor an earlier version of it.
    pub fn remove(&mut self, record: &Record) {
        self.remove_hash(hash(record), record.version.time);
    }

    pub fn clear(&mut self, positions: &SpanSet) {
        self.entries.retain(|_, entry| !positions.contains(entry.position));
    }

    /// One for each entry, in no order.
    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        self.entries.values().map(|entry| {
            let one = Amounts { keys: 1.0, bytes: entry.size.into(), ..Amounts::default() };
            Cell::at(entry.position, one * f64::from(entry.chance).recip())
        })
    }

    /// Samples more of the coming writes, if the store has shrunk.
    pub fn relax(&mut self) {
        if self.entries.len() < CAPACITY / 4 {
            self.odds.rate = (self.odds.rate * 2.0).min(1.0);
        }
    }

    fn remove_hash(&mut self, hash: u64, time: u64) {
        if self.entries.get(&hash).is_some_and(|entry| entry.time <= time) {
            self.entries.remove(&hash);
        }
    }

    fn thin(&mut self) {
        let total: Amounts = self.cells().map(|cell| cell.amounts).sum();
        let mean_size = (total.bytes / total.keys).max(1.0) as f32;
        self.odds = Odds { rate: self.odds.rate * THINNING, mean_size };
        self.entries.retain(|&hash, entry| {
            entry.chance = entry.chance.min(self.odds.chance(entry.size));
            is_drawn(hash, entry.chance)
        });
    }
}

fn hash(record: &Record) -> u64 {
    xxh3_64_with_seed(&record.key, record.position.cast_unsigned())
}

fn is_drawn(hash: u64, chance: f32) -> bool {
    hash as f32 <= chance * u64::MAX as f32
}
