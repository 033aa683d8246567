//! How a dead record leaves a store: an expired value becomes a tombstone, which is purged later.

use super::record::Record;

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
