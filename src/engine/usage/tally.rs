//! The requests of a few seconds: all are counted, and some are kept.

use std::time::Instant;

use xxhash_rust::xxh3::xxh3_64;

use super::{Amounts, meter::INTERVAL};

const MAX_SAMPLES: usize = 4096;
pub(super) const MAX_SAMPLES_PER_SECOND: f64 = MAX_SAMPLES as f64 / INTERVAL.as_secs_f64();
/// More of a key is not kept.
const NAME_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Read,
    Write,
}

impl Kind {
    pub fn times(self, count: f64) -> Amounts {
        match self {
            Self::Read => Amounts { reads: count, ..Amounts::default() },
            Self::Write => Amounts { writes: count, ..Amounts::default() },
        }
    }
}

pub(super) struct Tally {
    pub began: Instant,
    /// By [`Kind`].
    pub counts: [u64; 2],
    /// In the order of their arrival.
    pub samples: Vec<Sample>,
    /// Numbers the requests. Its hash picks the samples, since every n-th might always be one key.
    serial: u64,
    highest_draw: u64,
}

pub(super) struct Sample {
    pub kind: Kind,
    /// A key that is not found has none, where keys do not tell their positions.
    pub position: Option<i64>,
    pub key_hash: u64,
    pub name: Box<[u8]>,
    draw: u64,
}

impl Tally {
    pub fn new(began: Instant) -> Self {
        Self { began, counts: [0; 2], samples: Vec::new(), serial: 0, highest_draw: u64::MAX }
    }

    /// Returns what it has, and starts over.
    pub fn take(&mut self, now: Instant) -> Self {
        std::mem::replace(self, Self { serial: self.serial, ..Self::new(now) })
    }

    pub fn add(&mut self, kind: Kind, key: &[u8], position: impl FnOnce() -> Option<i64>) {
        self.counts[kind as usize] += 1;
        self.serial += 1;
        let draw = xxh3_64(&self.serial.to_le_bytes());
        if draw > self.highest_draw {
            return;
        }
        let name = key[..key.len().min(NAME_BYTES)].into();
        self.samples.push(Sample {
            kind,
            position: position(),
            key_hash: xxh3_64(key),
            name,
            draw,
        });
        if self.samples.len() > MAX_SAMPLES {
            self.highest_draw -= self.highest_draw / 4;
            self.samples.retain(|sample| sample.draw <= self.highest_draw);
        }
    }
}
