//! Carries commands out, together where no client could tell the difference from its replies.

use std::{collections::HashSet, mem};

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, stream};
use tokio::sync::Notify;

use super::{
    command::{Data, Write},
    reply::{Protocol, Reply},
};
use crate::{
    engine::record::Record,
    router::{Error, Explanation, PutOptions, Router},
};

/// Few, because each may bring back the largest value.
const READS_AT_ONCE: usize = 64;
const WRITES_AT_ONCE: usize = 1024;
const MAX_MGET_BYTES: usize = 16 << 20;

/// Consecutive commands of a pipeline that run as one.
#[derive(Default)]
pub enum Run {
    #[default]
    Empty,
    Gets(Vec<Bytes>),
    /// With their keys, which all differ.
    Sets(Vec<Write>, HashSet<Bytes>),
    Alone(Data),
}

impl Run {
    pub fn admits(&self, next: &Data) -> bool {
        match (self, next) {
            (Self::Empty, _) => true,
            (Self::Gets(keys), Data::Get(_)) => keys.len() < READS_AT_ONCE,
            (Self::Sets(_, keys), Data::Set(write)) => {
                keys.len() < WRITES_AT_ONCE && !keys.contains(&write.key)
            }
            _ => false,
        }
    }

    /// Adds a command that it [`admits`](Self::admits).
    pub fn push(&mut self, next: Data) {
        match (&mut *self, next) {
            (Self::Gets(keys), Data::Get(key)) => keys.push(key),
            (Self::Sets(writes, keys), Data::Set(write)) => {
                keys.insert(write.key.clone());
                writes.push(write);
            }
            (_, Data::Get(key)) => *self = Self::Gets(vec![key]),
            (_, Data::Set(write)) => {
                let keys = HashSet::from([write.key.clone()]);
                *self = Self::Sets(vec![write], keys);
            }
            (_, other) => *self = Self::Alone(other),
        }
    }

    /// Runs the commands, appends their replies and is empty again. It tells `held_up` when a write
    /// has to wait for a node that has failed.
    pub async fn finish(
        &mut self,
        router: &Router,
        held_up: &Notify,
        protocol: Protocol,
        output: &mut BytesMut,
    ) {
        let mut send = |outcome: Result<Reply, Error>| {
            outcome.unwrap_or_else(Reply::error).encode(protocol, output);
        };
        match mem::take(self) {
            Self::Empty => {}
            Self::Gets(keys) => {
                router.get_many(&keys).await.into_iter().for_each(|found| send(found.map(value)));
            }
            Self::Sets(writes, _) => {
                let sets = writes.into_iter().map(|write| set(router, held_up, write));
                let outcomes = stream::iter(sets).buffered(sets_at_once(router));
                outcomes.collect::<Vec<_>>().await.into_iter().for_each(send);
            }
            // Boxed, so that rare commands do not enlarge the future of every GET.
            Self::Alone(data) => send(Box::pin(alone(router, held_up, data)).await),
        }
    }
}

async fn alone(router: &Router, held_up: &Notify, data: Data) -> Result<Reply, Error> {
    Ok(match data {
        Data::Get(key) => value(router.get(key).await?),
        Data::Set(write) => set(router, held_up, write).await?,
        Data::Ttl(key) => {
            let left = |record| seconds_left(record, router.0.clock.now().earliest);
            Reply::Integer(router.get(key).await?.map_or(-2, left))
        }
        Data::Exists(keys) => {
            let mut count = 0;
            for keys in keys.chunks(READS_AT_ONCE) {
                for found in router.get_many(keys).await {
                    count += i64::from(found?.is_some());
                }
            }
            Reply::Integer(count)
        }
        Data::MGet(keys) => get_all(router, &keys).await?,
        Data::Del(keys) => {
            let distinct: HashSet<Bytes> = keys.into_iter().collect();
            let delete = |key| router.0.write_watched(key, None, PutOptions::default(), held_up);
            // A delete reads the value first.
            let deleted = all(distinct, READS_AT_ONCE, delete).await?;
            Reply::Integer(deleted.into_iter().map(i64::from).sum())
        }
        Data::MSet(mut writes) => {
            let mut later = HashSet::new();
            writes.reverse();
            writes.retain(|write| later.insert(write.key.clone()));
            all(writes, sets_at_once(router), |write| set(router, held_up, write)).await?;
            Reply::OK
        }
        Data::Explain(key) => explained(router.explain(key).await?),
    })
}

/// Where a key does not tell its position, a write looks first, and a node may send the old value.
fn sets_at_once(router: &Router) -> usize {
    if router.0.table.view().placement().uses_filters() { READS_AT_ONCE } else { WRITES_AT_ONCE }
}

/// Lets every write end even if one fails, so that none overtakes the client's next command.
async fn all<Item, T, Done: Future<Output = Result<T, Error>>>(
    items: impl IntoIterator<Item = Item>,
    at_once: usize,
    write: impl FnMut(Item) -> Done,
) -> Result<Vec<T>, Error> {
    let outcomes = stream::iter(items).map(write).buffer_unordered(at_once);
    outcomes.collect::<Vec<_>>().await.into_iter().collect()
}

async fn set(router: &Router, held_up: &Notify, write: Write) -> Result<Reply, Error> {
    let Write { key, value, position, ttl } = write;
    router.0.write_watched(key, Some(value), PutOptions { position, ttl }, held_up).await?;
    Ok(Reply::OK)
}

async fn get_all(router: &Router, keys: &[Bytes]) -> Result<Reply, Error> {
    let (mut values, mut bytes) = (Vec::with_capacity(keys.len()), 0);
    for keys in keys.chunks(READS_AT_ONCE) {
        for found in router.get_many(keys).await {
            let found = found?;
            bytes += found.as_ref().map_or(0, Record::size);
            values.push(value(found));
        }
        if bytes > MAX_MGET_BYTES {
            let limit = format!("the reply would have more than {MAX_MGET_BYTES} bytes");
            return Ok(Reply::error(limit));
        }
    }
    Ok(Reply::Array(values))
}

fn value(found: Option<Record>) -> Reply {
    found.and_then(|record| record.value).map_or(Reply::Null, Reply::Bulk)
}

/// Rounded to the nearest, as in Redis.
fn seconds_left(record: Record, now_ms: u64) -> i64 {
    let left_ms = record.expires_at.map(|expiry| expiry.saturating_sub(now_ms));
    left_ms.map_or(-1, |ms| (ms.saturating_add(500) / 1000).cast_signed())
}

fn explained(Explanation { sequence, position, shards, readers, nodes }: Explanation) -> Reply {
    let texts = |texts: Vec<String>| Reply::Array(texts.into_iter().map(Reply::text).collect());
    let findings = nodes.into_iter().map(|(node, finding)| match finding {
        Ok(finding) => format!("{node}: {finding}"),
        Err(error) => error.to_string(),
    });
    Reply::Map(vec![
        ("sequence", Reply::Integer(sequence.cast_signed())),
        ("position", position.map_or(Reply::Null, Reply::Integer)),
        ("shards", texts(shards)),
        ("readers", texts(readers)),
        ("nodes", texts(findings.collect())),
    ])
}
