//! Which keys may have a large slot.
//!
//! `HMGET` sends all that it is asked for, however much that is, and asking for each length first
//! would double the cost of a lookup. But a session is the only writer of its hash, so it can know
//! the few keys whose lengths are worth asking for.

use std::{
    sync::{
        Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Instant,
};

use bytes::Bytes;
use itertools::Itertools;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use xxhash_rust::xxh3::xxh3_64;

use super::session::Session;
use crate::{
    engine::Span,
    node::store::{PAGE_RECORDS, SMALL_BYTES},
};

/// 1 MiB. A bit is never cleared, and one that is set in vain costs a round trip.
const WORDS: usize = 1 << 17;

/// One bit for each hash of a key.
pub struct LargeSlots {
    words: Box<[AtomicU64]>,
    /// Whether the slots of earlier sessions have been measured.
    is_surveyed: AtomicBool,
    growth: RwLock<()>,
}

impl Default for LargeSlots {
    fn default() -> Self {
        let words = (0..WORDS).map(|_| 0.into()).collect();
        Self { words, is_surveyed: false.into(), growth: RwLock::default() }
    }
}

impl LargeSlots {
    pub fn may_contain(&self, key: &[u8]) -> bool {
        let (word, bit) = self.place(key);
        !self.is_surveyed.load(SeqCst) || word.load(SeqCst) & bit != 0
    }

    /// Keeps slots from growing between being measured and being read.
    pub async fn hold_still(&self) -> RwLockReadGuard<'_, ()> {
        self.growth.read().await
    }

    /// Notes slots that are about to be written. The guard must last until they are.
    pub async fn prepare(&self, slots: &[(Bytes, Vec<u8>)]) -> Option<RwLockWriteGuard<'_, ()>> {
        slots.iter().find(|(_, slot)| slot.len() > SMALL_BYTES)?;
        slots.iter().for_each(|(key, slot)| self.note(key, slot.len()));
        Some(self.growth.write().await)
    }

    fn note(&self, key: &[u8], slot_bytes: usize) {
        if slot_bytes > SMALL_BYTES {
            let (word, bit) = self.place(key);
            word.fetch_or(bit, SeqCst);
        }
    }

    fn place(&self, key: &[u8]) -> (&AtomicU64, u64) {
        let hash = xxh3_64(key) as usize;
        (&self.words[hash / 64 % WORDS], 1 << (hash % 64))
    }
}

/// Measures the slots that a new session has found. It ends with the session, or at a failure. Every
/// key then stays in doubt, which is only slower.
pub async fn survey(session: Weak<Session>) -> Option<()> {
    let mut after = None;
    loop {
        let (session, began) = (session.upgrade()?, Instant::now());
        let mut entries = session.entries(Span::ALL, after.as_ref(), PAGE_RECORDS).await.ok()?;
        let keys = entries.iter().map(|(_, key)| key).collect_vec();
        for (key, bytes) in keys.iter().zip(session.slot_lengths(&keys).await.ok()?) {
            session.large.note(key, bytes);
        }
        if entries.is_empty() {
            session.large.is_surveyed.store(true, SeqCst);
            return Some(());
        }
        after = entries.pop();
        drop(session);
        tokio::time::sleep(began.elapsed()).await;
    }
}
