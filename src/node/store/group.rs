//! Group commit for both stores. Changes queue in order, and all that wait share one transaction.
//!
//! With one writer, a store can read the slots that a group touches, have the outcome worked out
//! here, and write it back. So neither store compares versions itself.

use std::{
    collections::HashMap,
    iter::zip,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use itertools::{
    Either::{Left, Right},
    Itertools,
};
use tokio::sync::{mpsc, oneshot};

use super::{Entry, Error, PAGE_RECORDS, Records, encoding::encode_slot};
use crate::engine::record::{Record, Version};

const QUEUED_CHANGES: usize = 1024;
/// A group stops growing at either of these, since it is in memory several times over, and reads of
/// Valkey wait behind it. The bytes are those of its records, and of the slots that they go into.
const GROUP_RECORDS: usize = 4096;
const GROUP_BYTES: usize = 4 << 20;

pub enum Mutation {
    Put(Vec<Record>),
    Purge(Vec<Record>),
    /// Removes these records, whatever their versions.
    Clear(Vec<Entry>),
    SaveState(Bytes),
}

impl Mutation {
    /// The key of each record.
    fn keys(&self) -> impl ExactSizeIterator<Item = &Bytes> {
        match self {
            Self::Put(records) | Self::Purge(records) => Left(records.iter().map(|it| &it.key)),
            Self::Clear(entries) => Right(Left(entries.iter().map(|(_, key)| key))),
            Self::SaveState(_) => Right(Right(std::iter::empty())),
        }
    }
}

/// For each change of a group, what its caller is told.
pub type Answers = Vec<Result<Vec<Version>, Error>>;

/// Makes groups durable.
pub trait Commit: Send + Sync + 'static {
    /// A group stops growing at this many records, too.
    fn record_limit(&self) -> usize {
        usize::MAX
    }

    /// Applies all of the changes that it answers for with success, or none of them.
    fn commit(self: Arc<Self>, group: Group)
    -> impl Future<Output = Result<Answers, Error>> + Send;
}

struct Waiting {
    change: Mutation,
    bytes: usize,
    reply: oneshot::Sender<Result<Vec<Version>, Error>>,
}

/// The way in to a store's one writer, which ends when this is dropped.
pub struct Queue(mpsc::Sender<Waiting>);

impl Queue {
    pub fn new(store: &Arc<impl Commit>) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUED_CHANGES);
        tokio::spawn(write(Arc::downgrade(store), receiver));
        Self(sender)
    }

    /// Returns once every change before it is over.
    pub async fn flush(&self) {
        _ = self.submit(Mutation::Put(Vec::new()), 0).await;
    }

    pub async fn save_state(&self, state: Bytes) -> Result<(), Error> {
        let bytes = state.len();
        self.submit(Mutation::SaveState(state), bytes).await.map(drop)
    }

    /// Applies a change in pieces that fit a group. `slot_bytes` has, for each record, what a commit
    /// will have to read of its key: a small delete may replace a large value.
    pub async fn apply(
        &self,
        change: fn(Vec<Record>) -> Mutation,
        records: Vec<Record>,
        slot_bytes: Vec<usize>,
        record_limit: usize,
    ) -> Result<Vec<Version>, Error> {
        let mut rest = records.into_iter().zip(slot_bytes).peekable();
        let (mut versions, limit) = (Vec::new(), record_limit.min(PAGE_RECORDS));
        loop {
            let (mut piece, mut bytes) = (Vec::with_capacity(rest.len().min(limit)), 0);
            while let Some((record, slot_bytes)) = rest.next_if(|(next, _)| {
                piece.len() < limit && bytes < GROUP_BYTES || continues_transaction(&piece, next)
            }) {
                bytes += record.size() + slot_bytes;
                piece.push(record);
            }
            versions.extend(self.submit(change(piece), bytes).await?);
            if rest.len() == 0 {
                return Ok(versions);
            }
        }
    }

    /// Removes the records of as many of `entries` as fit a group, and returns the last of them.
    pub async fn clear(
        &self,
        mut entries: Vec<Entry>,
        slot_bytes: Vec<usize>,
    ) -> Result<Option<Entry>, Error> {
        let mut bytes = 0;
        let fitting = entries.iter().zip(slot_bytes).take_while_inclusive(|((_, key), slot)| {
            bytes += key.len() + slot;
            bytes < GROUP_BYTES
        });
        entries.truncate(fitting.count());
        let last = entries.last().cloned();
        self.submit(Mutation::Clear(entries), bytes).await.map(|_| last)
    }

    async fn submit(&self, change: Mutation, bytes: usize) -> Result<Vec<Version>, Error> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Waiting { change, bytes, reply }).await.map_err(Error::failed)?;
        answer.await.map_err(Error::failed)?
    }
}

/// The writes of a transaction follow each other, and have one position and one time.
fn continues_transaction(piece: &[Record], next: &Record) -> bool {
    piece.last().is_some_and(|last| {
        (last.position, last.version.time) == (next.position, next.version.time)
            && last.version.id() != next.version.id()
    })
}

pub fn keys_of(records: &[Record]) -> Vec<Bytes> {
    records.iter().map(|record| record.key.clone()).collect()
}

async fn write(store: Weak<impl Commit>, mut queue: mpsc::Receiver<Waiting>) {
    while let Some(first) = queue.recv().await {
        let Some(store) = store.upgrade() else { return };
        let waiting = gather(first, &mut queue, store.record_limit().min(GROUP_RECORDS));
        let (changes, replies): (Vec<_>, Vec<_>) =
            waiting.into_iter().map(|it| (it.change, it.reply)).unzip();
        let mut outcome = store.commit(Group::new(changes)).await.map(Vec::into_iter);
        for reply in replies {
            _ = reply.send(match &mut outcome {
                Ok(answers) => answers.next().unwrap_or(Ok(Vec::new())),
                Err(error) => Err(error.clone()),
            });
        }
    }
}

fn gather(first: Waiting, queue: &mut mpsc::Receiver<Waiting>, max_records: usize) -> Vec<Waiting> {
    let (mut records, mut bytes) = (0, 0);
    std::iter::successors(Some(first), |last| {
        records += last.change.keys().len();
        bytes += last.bytes;
        (records < max_records && bytes < GROUP_BYTES).then(|| queue.try_recv().ok())?
    })
    .collect()
}

/// Changes that share a transaction.
pub struct Group {
    changes: Vec<Mutation>,
    keys: Vec<Bytes>,
    /// For each record of each change in turn, the place of its key in `keys`.
    places: Vec<usize>,
}

/// What a store writes for a group.
#[derive(Default)]
pub struct Edits {
    pub set_slots: Vec<(Bytes, Vec<u8>)>,
    pub removed_slots: Vec<Bytes>,
    pub added_entries: Vec<Entry>,
    pub removed_entries: Vec<Entry>,
    pub state: Option<Bytes>,
    /// About how much room the records that it removes took, less those that it adds.
    pub freed_bytes: i64,
}

impl Group {
    fn new(changes: Vec<Mutation>) -> Self {
        let mut keys = Vec::new();
        let mut seen = HashMap::with_capacity(changes.iter().map(|c| c.keys().len()).sum());
        let places = (changes.iter().flat_map(Mutation::keys))
            .map(|key| {
                *seen.entry(key).or_insert_with(|| {
                    keys.push(key.clone());
                    keys.len() - 1
                })
            })
            .collect();
        Self { changes, keys, places }
    }

    /// The distinct keys that it touches.
    pub fn keys(&self) -> &[Bytes] {
        &self.keys
    }

    /// Whether it asks for nothing but that the changes before it are over.
    pub fn is_empty(&self) -> bool {
        self.changes.iter().all(|change| matches!(change, Mutation::Put(none) if none.is_empty()))
    }

    /// Its outcome on a store where [`keys`](Self::keys) have the records `before`.
    pub fn apply(&self, before: &[Records]) -> (Edits, Answers) {
        self.apply_admitted(before, |_, _| Ok(()))
    }

    /// The same on a store that is `full`, which takes no new value but must still be able to shrink.
    /// It takes a tombstone where there is no record to replace only if it `may_grow`.
    pub fn apply_when_full(
        &self,
        before: &[Records],
        may_grow: bool,
        full: &Error,
    ) -> (Edits, Answers) {
        self.apply_admitted(before, |new, held| {
            let fits = match find(held, new.position) {
                Ok(place) => new.value.is_none() || new.version <= held[place].version,
                Err(_) => new.value.is_none() && may_grow,
            };
            if fits { Ok(()) } else { Err(full.clone()) }
        })
    }

    fn apply_admitted(
        &self,
        before: &[Records],
        admit: impl Fn(&Record, &Records) -> Result<(), Error>,
    ) -> (Edits, Answers) {
        let mut after = before.to_vec();
        let mut edits = Edits::default();
        let mut places = &self.places[..];
        let mut answers = Answers::with_capacity(self.changes.len());
        for change in &self.changes {
            let own = places.split_off(..change.keys().len()).unwrap_or_default();
            if let Mutation::Put(records) = change
                && let Err(refusal) =
                    zip(records, own).try_for_each(|(new, &at)| admit(new, &after[at]))
            {
                answers.push(Err(refusal));
                continue;
            }
            let mut versions = Vec::new();
            match change {
                Mutation::Put(records) => {
                    versions.extend(zip(records, own).map(|(new, &at)| merge(&mut after[at], new)));
                }
                Mutation::Purge(records) => zip(records, own).for_each(|(old, &at)| {
                    after[at].retain(|held| stamp(held) != stamp(old));
                }),
                Mutation::Clear(entries) => zip(entries, own).for_each(|((position, _), &at)| {
                    after[at].retain(|held| held.position != *position);
                }),
                Mutation::SaveState(state) => edits.state = Some(state.clone()),
            }
            answers.push(Ok(versions));
        }
        for (key, before, after) in itertools::izip!(&self.keys, before, &after) {
            edits.replace(key, before, after);
        }
        (edits, answers)
    }
}

impl Edits {
    fn replace(&mut self, key: &Bytes, before: &[Record], after: &[Record]) {
        if before == after {
            return;
        }
        let room = |record: &Record| (record.size() + Record::OVERHEAD_BYTES) as i64;
        self.freed_bytes +=
            before.iter().map(room).sum::<i64>() - after.iter().map(room).sum::<i64>();
        self.added_entries.extend(entries_only_in(after, before));
        self.removed_entries.extend(entries_only_in(before, after));
        match after {
            [] => self.removed_slots.push(key.clone()),
            _ => self.set_slots.push((key.clone(), encode_slot(after))),
        }
    }
}

fn entries_only_in(these: &[Record], those: &[Record]) -> impl Iterator<Item = Entry> {
    (these.iter().filter(|record| find(those, record.position).is_err()))
        .map(|record| (record.position, record.key.clone()))
}

fn merge(held: &mut Records, new: &Record) -> Version {
    match find(held, new.position) {
        Ok(place) if held[place].version >= new.version => return held[place].version,
        Ok(place) => held[place] = new.clone(),
        Err(place) => held.insert(place, new.clone()),
    }
    new.version
}

/// The one of a key's records that lies at `position`.
pub fn record_at(records: &[Record], position: i64) -> Option<&Record> {
    find(records, position).ok().map(|place| &records[place])
}

fn find(records: &[Record], position: i64) -> Result<usize, usize> {
    records.binary_search_by_key(&position, |record| record.position)
}

fn stamp(record: &Record) -> (i64, Version) {
    (record.position, record.version)
}
