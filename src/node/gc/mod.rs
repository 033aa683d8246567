//! Gives back the space of expired and deleted records, without scanning the live ones.
//!
//! Every record that is written, copied or scanned is noted here, and `job` reads a key again when
//! its time has come. So a schedule is only a hint: the store's own record decides.

mod brake;
mod holders;
mod job;
mod pressure;
mod schedule;

use bytes::Bytes;
use parking_lot::Mutex;

pub(super) use self::job::run;
use self::{
    brake::Brake,
    pressure::Pressure,
    schedule::{Entry, Schedule},
};
use super::store::{PAGE_BYTES, PAGE_RECORDS};
use crate::engine::{
    protocol::expiry::{Horizon, grace_begins},
    record::Record,
};

const SCHEDULE_BYTES: usize = 16 << 20;
/// A small record takes as much of a batch as one of this size.
const LEAST_WORK: usize = PAGE_BYTES / PAGE_RECORDS;

pub(super) struct Collector {
    /// By [`Kind`].
    schedules: Mutex<[Schedule; 2]>,
    brake: Brake,
    pub(super) pressure: Pressure,
}

/// Each has a schedule of its own, because a tombstone's wait changes and a value's does not.
#[derive(Clone, Copy)]
enum Kind {
    /// By expiry.
    Value,
    /// By when the grace begins.
    Tombstone,
}

impl Kind {
    const ALL: [Self; 2] = [Self::Value, Self::Tombstone];

    /// The schedule that a record belongs on and its time there, unless it lives for ever.
    fn of(record: &Record) -> Option<(Self, u64)> {
        match record.value {
            Some(_) => record.expires_at.map(|expiry| (Self::Value, expiry)),
            None => Some((Self::Tombstone, grace_begins(record))),
        }
    }

    fn due_before(self, horizon: Horizon) -> u64 {
        match self {
            Self::Value => horizon.expired_before,
            Self::Tombstone => horizon.spent_before,
        }
    }
}

impl Collector {
    pub(super) fn new() -> Self {
        let schedules = Kind::ALL.map(|_| Schedule::new(SCHEDULE_BYTES));
        Self {
            schedules: Mutex::new(schedules),
            brake: Brake::default(),
            pressure: Pressure::default(),
        }
    }

    /// Waits until expiring values of these sizes may be written. True if they had to queue.
    pub(super) fn admit(&self, sizes: impl Iterator<Item = usize>) -> impl Future<Output = bool> {
        self.brake.admit(work(sizes))
    }

    /// Takes note of records that the store has, or may have just taken.
    pub(super) fn note(&self, records: &[Record]) {
        self.note_at(records, |_, due| due);
    }

    /// The store may have records that the schedules lack.
    pub(super) fn rescan(&self) {
        self.each(|schedule| schedule.note_dropped(0));
    }

    fn note_at(&self, records: &[Record], when: impl Fn(Kind, u64) -> u64) {
        let mut schedules = self.schedules.lock();
        for record in records {
            if let Some((kind, due)) = Kind::of(record) {
                let entry = Entry { due: when(kind, due), bytes: record.size() };
                schedules[kind as usize].add(&record.key, entry);
            }
        }
    }

    fn take(&self, kind: Kind, horizon: Horizon) -> Batch<'_> {
        let schedule = &mut self.schedules.lock()[kind as usize];
        let taken = schedule.take(kind.due_before(horizon), PAGE_RECORDS, PAGE_BYTES);
        let (keys, entries) =
            taken.into_iter().map(|(key, entry)| (Bytes::from_owner(key), entry)).unzip();
        Batch { collector: self, kind, keys, entries }
    }

    fn has_value_due(&self, before: u64) -> bool {
        self.schedules.lock()[Kind::Value as usize].has_due(before)
    }

    /// Whether `test` holds for either schedule, given the time before which its entries are due.
    fn any(&self, horizon: Horizon, test: fn(&Schedule, u64) -> bool) -> bool {
        let schedules = self.schedules.lock();
        Kind::ALL.iter().any(|&kind| test(&schedules[kind as usize], kind.due_before(horizon)))
    }

    fn each(&self, change: fn(&mut Schedule)) {
        self.schedules.lock().iter_mut().for_each(change);
    }
}

/// Keys that are due. They go back on their schedule if the work on them fails or is dropped.
struct Batch<'a> {
    collector: &'a Collector,
    kind: Kind,
    keys: Vec<Bytes>,
    entries: Vec<Entry>,
}

impl Batch<'_> {
    /// Is done with the first `count` keys, and returns how much work they were.
    fn finish(mut self, count: usize) -> usize {
        self.keys.drain(..count);
        work(self.entries.drain(..count).map(|entry| entry.bytes))
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        let schedule = &mut self.collector.schedules.lock()[self.kind as usize];
        self.keys.iter().zip(&self.entries).for_each(|(key, &entry)| schedule.add(key, entry));
    }
}

fn work(sizes: impl Iterator<Item = usize>) -> usize {
    sizes.map(|bytes| bytes.max(LEAST_WORK)).sum()
}
