//! Which records a write sends, and under which version.

use bytes::Bytes;
use itertools::Itertools;

use super::{Unroutable, View};
use crate::engine::record::{Record, Version};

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
    /// The records to send, given those that a lookup has `found`. `version` must exceed theirs.
    ///
    /// Two routers can create one key at two positions, so the change goes wherever the key is
    /// live. It also goes wherever an earlier try did, or a later delete could miss what that left.
    /// A dead record is sent again as it is: a delete that failed halfway may have left the key live
    /// on a holder that the lookup did not ask.
    pub fn records(
        &mut self,
        view: &View,
        found: &[Record],
        version: Version,
        now_ms: u64,
    ) -> Result<Vec<Record>, Unroutable> {
        let latest_first = found.iter().sorted_by_key(|record| std::cmp::Reverse(record.version));
        let (live, dead): (Vec<_>, Vec<_>) =
            latest_first.unique_by(|record| record.position).partition(|r| r.is_live(now_ms));
        let mut positions: Vec<i64> = live.iter().map(|record| record.position).collect();
        positions.extend(self.position.filter(|_| live.is_empty()));
        let is_gone = |position| matches!(view.writers(position), Err(Unroutable::Uncovered(_)));
        for &position in &self.tried {
            if !positions.contains(&position) && !is_gone(position) {
                positions.push(position);
            }
        }
        for &position in &positions {
            view.writers(position)?;
        }

        let repeated = (dead.into_iter()).filter(|dead| {
            !positions.contains(&dead.position) && view.writers(dead.position).is_ok()
        });
        let Self { key, value, expires_at, .. } = self;
        let changed = positions.iter().map(|&position| Record {
            position,
            key: key.clone(),
            version,
            value: value.clone(),
            expires_at: *expires_at,
        });
        let records = changed.chain(repeated.cloned()).collect();
        self.tried = positions;
        Ok(records)
    }
}

/// The version of `own`'s writer that beats every one of `others`, unless `own` already does.
///
/// A write is sent again at most once: what beats it then was not acknowledged before it began.
pub fn outbid(own: Version, others: impl IntoIterator<Item = Version>) -> Option<Version> {
    let highest = others.into_iter().max().filter(|&highest| highest > own)?;
    Some(Version { time: highest.time.saturating_add(1), ..own })
}
