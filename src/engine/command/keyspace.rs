//! The keys that a command or a transaction works on, and the limits of that work.

use bytes::Bytes;
use smallvec::SmallVec;

use super::Reply;
use crate::engine::{clock::Now, protocol::import, record::Record};

/// The most keys of one transaction.
pub const MAX_TRANSACTION_KEYS: usize = 1024;
/// The most bytes of a transaction's commands, of its keys before and after it, and of its replies.
pub const MAX_TRANSACTION_BYTES: usize = 4 << 20;
/// A step is about one instruction of a script. Other writes of the node wait meanwhile.
const MAX_STEPS: usize = 16_000_000;
const BYTES_PER_STEP: usize = 32;

/// What a live key holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// Its value.
    pub value: Bytes,
    /// In Unix milliseconds.
    pub expires_at: Option<u64>,
}

/// Some keys at one moment. Any other key reads as absent.
#[derive(Clone, Debug)]
pub struct Keyspace {
    now: Now,
    /// In order. Most commands have one key.
    slots: SmallVec<[(Bytes, Slot); 1]>,
    steps: usize,
    exceeded: Option<Limit>,
}

#[derive(Clone, Debug, Default)]
struct Slot {
    entry: Option<Entry>,
    stamp: Stamp,
    /// Whether a client has written its last record.
    is_clients: bool,
    is_written: bool,
}

/// What `WATCH` remembers of a key: which write was its last, and whether it was live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp(pub u64);

/// Why a transaction is given up, and changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    /// It is too large.
    #[error(
        "a transaction may have {MAX_TRANSACTION_KEYS} keys, and {MAX_TRANSACTION_BYTES} bytes each \
         of commands, data and replies"
    )]
    Size,
    /// It computes for too long.
    #[error("a transaction or a script may take {MAX_STEPS} steps")]
    Steps,
    /// One of the interpreter's own, in its words.
    #[error("{0}")]
    Interpreter(String),
}

impl Keyspace {
    /// Each key with its last record, if it has one.
    pub fn new<'a>(
        now: Now,
        keys: impl IntoIterator<Item = (&'a Bytes, Option<&'a Record>)>,
    ) -> Self {
        let slot = |last: &Record| {
            let value = last.value.clone().filter(|_| last.is_live(now.earliest));
            // An imported value has no id, but each import gives it another time.
            let is_imported = value.is_some() && last.version.id() == 0;
            let write = if is_imported { last.version.time } else { last.version.id() };
            let stamp = Stamp(write << 1 | u64::from(value.is_some()));
            let entry = value.map(|value| Entry { value, expires_at: last.expires_at });
            Slot { entry, stamp, is_clients: import::is_clients(last), is_written: false }
        };
        let slots = keys.into_iter().map(|(key, last)| (key.clone(), last.map(slot)));
        let mut slots =
            SmallVec::<[_; 1]>::from_iter(slots.map(|(key, it)| (key, it.unwrap_or_default())));
        slots.sort_by(|(one, _), (other, _)| one.cmp(other));
        Self { now, slots, steps: 0, exceeded: None }
    }

    /// Whether `key` was loaded.
    pub fn has_loaded(&self, key: &[u8]) -> bool {
        self.slot(key).is_some()
    }

    /// What `key` holds, if it is live.
    pub fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.slot(key)?.entry.as_ref()
    }

    /// Whether a command has set or deleted `key`.
    pub fn is_written(&self, key: &[u8]) -> bool {
        self.slot(key).is_some_and(|slot| slot.is_written)
    }

    /// Counts work towards the limit.
    pub fn spend(&mut self, steps: usize) {
        self.steps += steps;
        if self.steps > MAX_STEPS {
            self.exceed(Limit::Steps);
        }
    }

    /// How much more work it may do.
    pub fn steps_left(&self) -> usize {
        MAX_STEPS.saturating_sub(self.steps)
    }

    /// Gives the transaction up.
    pub fn exceed(&mut self, limit: Limit) {
        self.exceeded.get_or_insert(limit);
    }

    /// Whether the transaction may go on.
    pub fn check(&self) -> Result<(), Limit> {
        self.exceeded.clone().map_or(Ok(()), Err)
    }

    pub(super) fn now(&self) -> Now {
        self.now
    }

    pub(super) fn value(&self, key: &[u8]) -> Option<Bytes> {
        self.get(key).map(|entry| entry.value.clone())
    }

    pub(super) fn spend_on(&mut self, bytes: usize) {
        self.spend(bytes / BYTES_PER_STEP);
    }

    pub(super) fn put(&mut self, key: &Bytes, entry: Entry) {
        self.spend_on(entry.value.len());
        let is_live = entry.expires_at.is_none_or(|at| self.now.earliest < at);
        self.write(key, is_live.then_some(entry));
    }

    /// Changes the value, and keeps the expiry.
    pub(super) fn put_value(&mut self, key: &Bytes, value: impl Into<Bytes>) {
        let expires_at = self.get(key).and_then(|entry| entry.expires_at);
        self.put(key, Entry { value: value.into(), expires_at });
    }

    /// Deletes a key, and returns what it held. One that no client has written gets a tombstone
    /// all the same, so that an import does not bring it in later.
    pub(super) fn remove(&mut self, key: &Bytes) -> Option<Entry> {
        let entry = self.get(key).cloned();
        if entry.is_some() || self.slot(key).is_none_or(|slot| !slot.is_clients) {
            self.write(key, None);
        }
        entry
    }

    pub(super) fn stamp(&self, key: &[u8]) -> Stamp {
        self.slot(key).map(|slot| slot.stamp).unwrap_or_default()
    }

    pub(super) fn has_changed(&self, key: &[u8], since: Stamp) -> bool {
        let (stamp, was_live) = (self.stamp(key), since.0 & 1 == 1);
        // A tombstone that was purged meanwhile is no change.
        stamp != since && (was_live || stamp != Stamp::default())
    }

    fn write(&mut self, key: &Bytes, entry: Option<Entry>) {
        let is_large = entry.as_ref().is_some_and(|entry| entry.value.len() > 4 << 10);
        let place = self.place(key).unwrap_or_else(|place| {
            self.slots.insert(place, (key.clone(), Slot::default()));
            place
        });
        let (_, slot) = &mut self.slots[place];
        (slot.entry, slot.is_written) = (entry, true);
        // Small values are within the limit however many keys there are, so it need not count then.
        if is_large && self.bytes() > MAX_TRANSACTION_BYTES {
            self.exceed(Limit::Size);
        }
    }

    fn slot(&self, key: &[u8]) -> Option<&Slot> {
        self.place(key).ok().map(|place| &self.slots[place].1)
    }

    fn place(&self, key: &[u8]) -> Result<usize, usize> {
        self.slots.binary_search_by(|(other, _)| other[..].cmp(key))
    }

    fn bytes(&self) -> usize {
        self.slots.iter().filter_map(|(_, slot)| Some(slot.entry.as_ref()?.value.len())).sum()
    }
}

impl From<Limit> for Reply {
    fn from(limit: Limit) -> Self {
        Self::error(format!("nothing was changed: {limit}"))
    }
}
