//! Which records a write sends, and under which version.

use std::time::Duration;

use bytes::Bytes;
use itertools::Itertools;

use crate::engine::{
    clock::Now,
    protocol::{Unroutable, View, expiry::tombstone_of},
    record::{Record, Version},
};

/// How far versions may run ahead of the clock, in microseconds. Beyond that, it has gone back.
const MAX_LEAD: u64 = 1_000_000;

/// A put or a delete, before it has a version.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Change {
    /// The key.
    pub key: Bytes,
    /// The value, or `None` to delete.
    pub value: Option<Bytes>,
    /// When the value expires, or when it was deleted, in Unix milliseconds.
    pub expires_at: Option<u64>,
    /// Where the key goes if it is live nowhere.
    pub position: Option<i64>,
    /// Where earlier tries have sent it.
    pub tried: Vec<i64>,
}

impl Change {
    /// A put that begins `now`, or a delete if there is no `value`.
    pub fn new(
        key: Bytes,
        value: Option<Bytes>,
        position: Option<i64>,
        ttl: Option<Duration>,
        now: Now,
    ) -> Self {
        let millis = |ttl: Duration| ttl.as_millis().try_into().unwrap_or(u64::MAX);
        let after = |ttl| now.latest.saturating_add(millis(ttl));
        let expires_at = if value.is_some() { ttl.map(after) } else { Some(now.latest) };
        Self { key, value, expires_at, position, tried: Vec::new() }
    }

    /// The records to send, given those that a lookup has `found`. `version` must exceed theirs.
    /// This is one round of a [`Write`](super::Write), which has the others that filtered maps need.
    ///
    /// Two routers can create one key at two positions, so the change goes wherever the key is
    /// live. It also goes wherever an earlier try did, or a later delete could miss what that left.
    /// An expired value elsewhere is buried, or a clock that goes back could bring it to life.
    pub fn records(
        &mut self,
        view: &View,
        found: &[Record],
        version: Version,
        now_ms: u64,
    ) -> Result<Vec<Record>, Unroutable> {
        self.tried = self.positions(view, found, now_ms)?;
        let expired = found.iter().filter(|record| {
            record.value.is_some()
                && !self.tried.contains(&record.position)
                && view.writers(record.position).is_ok()
        });
        let latest_first = expired.sorted_by_key(|record| std::cmp::Reverse(record.version));
        let buried = latest_first.unique_by(|record| record.position).map(tombstone_of);
        let changed = self.tried.iter().map(|&position| self.record(position, version));
        Ok(changed.chain(buried).collect())
    }

    /// Where it must go. The holders of a position may differ, and one live record is enough.
    pub(super) fn positions(
        &self,
        view: &View,
        found: &[Record],
        now_ms: u64,
    ) -> Result<Vec<i64>, Unroutable> {
        let live = found.iter().filter(|record| record.is_live(now_ms));
        let mut positions = live.map(|record| record.position).collect_vec();
        positions.extend(self.position.filter(|_| positions.is_empty()));
        let is_gone = |position| matches!(view.writers(position), Err(Unroutable::Uncovered(_)));
        positions.extend(self.tried.iter().filter(|&&position| !is_gone(position)));
        positions.sort_unstable();
        positions.dedup();
        for &position in &positions {
            view.writers(position)?;
        }
        Ok(positions)
    }

    pub(in crate::engine::protocol) fn record(&self, position: i64, version: Version) -> Record {
        let Self { key, value, expires_at, .. } = self;
        Record {
            position,
            key: key.clone(),
            version,
            value: value.clone(),
            expires_at: *expires_at,
        }
    }
}

/// The time of a router's next version, given its `last`: the clock in microseconds, made to rise.
///
/// That spares most writes a second round, and puts them above every tombstone that was purged.
pub fn next_version_time(last: u64, now: Now) -> u64 {
    let clock = now.latest.saturating_mul(1000);
    match last.checked_sub(clock) {
        Some(..MAX_LEAD) => last.saturating_add(1),
        _ => clock,
    }
}

/// The version of `own`'s writer that beats every one of `others`, unless `own` already does.
///
/// A write is sent again at most once: what beats it then was not acknowledged before it began.
pub fn outbid(own: Version, others: impl IntoIterator<Item = Version>) -> Option<Version> {
    let highest = others.into_iter().max().filter(|&highest| highest > own)?;
    Some(Version { time: highest.time.saturating_add(1), ..own })
}
