//! Carries commands out, together where no client could tell the difference from its replies.

use std::{
    collections::HashSet,
    slice,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use tokio::time::Instant;

use super::{
    Port,
    command::{Data, Write},
    hangup::Socket,
    memory::{Allowance, WRITE_BYTES},
    outbox::{End, Outbox},
    reply::Reply,
    values,
};
use crate::{
    engine::record::Record,
    router::{Error, Explanation, Inner, PutOptions, write::Call},
};

const READS_AT_ONCE: usize = 64;
const WRITES_AT_ONCE: usize = 1024;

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

    /// Runs the commands, and adds their replies.
    pub async fn finish(
        self,
        port: &Port,
        outbox: &mut Outbox<'_, impl Socket>,
    ) -> Result<(), End> {
        let (name, count) = match &self {
            Self::Empty => return Ok(()),
            Self::Gets(keys) => ("get", keys.len()),
            Self::Sets(writes, _) => ("set", writes.len()),
            Self::Alone(data) => (data.name(), 1),
        };
        let (router, began) = (&*port.router.0, Instant::now());
        match self {
            Self::Empty => {}
            Self::Gets(keys) => values::get_each(router, keys, outbox).await?,
            Self::Sets(writes, _) => {
                let call = router.begin();
                let sets = stream::iter(writes).map(|write| set(router, write, &call));
                let sets = sets.buffered(WRITES_AT_ONCE).collect::<Vec<_>>();
                for outcome in outbox.await_nodes(&call.held_up, sets).await? {
                    outbox.reply(&outcome.unwrap_or_else(Reply::error)).await?;
                }
            }
            // Boxed, so that rare commands do not enlarge the future of every GET.
            Self::Alone(data) => Box::pin(alone(port, data, outbox)).await?,
        }
        port.metrics.note_commands(name, count, began.elapsed());
        outbox.hurry(began)
    }
}

async fn alone(port: &Port, data: Data, outbox: &mut Outbox<'_, impl Socket>) -> Result<(), End> {
    let router = &*port.router.0;
    let call = router.begin();
    let work = match data {
        Data::Get(key) => return values::get_each(router, vec![key], outbox).await,
        Data::MGet(keys) => return values::get_all(router, keys, outbox).await,
        Data::Set(write) => set(router, write, &call).boxed(),
        Data::Ttl(key) => ttl(router, key).boxed(),
        Data::Exists(keys) => exists(router, keys).boxed(),
        Data::Del(keys) => delete(port, keys, &call).boxed(),
        Data::MSet(writes) => set_all(port, writes, &call).boxed(),
        Data::Explain(key) => router.explain(key).map_ok(explained).boxed(),
    };
    let outcome = outbox.await_nodes(&call.held_up, work).await?;
    outbox.reply(&outcome.unwrap_or_else(Reply::error)).await
}

async fn ttl(router: &Inner, key: Bytes) -> Result<Reply, Error> {
    let found = router.get_many(slice::from_ref(&key), false).await.swap_remove(0)?;
    Ok(Reply::Integer(found.map_or(-2, |record| seconds_left(record, router.clock.now().earliest))))
}

async fn exists(router: &Inner, keys: Vec<Bytes>) -> Result<Reply, Error> {
    let found = router.get_many(&keys, false).await.into_iter();
    found.map(|found| Ok(i64::from(found?.is_some()))).sum::<Result<_, _>>().map(Reply::Integer)
}

async fn delete(port: &Port, keys: Vec<Bytes>, call: &Call) -> Result<Reply, Error> {
    let distinct: HashSet<Bytes> = keys.into_iter().collect();
    let delete = |key| port.router.0.write(key, None, PutOptions::default(), call);
    let deleted = all(port, distinct.into_iter(), delete).await?;
    Ok(Reply::Integer(deleted.into_iter().map(i64::from).sum()))
}

async fn set(router: &Inner, write: Write, call: &Call) -> Result<Reply, Error> {
    let Write { key, value, position, ttl } = write;
    router.write(key, Some(value), PutOptions { position, ttl }, call).await?;
    Ok(Reply::OK)
}

async fn set_all(port: &Port, mut writes: Vec<Write>, call: &Call) -> Result<Reply, Error> {
    let mut later = HashSet::new();
    writes.reverse();
    writes.retain(|write| later.insert(write.key.clone()));
    all(port, writes.into_iter(), |write| set(&port.router.0, write, call)).await?;
    Ok(Reply::OK)
}

/// Runs as many writes at once as there is spare memory for. It starts none once one has failed, but
/// lets those under way end, so that none overtakes the client's next command.
async fn all<Item, T, Done: Future<Output = Result<T, Error>>>(
    port: &Port,
    items: impl ExactSizeIterator<Item = Item>,
    write: impl FnMut(Item) -> Done,
) -> Result<Vec<T>, Error> {
    let mut memory = Allowance::new(&port.budget.writes);
    let mut at_once = items.len().clamp(1, WRITES_AT_ONCE);
    while !memory.try_grow(at_once * WRITE_BYTES) {
        at_once /= 2;
    }
    let has_failed = AtomicBool::new(false);
    let writes = items.take_while(|_| !has_failed.load(Relaxed)).map(write);
    let mut outcomes = stream::iter(writes).buffer_unordered(at_once);
    let mut ended = Vec::new();
    while let Some(outcome) = outcomes.next().await {
        has_failed.fetch_or(outcome.is_err(), Relaxed);
        ended.push(outcome);
    }
    ended.into_iter().collect()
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
