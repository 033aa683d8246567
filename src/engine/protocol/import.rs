//! Which records an import may replace, and under which version.
//!
//! Nobody knows when the source of an import was written, so every write of a client counts as newer.
//! An imported record has no write's id, and its version is only just above what it replaces. So it
//! loses to a client's write that races it, on every holder and with no help from a primary.

use super::{Change, View, expiry::tombstone_of, router::Round};
use crate::engine::{
    clock::Now,
    record::{Record, Version},
    spec::Placement,
};

/// In place of the time of a delete, this marks a tombstone that does not keep an import out.
/// `FLUSHDB` leaves these, so that an import can bring back what it has deleted.
pub const NO_WRITE: u64 = 0;

/// Whether a client has set or deleted the key with this record.
pub fn is_clients(record: &Record) -> bool {
    let is_intent = record.version.time == 0;
    let is_flushed = record.value.is_none() && record.expires_at == Some(NO_WRITE);
    record.version.id() != 0 && !is_intent && !is_flushed
}

/// The import of one key. Each try begins with a lookup, and then takes the rounds that it is told.
#[derive(Clone, Debug)]
pub struct Import {
    change: Change,
    version: Version,
    /// What it has stored, perhaps on only some holders.
    sent: Option<Record>,
    is_confirmed: bool,
    has_lost: bool,
}

impl Import {
    /// Two imports that race must differ in `nonce`.
    pub fn new(change: Change, nonce: u16) -> Self {
        let version = Version { time: 0, writer: u64::from(nonce & !1) };
        Self { change, version, sent: None, is_confirmed: false, has_lost: false }
    }

    /// Whether the key has what was imported, once it is done.
    pub fn has_won(&self) -> bool {
        self.is_confirmed && !self.has_lost
    }

    /// Takes the records that a lookup has found.
    pub fn handle_found(&mut self, view: &View, found: &[Record], now: Now) -> Round {
        let last = found.iter().max_by_key(|record| record.version);
        if self.has_lost || last.is_some_and(is_clients) {
            return self.withdraw();
        } else if self.is_confirmed {
            return Round::Done;
        }
        let live = found.iter().find(|record| record.is_live(now.earliest));
        if live.is_none() && self.change.value.is_none() {
            return Round::Done;
        }
        let second = (now.likeliest / 1000).cast_signed();
        let position = (self.change.position)
            .or(self.sent.as_ref().or(live).map(|record| record.position))
            .or((view.placement() == Placement::TimeRange).then_some(second));
        let Some(position) = position else { return Round::NeedsPosition };
        let above = last.map_or(0, |last| last.version.time).max(self.version.time);
        self.version.time = above.saturating_add(1);
        // In a filtered map, an earlier import may have put the key somewhere else.
        let elsewhere = found.iter().filter(|other| {
            other.position != position
                && other.value.is_some()
                && view.writers(other.position).is_ok()
        });
        let own = self.sent.insert(self.change.record(position, self.version)).clone();
        Round::Send(elsewhere.map(tombstone_of).chain([own]).collect())
    }

    /// Takes the highest version that a holder has answered with.
    pub fn handle_held(&mut self, view: &View, highest: Version) -> Round {
        if self.has_lost {
            return Round::Done;
        } else if highest > self.version && highest.id() != 0 {
            return self.withdraw();
        }
        self.is_confirmed = highest <= self.version;
        self.version.time = self.version.time.max(highest.time);
        // In a filtered map, a client may have created the key at another position meanwhile.
        let is_done = self.is_confirmed && !view.placement().uses_filters();
        if is_done { Round::Done } else { Round::LookUp(Vec::new()) }
    }

    /// A value that a client's record only hides would come back once that is purged.
    fn withdraw(&mut self) -> Round {
        self.has_lost = true;
        self.sent.as_ref().map_or(Round::Done, |own| Round::Send(vec![tombstone_of(own)]))
    }
}
