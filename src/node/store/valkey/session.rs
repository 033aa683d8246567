//! The commands of one connection, which count only while the hash carries its token.
//!
//! Each transaction watches both keys, and starting a session writes a new token. So a change that
//! is still on its way over a dead connection, or from a replaced process, can no longer apply.

use std::{
    ops::Bound,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use redis::{Cmd, Pipeline, RedisError, RedisWrite, aio::MultiplexedConnection};

use crate::{
    engine::{Span, record::Record},
    node::store::{
        Error, Identity, PAGE_RECORDS, Records,
        encoding::{decode_entry, decode_slot, entry_bounds},
        group::{Answers, Edits, Group},
    },
};

/// Starts the field of a slot, and of nothing else.
const SLOT_PREFIX: &[u8] = b":";
/// Sorts before every entry, and shows that the index is the one that was made with the hash.
pub const INDEX_MARK: &str = "";

/// A scan lists no more entries than a page could hold of records of this size.
const SMALL_RECORD_BYTES: usize = 128;

/// The only two keys that a store touches.
#[derive(Clone)]
pub struct Keys {
    pub slots: String,
    pub index: String,
}

impl Keys {
    pub fn of(identity: Identity<'_>) -> Self {
        let name = |part| format!("shardmap:{identity}:{part}");
        Self { slots: name("slots"), index: name("index") }
    }

    /// Starts a pipeline after which the next transaction applies only if neither key changed.
    pub fn watch(&self) -> Pipeline {
        let mut pipeline = redis::pipe();
        pipeline.cmd("UNWATCH").ignore();
        pipeline.cmd("WATCH").arg(&self.slots).arg(&self.index).ignore();
        pipeline
    }
}

pub enum Failure {
    /// Nothing more can be learned or done in this session.
    Broken(String),
    /// The call failed and left no doubt behind.
    Clean(Error),
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        // A server whose memory or disk is full would refuse a new session, but can still be read.
        let replies = error.clone().into_server_errors().unwrap_or_default();
        match replies.iter().find(|(_, reply)| matches!(reply.code(), "OOM" | "MISCONF")) {
            Some((_, full)) => Self::Clean(Error::failed(full)),
            None => Self::Broken(error.to_string()),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Clean(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Broken(cause) => Self::Failed(cause),
            Failure::Clean(error) => error,
        }
    }
}

pub struct Session {
    pub connection: MultiplexedConnection,
    pub keys: Keys,
    pub token: String,
    /// The highest count of changes that the server has acknowledged to this process.
    pub acknowledged: Arc<AtomicU64>,
}

type Fields = Vec<Option<Bytes>>;

impl Session {
    pub async fn state(&self) -> Result<Option<Bytes>, Failure> {
        let mut read = self.read(0);
        read.arg("state");
        Ok(self.fields(&read).await?.next().flatten())
    }

    pub async fn get(&self, keys: &[Bytes]) -> Result<Vec<Records>, Failure> {
        decode(keys, self.fields(&self.read_slots(keys)).await?)
    }

    pub async fn scan(
        &self,
        span: Span,
        mut after: Option<(i64, Bytes)>,
        max_bytes: usize,
    ) -> Result<Vec<Record>, Failure> {
        let count = max_bytes.div_ceil(SMALL_RECORD_BYTES).clamp(1, PAGE_RECORDS);
        loop {
            let (positions, mut keys) = self.entries(span, after.as_ref(), count).await?;
            keys.truncate(self.fitting(&keys, max_bytes).await?);
            let slots = self.get(&keys).await?;
            let page: Vec<Record> = (slots.into_iter().zip(&positions))
                .filter_map(|(slot, &at)| slot.into_iter().find(|held| held.position == at))
                .collect();
            after = positions.into_iter().zip(keys).next_back();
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
        let (mark, fields) = read.query_async(&mut self.connection.clone()).await?;
        check_mark(mark)?;
        let before = decode(group.keys(), self.check(fields, acknowledged)?)?;

        let (edits, answers) = group.apply(&before);
        let done: Option<(u64,)> =
            self.transaction(edits).query_async(&mut self.connection.clone()).await?;
        let (changes,) = done.ok_or_else(disturbed)?;
        self.acknowledged.fetch_max(changes, Ordering::SeqCst);
        Ok(answers)
    }

    /// Counts even a change that edits nothing: its answer may rest on one that was in doubt.
    fn transaction(&self, edits: Edits) -> Pipeline {
        let Keys { slots, index } = &self.keys;
        let mut pipeline = redis::pipe();
        pipeline.atomic().hincr(slots, "changes", 1);
        add_for_each(&mut pipeline, "HSET", slots, &edits.set_slots, |command, (key, slot)| {
            slot_field(command, key).write_arg(slot);
        });
        add_for_each(&mut pipeline, "HDEL", slots, &edits.removed_slots, |command, key| {
            slot_field(command, key);
        });
        add_for_each(&mut pipeline, "ZADD", index, &edits.added_entries, |command, entry| {
            command.arg("0").write_arg(entry);
        });
        add_for_each(&mut pipeline, "ZREM", index, &edits.removed_entries, |command, entry| {
            command.write_arg(entry);
        });
        if let Some(state) = &edits.state {
            pipeline.hset(slots, "state", &state[..]).ignore();
        }
        pipeline
    }

    async fn entries(
        &self,
        span: Span,
        after: Option<&(i64, Bytes)>,
        count: usize,
    ) -> Result<(Vec<i64>, Vec<Bytes>), Failure> {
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
        let mut pipeline = Pipeline::with_capacity(keys.len());
        for key in keys {
            let mut length = redis::cmd("HSTRLEN");
            slot_field(length.arg(&self.keys.slots), key);
            pipeline.add_command(length);
        }
        let lengths: Vec<usize> = pipeline.query_async(&mut self.connection.clone()).await?;
        let mut bytes = 0;
        let full = keys.iter().zip(lengths).position(|(key, length)| {
            bytes += key.len() + length;
            bytes >= max_bytes
        });
        Ok(full.map_or(keys.len(), |last| last + 1))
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
        let mut fields = fields.into_iter();
        let ours = fields.next().flatten().is_some_and(|token| token == self.token);
        let changes = fields.next().flatten().and_then(|n| str::from_utf8(&n).ok()?.parse().ok());
        if ours && changes >= Some(acknowledged) { Ok(fields) } else { Err(disturbed()) }
    }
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

/// Adds one command with arguments for each of `items`, unless there are none.
fn add_for_each<T>(
    pipeline: &mut Pipeline,
    name: &str,
    key: &str,
    items: &[T],
    arguments: impl Fn(&mut Cmd, &T),
) {
    if !items.is_empty() {
        let mut command = redis::cmd(name);
        command.arg(key);
        items.iter().for_each(|item| arguments(&mut command, item));
        pipeline.add_command(command).ignore();
    }
}

fn check_mark(mark: Option<f64>) -> Result<(), Failure> {
    mark.map(drop).ok_or_else(disturbed)
}

pub fn disturbed() -> Failure {
    Failure::Broken("something else changed the store's keys".into())
}
