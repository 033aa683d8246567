//! How a dead record leaves a store: an expired value becomes a tombstone, which is purged later.

use std::time::Duration;

use super::View;
use crate::engine::{clock::Now, record::Record};

/// Two clocks that each agree with the API server's may still differ by nearly this much.
const MARGIN_MS: u64 = 2000;
/// The longest grace in a store that is full. Tombstones may be all that fills it.
const GRACE_WHEN_FULL: Duration = Duration::from_secs(10);

/// What a node may collect at one moment. Both times are in Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Horizon {
    /// A value whose expiry is earlier is dead to every router.
    pub expired_before: u64,
    /// A grace that began earlier is over.
    pub spent_before: u64,
}

impl Horizon {
    /// For a node that keeps tombstones for `grace`, unless its store `is_full`.
    pub fn new(now: Now, grace: Duration, is_full: bool) -> Self {
        let grace = if is_full { grace.min(GRACE_WHEN_FULL) } else { grace };
        let grace_ms = u64::try_from(grace.as_millis()).unwrap_or(u64::MAX);
        let expired_before = now.earliest.saturating_sub(MARGIN_MS);
        Self { expired_before, spent_before: expired_before.saturating_sub(grace_ms) }
    }

    /// Whether `record` is a value that [its tombstone](tombstone_of) may replace.
    pub fn has_expired(self, record: &Record) -> bool {
        record.value.is_some() && record.expires_at.is_some_and(|at| at < self.expired_before)
    }

    /// Whether `record` is dead, past its grace and not moving, so that only [`may_purge`] keeps it.
    pub fn is_spent(self, view: &View, record: &Record) -> bool {
        (record.value.is_none() || self.has_expired(record))
            && grace_begins(record) < self.spent_before
            && view.may_purge_at(record.position)
    }
}

/// When the grace of a tombstone begins, in Unix milliseconds.
///
/// That is no sooner than the time in its version. So once it is purged, every new write has a
/// higher version, although nothing is left to outbid.
pub fn grace_begins(tombstone: &Record) -> u64 {
    tombstone.expires_at.unwrap_or(0).max(tombstone.version.time / 1000)
}

/// The tombstone that replaces an expired record. Every holder makes the same one, and it loses to
/// every write that the record would lose to.
pub fn tombstone_of(expired: &Record) -> Record {
    Record { version: expired.version.successor(), value: None, ..expired.clone() }
}

/// Whether a holder may purge a tombstone, given the records of its key on the other holders.
///
/// In a filtered map it is what leads a lookup to its position. Without it, a later write could miss
/// a value that a failed write has left on another holder, or a tombstone that it has to outbid.
pub fn may_purge(tombstone: &Record, elsewhere: &[Record]) -> bool {
    let mut beside = elsewhere.iter().filter(|other| other.position == tombstone.position);
    beside.all(|other| other.value.is_none() && other.version <= tombstone.version)
}
