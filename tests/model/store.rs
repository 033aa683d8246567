//! The records of the one key, and which of them a read may return.

use bytes::Bytes;
use shardmap::engine::{
    protocol::newest,
    record::{Record, Version},
};

use crate::{published::RANGES, scope::POSITIONS, set::Set};

/// A record. Its value is the number of the write that made it, which is also its version's writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stored {
    pub time: u8,
    pub write: u8,
    pub is_live: bool,
}

impl Stored {
    /// What was there from the start. One router's clock is behind it, and the other's ahead.
    pub const FIRST: Self = Self { time: 20, write: 0, is_live: true };

    pub fn of(record: &Record) -> Self {
        let Version { time, writer } = record.version;
        Self { time: time as u8, write: writer as u8, is_live: record.value.is_some() }
    }

    pub fn version(self) -> Version {
        Version { time: self.time.into(), writer: self.write.into() }
    }

    pub fn at(self, position: usize) -> Record {
        let (position, value) = (position as i64, self.is_live.then(Bytes::new));
        Record { position, key: Bytes::new(), version: self.version(), value, expires_at: None }
    }
}

/// The key's record at each position: in a store, in a message, or as a lookup found them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Records(pub [Option<Stored>; POSITIONS]);

impl Records {
    /// Keeps the higher version at each position, as a store does.
    pub fn merge(&mut self, other: Self) {
        self.0 = [self.0[0].max(other.0[0]), self.0[1].max(other.0[1])];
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
    pub fn read(self) -> Option<usize> {
        newest(self.to_vec(), 0).map(|record| record.version.writer as usize)
    }
}

/// Counts as a delete from when reads leave a range that the spec discards.
const DISCARD: usize = 7;

/// What clients were told, as sets of writes. Write 0 is the state at the start.
///
/// A read may return any write that has begun, unless a write that began after that one was
/// acknowledged has itself been acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ledger {
    pub readable: Set,
    pub acknowledged: Set,
    pub deletes: Set,
}

impl Ledger {
    pub fn new(key_exists: bool) -> Self {
        let mut ledger = Self { deletes: Set::of(DISCARD), ..Self::default() };
        ledger.begin(0, !key_exists);
        ledger.acknowledge(0, Set::EMPTY);
        ledger
    }

    pub fn begin(&mut self, write: usize, is_delete: bool) {
        self.readable |= Set::of(write);
        if is_delete {
            self.deletes |= Set::of(write);
        }
    }

    /// `earlier` are the writes that were acknowledged when this one began.
    pub fn acknowledge(&mut self, write: usize, earlier: Set) {
        self.readable -= earlier;
        self.acknowledged |= Set::of(write);
    }

    pub fn has_failed_delete(&self) -> bool {
        self.deletes.into_iter().any(|write| write != DISCARD && !self.acknowledged.has(write))
    }

    /// Returns the pseudo-write that stands for the discard.
    pub fn begin_discard(&mut self) -> Set {
        self.readable |= Set::of(DISCARD);
        Set::of(DISCARD)
    }

    pub fn commit_discard(&mut self) {
        self.acknowledge(DISCARD, Set::EMPTY);
    }

    /// After a rollback the key must be back, unless an earlier discard took it.
    pub fn revert_discard(&mut self) {
        if !self.acknowledged.has(DISCARD) {
            self.readable -= Set::of(DISCARD);
        }
    }

    /// Whether a read that may return these writes may give this answer.
    pub fn allows(&self, readable: Set, answer: Option<usize>) -> bool {
        readable.meets(answer.map_or(self.deletes, Set::of))
    }
}
