//! The commands of one connection, which count only while the hash carries its token.
//!
//! Each transaction watches the keys, and starting a session writes a new token. So a change that
//! is still on its way over a dead connection, or from a replaced process, can no longer apply.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use bytes::Bytes;
use itertools::Itertools;
use redis::{Cmd, FromRedisValue, Pipeline, RedisWrite, Value, aio::MultiplexedConnection};
use tokio::sync::Mutex;

use super::{
    failure::{Failure, disturbed},
    keys::{Keys, SLOT_PREFIX},
    large::LargeSlots,
};
use crate::{
    engine::{Span, record::Record},
    node::store::{
        Entry, Opened, PAGE_RECORDS, Records, SMALL_BYTES, Slot, encoding::decode_slot,
        group::record_at,
    },
};

/// A scan lists no more entries than a page could hold of records of this size.
const SMALL_RECORD_BYTES: usize = 128;
/// The most that a read may fetch in vain, if every slot turns out to be as large as a small one can be.
const UNMEASURED_BYTES: usize = 1 << 20;

pub struct Session {
    pub connection: MultiplexedConnection,
    pub keys: Keys,
    pub token: String,
    /// The highest count of changes that the server has acknowledged to this process.
    pub acknowledged: Arc<AtomicU64>,
    /// How many of those only started a session.
    pub claims: u64,
    pub run_id: String,
    /// Held from a watch to its transaction, as a connection has one set of watched keys.
    pub writing: Mutex<()>,
    /// About how many entries the packer has yet to pack.
    pub loosened: AtomicUsize,
    /// The mean size of the small slots of the last page. Measuring each would double a page's cost.
    pub usual_bytes: AtomicUsize,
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
        let lengths = self.large_slot_lengths(keys).await?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < keys.len() && (bytes < max_bytes || page.is_empty()) {
            let count = self.fitting(&lengths[page.len()..], max_bytes - bytes);
            let turn = self.get(&keys[page.len()..][..count]).await?;
            let sizes = turn.iter().map(|it| it.iter().map(Record::size).sum::<usize>());
            let small_bytes: usize = sizes.clone().filter(|&size| size <= SMALL_BYTES).sum();
            self.usual_bytes.store(small_bytes / count, Ordering::Relaxed);
            let wanted = sizes.take_while_inclusive(|size| {
                bytes += size;
                bytes < max_bytes
            });
            let wanted = wanted.count();
            page.extend(turn.into_iter().take(wanted));
        }
        Ok(page)
    }

    /// How many slots of these lengths are likely to fill `room`, and cannot go far beyond it.
    fn fitting(&self, lengths: &[usize], room: usize) -> usize {
        let (usual, mut likely, mut most) = (self.usual_bytes.load(Ordering::Relaxed), 0, 0);
        let fitting = lengths.iter().take_while_inclusive(|&&length| {
            likely += if length == 0 { usual } else { length };
            most += if length == 0 { SMALL_BYTES } else { length };
            likely < room && most < room.saturating_add(UNMEASURED_BYTES)
        });
        fitting.count()
    }

    pub async fn scan(
        &self,
        span: Span,
        mut after: Option<Entry>,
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

    /// Begins a transaction. Returns the count of changes, and the records of `keys`.
    pub async fn watch(&self, keys: &[Bytes]) -> Result<(u64, Vec<Records>), Failure> {
        Ok(self.checked::<()>(self.keys.watch(), keys).await?.1)
    }

    /// The answers to `read`, and then the count of changes and the records of `keys`, if all three
    /// of the store's keys are still this session's.
    pub async fn checked<T: FromRedisValue>(
        &self,
        mut read: Pipeline,
        keys: &[Bytes],
    ) -> Result<(T, (u64, Vec<Records>)), Failure> {
        let acknowledged = self.acknowledged.load(Ordering::SeqCst);
        self.keys.read_marks(&mut read).add_command(self.read_slots(keys));
        let mut answers: Vec<Value> = read.query_async(&mut self.connection.clone()).await?;
        let own = answers.split_off(answers.len().saturating_sub(3));
        let (Some::<f64>(_), Some::<f64>(_), fields) = parse(own)? else { return Err(disturbed()) };
        let count = count_in(&fields).unwrap_or(0);
        Ok((parse(answers)?, (count, decode(keys, self.check(fields, acknowledged)?)?)))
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

fn parse<T: FromRedisValue>(answers: Vec<Value>) -> redis::RedisResult<T> {
    Ok(redis::from_redis_value(Value::Array(answers))?)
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

pub fn slot_field<'a>(command: &'a mut Cmd, key: &[u8]) -> &'a mut Cmd {
    let mut field = smallvec::SmallVec::<[u8; 64]>::from_slice(SLOT_PREFIX);
    field.extend_from_slice(key);
    command.write_arg(&field);
    command
}
