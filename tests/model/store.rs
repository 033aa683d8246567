//! The records of the one key.

use bytes::Bytes;
use shardmap::engine::{
    protocol::newest,
    record::{Record, Version},
};

use crate::{
    clock::{START, TICK_MS},
    published::RANGES,
    scope::POSITIONS,
    set::Set,
};

/// Writers lie this far apart, so that no successor of one's version is another's, and a primary
/// has room for its sequence.
const SPACING: u32 = 1 << 16;

pub fn writer_of(write: usize) -> u64 {
    write as u64 * u64::from(SPACING)
}

/// A record. Its value is the number of the write that made it, which its version's writer tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stored {
    time: u32,
    writer: u32,
    pub has_value: bool,
    expires_at: Option<u32>,
    /// The writes that primaries have applied on the way to it. No machine sees this.
    pub ancestors: Set,
}

impl Stored {
    /// What was there from the start. One router's clock is behind it, and the other's ahead.
    pub const FIRST: Self = Self {
        time: START as u32 * TICK_MS as u32 * 1000 + 20,
        writer: 0,
        has_value: true,
        expires_at: None,
        ancestors: Set::EMPTY,
    };

    fn of(record: &Record) -> Self {
        let narrow = |number: u64| u32::try_from(number).unwrap();
        Self {
            time: narrow(record.version.time),
            writer: narrow(record.version.writer),
            has_value: record.value.is_some(),
            expires_at: record.expires_at.map(narrow),
            ancestors: Set::EMPTY,
        }
    }

    pub fn version(self) -> Version {
        Version { time: self.time.into(), writer: self.writer.into() }
    }

    pub fn lives_for_ever(self) -> bool {
        self.expires_at.is_none()
    }

    pub fn write(self) -> usize {
        (self.writer / SPACING) as usize
    }

    /// Whether it is the very record of this write, and neither an intent nor a burial.
    pub fn is_change_of(self, write: usize) -> bool {
        self.time > 0 && u64::from(self.writer) == writer_of(write)
    }

    pub fn at(self, position: usize) -> Record {
        Record {
            position: position as i64,
            key: Bytes::new(),
            version: self.version(),
            value: self.has_value.then(Bytes::new),
            expires_at: self.expires_at.map(u64::from),
        }
    }
}

/// The key's record at each position: in a store, in a message, or as a lookup found them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Records(pub [Option<Stored>; POSITIONS]);

impl Records {
    pub fn of(records: &[Record]) -> Self {
        let at = |position| records.iter().find(|it| it.position == position).map(Stored::of);
        Self([at(0), at(1)])
    }

    pub fn one(position: usize, record: Option<Stored>) -> Self {
        Self([record; POSITIONS]).only(Set::of(position))
    }

    /// Keeps the higher version at each position, and the earlier of equals, as a store does.
    pub fn merge(&mut self, other: Self) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            if other.map(Stored::version) > own.map(Stored::version) {
                *own = other;
            }
        }
    }

    pub fn only(self, positions: Set) -> Self {
        let at = |position| if positions.has(position) { self.0[position] } else { None };
        Self([at(0), at(1)])
    }

    pub fn positions(self) -> Set {
        (0..POSITIONS).filter(|&position| self.0[position].is_some()).collect()
    }

    /// The ranges whose filters must have the key.
    pub fn ranges(self) -> Set {
        let mut ranges = Set::EMPTY;
        for (index, range) in RANGES.iter().enumerate() {
            if self.0[range.start as usize].is_some() || self.0[range.end as usize].is_some() {
                ranges |= Set::of(index);
            }
        }
        ranges
    }

    pub fn to_vec(self) -> Vec<Record> {
        self.positions().filter_map(|position| Some(self.0[position]?.at(position))).collect()
    }

    /// The write whose value a read returns, having found these.
    pub fn read(self, now_ms: u64) -> Option<usize> {
        newest(self.to_vec(), now_ms).map(|record| Stored::of(&record).write())
    }
}
