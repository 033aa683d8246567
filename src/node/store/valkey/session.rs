//! The commands of one connection, which count only while the hash carries its token.
//!
//! Each transaction watches both keys, and starting a session writes a new token. So a change that
//! is still on its way over a dead connection, or from a replaced process, can no longer apply.

use std::{
    collections::HashMap,
    ops::Bound,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use bytes::Bytes;
use itertools::Itertools;
use redis::{Cmd, Pipeline, RedisWrite, aio::MultiplexedConnection};

use super::{
    failure::{Failure, disturbed},
    keys::{INDEX_MARK, Keys, SLOT_PREFIX},
    large::LargeSlots,
    transaction::Transaction,
};
use crate::{
    engine::{Span, record::Record},
    node::store::{
        Error, Opened, PAGE_RECORDS, Records, Slot,
        encoding::{decode_entry, decode_slot, entry_bounds},
        group::{Answers, Edits, Group, record_at},
    },
};

/// A scan lists no more entries than a page could hold of records of this size.
const SMALL_RECORD_BYTES: usize = 128;
/// The most that deletes of absent keys may add to a server that is full.
const MAX_OVERDRAFT_BYTES: usize = 1 << 20;
/// About what the server spends on a tombstone, beside its key twice.
const TOMBSTONE_BYTES: usize = 192;

pub struct Session {
    pub connection: MultiplexedConnection,
    pub keys: Keys,
    pub token: String,
    /// The highest count of changes that the server has acknowledged to this process.
    pub acknowledged: Arc<AtomicU64>,
    /// How many of those only started a session.
    pub claims: u64,
    pub run_id: String,
    /// What tombstones have added since the server last had room.
    pub overdraft: AtomicUsize,
    pub large: LargeSlots,
}

type Fields = Vec<Option<Bytes>>;

impl Session {
    /// How often the records or the state have changed. Starting a session changes neither, so no
    /// number of restarts brings an older copy up to a later one's count.
    pub fn changes(&self) -> u64 {
        self.acknowledged.load(Ordering::SeqCst).saturating_sub(self.claims)
    }

    pub async fn state(&self) -> Result<Option<Bytes>, Failure> {
        let mut read = self.read(0);
        read.arg("state");
        Ok(self.fields(&read).await?.next().flatten())
    }

    pub async fn former(&self) -> Result<Option<Opened>, Failure> {
        let mut read = self.read(0);
        read.arg("former-id").arg("former-state");
        let mut fields = self.fields(&read).await?;
        let (id, state) = (fields.next().flatten(), fields.next().flatten());
        Ok(id.map(|id| Opened { store_id: String::from_utf8_lossy(&id).into_owned(), state }))
    }

    pub async fn get(&self, keys: &[Bytes]) -> Result<Vec<Records>, Failure> {
        decode(keys, self.fields(&self.read_slots(keys)).await?)
    }

    pub async fn get_within(&self, keys: &[Bytes], max_bytes: usize) -> Result<Vec<Slot>, Failure> {
        let _still = self.large.hold_still().await;
        let lengths = self.large_slot_lengths(keys).await?;
        let fitting = keys.iter().zip(&lengths).filter(|&(_, &length)| length <= max_bytes);
        let mut read =
            self.get(&fitting.map(|(key, _)| key.clone()).collect_vec()).await?.into_iter();
        let slot = |length| {
            let records = if length <= max_bytes { read.next() } else { None };
            records.map_or(Slot::Withheld(length), Slot::Read)
        };
        Ok(lengths.into_iter().map(slot).collect())
    }

    pub async fn get_page(
        &self,
        keys: &[Bytes],
        max_bytes: usize,
    ) -> Result<Vec<Records>, Failure> {
        self.get(&keys[..self.fitting(keys, max_bytes).await?]).await
    }

    pub async fn scan(
        &self,
        span: Span,
        mut after: Option<(i64, Bytes)>,
        max_bytes: usize,
    ) -> Result<Vec<Record>, Failure> {
        let count = max_bytes.div_ceil(SMALL_RECORD_BYTES).clamp(1, PAGE_RECORDS);
        loop {
            let entries = self.entries(span, after.take().as_ref(), count).await?;
            // A key has an entry for each of its positions, and one slot for them all.
            let keys = entries.iter().map(|(_, key)| key).unique().cloned().collect_vec();
            let slots: HashMap<_, _> =
                keys.iter().zip(self.get_page(&keys, max_bytes).await?).collect();
            let (mut page, mut bytes) = (Vec::new(), 0);
            for (position, key) in entries {
                let Some(slot) = slots.get(&key) else { break };
                let record = record_at(slot, position);
                bytes += record.map_or(0, Record::size);
                page.extend(record.cloned());
                after = Some((position, key));
                if bytes >= max_bytes {
                    break;
                }
            }
            // All of the entries may have been purged since they were listed, which is not the end.
            if !page.is_empty() || after.is_none() {
                return Ok(page);
            }
        }
    }

    pub async fn commit(&self, group: &Group) -> Result<Answers, Failure> {
        let acknowledged = self.acknowledged.load(Ordering::SeqCst);
        let mut read = self.keys.watch();
        read.zscore(&self.keys.index, INDEX_MARK).add_command(self.read_slots(group.keys()));
        let (mark, fields): (_, Fields) = read.query_async(&mut self.connection.clone()).await?;
        check_mark(mark)?;
        let count = count_in(&fields).unwrap_or(0);
        let before = decode(group.keys(), self.check(fields, acknowledged)?)?;

        // Even a change that edits nothing is counted. It may be the repeat of one whose reply was
        // lost, and acknowledging it must make the store answerable for that one.
        let (edits, answers) = group.apply(&before);
        let _growing = self.large.prepare(&edits.set_slots).await;
        let (changes, answers) =
            match self.transaction(&edits).run(&self.connection, &self.keys).await {
                Err(Failure::Full(cause)) => {
                    self.commit_when_full(group, &before, count, cause).await?
                }
                changes => {
                    let changes = changes?;
                    self.overdraft.store(0, Ordering::Relaxed);
                    (changes, answers)
                }
            };
        self.acknowledged.fetch_max(changes, Ordering::SeqCst);
        Ok(answers)
    }

    /// Applies the deletes, purges and states of a group, without which no room would ever be made.
    async fn commit_when_full(
        &self,
        group: &Group,
        before: &[Records],
        count: u64,
        cause: String,
    ) -> Result<(u64, Answers), Failure> {
        let (overdraft, full) = (self.overdraft.load(Ordering::Relaxed), Error::Failed(cause));
        let (edits, answers) =
            group.apply_when_full(before, overdraft < MAX_OVERDRAFT_BYTES, &full);
        if answers.iter().all(Result::is_err) {
            return Err(full.into());
        }
        let transaction = self.transaction(&edits);
        let changes = transaction
            .run_beyond_maxmemory(&self.connection, &self.keys, (&self.token, count))
            .await?;
        let bytes = |entries: &[Vec<u8>]| -> usize {
            entries.iter().map(|entry| 2 * entry.len() + TOMBSTONE_BYTES).sum()
        };
        let overdraft = overdraft + bytes(&edits.added_entries);
        self.overdraft
            .store(overdraft.saturating_sub(bytes(&edits.removed_entries)), Ordering::Relaxed);
        Ok((changes, answers))
    }

    fn transaction(&self, edits: &Edits) -> Transaction {
        let Keys { slots, index } = &self.keys;
        let mut transaction = Transaction::default();
        transaction.add_for_each("HSET", slots, &edits.set_slots, |command, (key, slot)| {
            slot_field(command, key).write_arg(slot);
        });
        transaction.add_for_each("HDEL", slots, &edits.removed_slots, |command, key| {
            slot_field(command, key);
        });
        transaction.add_for_each("ZADD", index, &edits.added_entries, |command, entry| {
            command.arg("0").write_arg(entry);
        });
        transaction.add_for_each("ZREM", index, &edits.removed_entries, |command, entry| {
            command.write_arg(entry);
        });
        if let Some(state) = &edits.state {
            transaction.add("HSET", slots).arg("state").arg(&state[..]);
            transaction.add("HDEL", slots).arg("former-id").arg("former-state");
        }
        transaction
    }

    pub async fn entries(
        &self,
        span: Span,
        after: Option<&(i64, Bytes)>,
        count: usize,
    ) -> Result<Vec<(i64, Bytes)>, Failure> {
        let (start, end) = entry_bounds(span, after);
        let [start, end] = [start, end].map(|bound| match bound {
            Bound::Included(entry) => [b"[", &entry[..]].concat(),
            Bound::Excluded(entry) => [b"(", &entry[..]].concat(),
            Bound::Unbounded => b"+".to_vec(),
        });
        let (entries, mark): (Vec<Bytes>, _) = redis::pipe()
            .zrangebylex_limit(&self.keys.index, start, end, 0, count as isize)
            .zscore(&self.keys.index, INDEX_MARK)
            .query_async(&mut self.connection.clone())
            .await?;
        check_mark(mark)?;
        Ok(entries.into_iter().map(decode_entry).collect::<Result<_, _>>()?)
    }

    /// How many of `keys` it takes to fill a page, found without fetching their values.
    async fn fitting(&self, keys: &[Bytes], max_bytes: usize) -> Result<usize, Failure> {
        if keys.len() <= 1 {
            return Ok(keys.len());
        }
        let lengths = self.slot_lengths(&keys.iter().collect_vec()).await?;
        let mut bytes = 0;
        let full = keys.iter().zip(lengths).position(|(key, length)| {
            bytes += key.len() + length;
            bytes >= max_bytes
        });
        Ok(full.map_or(keys.len(), |last| last + 1))
    }

    /// The length of each key's slot, or 0 where that is known to be small.
    pub async fn large_slot_lengths(&self, keys: &[Bytes]) -> Result<Vec<usize>, Failure> {
        let (places, in_doubt): (Vec<_>, Vec<_>) =
            keys.iter().enumerate().filter(|(_, key)| self.large.may_contain(key)).unzip();
        let mut lengths = vec![0; keys.len()];
        for (place, length) in places.into_iter().zip(self.slot_lengths(&in_doubt).await?) {
            lengths[place] = length;
        }
        Ok(lengths)
    }

    pub async fn slot_lengths(&self, keys: &[&Bytes]) -> Result<Vec<usize>, Failure> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let mut pipeline = Pipeline::with_capacity(keys.len());
        for key in keys {
            let mut length = redis::cmd("HSTRLEN");
            slot_field(length.arg(&self.keys.slots), key);
            pipeline.add_command(length);
        }
        Ok(pipeline.query_async(&mut self.connection.clone()).await?)
    }

    /// The start of an `HMGET` whose first two answers are for [`check`](Self::check).
    fn read(&self, fields: usize) -> Cmd {
        let mut read = Cmd::with_capacity(fields + 5, 128 + 32 * fields);
        read.arg("HMGET").arg(&self.keys.slots).arg("session").arg("changes");
        read
    }

    fn read_slots(&self, keys: &[Bytes]) -> Cmd {
        let mut read = self.read(keys.len());
        for key in keys {
            slot_field(&mut read, key);
        }
        read
    }

    async fn fields(&self, read: &Cmd) -> Result<std::vec::IntoIter<Option<Bytes>>, Failure> {
        let acknowledged = self.acknowledged.load(Ordering::SeqCst);
        self.check(read.query_async(&mut self.connection.clone()).await?, acknowledged)
    }

    /// The fields that were asked for, if they come from this session's data with every change
    /// that was acknowledged before the question.
    fn check(
        &self,
        fields: Fields,
        acknowledged: u64,
    ) -> Result<std::vec::IntoIter<Option<Bytes>>, Failure> {
        let changes = count_in(&fields);
        let mut fields = fields.into_iter();
        let ours = fields.next().flatten().is_some_and(|token| token == self.token);
        fields.next();
        if ours && changes >= Some(acknowledged) { Ok(fields) } else { Err(disturbed()) }
    }
}

/// The count of changes among the answers to [`Session::read`].
fn count_in(fields: &Fields) -> Option<u64> {
    str::from_utf8(fields.get(1)?.as_ref()?).ok()?.parse().ok()
}

fn decode(
    keys: &[Bytes],
    slots: impl ExactSizeIterator<Item = Option<Bytes>>,
) -> Result<Vec<Records>, Failure> {
    if slots.len() != keys.len() {
        return Err(Failure::Broken("the server did not answer for every key".into()));
    }
    let mut found = Vec::with_capacity(keys.len());
    for (key, slot) in keys.iter().zip(slots) {
        found.push(decode_slot(key, slot)?);
    }
    Ok(found)
}

fn slot_field<'a>(command: &'a mut Cmd, key: &[u8]) -> &'a mut Cmd {
    let mut field = smallvec::SmallVec::<[u8; 64]>::from_slice(SLOT_PREFIX);
    field.extend_from_slice(key);
    command.write_arg(&field);
    command
}

fn check_mark(mark: Option<f64>) -> Result<(), Failure> {
    mark.map(drop).ok_or_else(disturbed)
}
