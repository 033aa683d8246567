//! `MGET`, `MSET`, `EXISTS` and `DEL`, one key at a time, wherever each lies.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};

use super::{
    Port,
    execute::WRITES_AT_ONCE,
    hangup::Socket,
    memory::{Allowance, WRITE_BYTES},
    outbox::{End, Outbox},
    values,
};
use crate::{
    engine::command::{Call, Reply, Set, table::Spread},
    router::{Error, Inner, tries::Errand},
};

pub async fn run(
    port: &Port,
    each: Spread,
    call: Call,
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<(), End> {
    let (router, keys) = (&*port.router.0, call.keys().cloned().collect());
    let errand = router.begin();
    let work = match each {
        Spread::Get => return values::get_all(router, keys, outbox).await,
        Spread::Exists => exists(router, keys).boxed(),
        Spread::Delete => delete(port, keys, &errand).boxed(),
        Spread::Set => match Set::each(call.words()) {
            Ok(sets) => set(port, sets, &errand).boxed(),
            Err(error) => return outbox.reply(&error).await,
        },
    };
    let outcome = outbox.await_nodes(&errand.held_up, work).await?;
    outbox.reply(&outcome.unwrap_or_else(Reply::error)).await
}

async fn exists(router: &Inner, keys: Vec<Bytes>) -> Result<Reply, Error> {
    let found = router.get_many(&keys, false).await.into_iter();
    found.map(|found| Ok(i64::from(found?.is_some()))).sum::<Result<_, _>>().map(Reply::Integer)
}

async fn delete(port: &Port, keys: Vec<Bytes>, errand: &Errand) -> Result<Reply, Error> {
    let distinct: HashSet<Bytes> = keys.into_iter().collect();
    let deleted = all(port, distinct.into_iter(), |key| port.router.0.delete(key, errand)).await?;
    Ok(Reply::Integer(deleted.into_iter().map(i64::from).sum()))
}

async fn set(port: &Port, sets: Vec<Set>, errand: &Errand) -> Result<Reply, Error> {
    let mut changes: Vec<_> = sets.into_iter().rev().filter_map(Set::plain).collect();
    let mut later = HashSet::new();
    changes.retain(|change| later.insert(change.key.clone()));
    all(port, changes.into_iter(), |change| port.router.0.write(change, errand)).await?;
    Ok(Reply::OK)
}

/// Runs as many writes at once as there is spare memory for. It starts none once one has failed, but
/// lets those under way end, so that none overtakes the client's next command.
pub async fn all<Item, T, Done: Future<Output = Result<T, Error>>>(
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
