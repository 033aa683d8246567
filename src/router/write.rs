//! Drives the engine's [`Write`]: carries each round's messages, and starts over when one fails.

use std::{slice, sync::atomic::Ordering::Relaxed};

use bytes::Bytes;
use futures::{TryFutureExt, future::try_join_all};
use tokio::time::Instant;

use super::{
    Error, Inner,
    read::{Miss, Try, Want},
    routing::position_of,
    tries::Errand,
};
use crate::{
    engine::{
        clock::Now,
        protocol::{
            View,
            replication::Route,
            router::{Change, Found, Purpose, Round, Write, next_version_time},
        },
        record::{MAX_VALUE_BYTES, Record, Version},
    },
    wire::{
        MAX_BATCH,
        proto::{self, Failure, Request},
    },
};

/// Why records have not reached all of their holders.
pub(super) enum Unsent {
    Unroutable(Error),
    Failed(String, Box<Failure>),
}

impl From<Unsent> for Error {
    fn from(unsent: Unsent) -> Self {
        match unsent {
            Unsent::Unroutable(error) => error,
            Unsent::Failed(_, failure) if failure.outcome_unknown => {
                Self::OutcomeUnknown(failure.message)
            }
            Unsent::Failed(node, failure) => Self::Node { node, cause: failure.message },
        }
    }
}

impl Inner {
    /// Returns whether the key was live, if it looked.
    pub(super) async fn write(&self, change: Change, errand: &Errand) -> Result<bool, Error> {
        self.metrics.writes.inc();
        let (mut tries, now, key) = (self.tries(errand), self.clock.now(), change.key.clone());
        let change = placed(&tries.view, change)?;
        let mut write = Write::new(change, self.next_version(now), tries.view.placement(), now);
        while let Err(error) = self.try_write(tries.current(), &key, &mut write, errand).await {
            tries.after(error, write.is_in_doubt()).await?;
        }
        Ok(write.was_live())
    }

    pub(super) async fn delete(&self, key: Bytes, errand: &Errand) -> Result<bool, Error> {
        self.write(Change::new(key, None, None, None, self.clock.now()), errand).await
    }

    /// Every round waits for a node, so the deadline ends even a write that never settles.
    async fn try_write(
        &self,
        how: Try<'_>,
        key: &Bytes,
        write: &mut Write,
        errand: &Errand,
    ) -> Result<(), Error> {
        let Try { view, deadline, .. } = how;
        let mut round = write.start(view, self.clock.now())?;
        loop {
            round = match round {
                Round::LookUp(survey) => {
                    let found = self.find(key, Purpose::Write(survey), how).await?;
                    write.handle_found(view, &found, self.clock.now())?
                }
                Round::Send(records) => {
                    let sent = self.send(view, write.route(view), &records, deadline).await;
                    if let Err(Unsent::Failed(_, failure)) = &sent {
                        // Of several records, another may have arrived.
                        if view.is_replicated() && !(failure.untouched && records.len() == 1) {
                            write.handle_doubt();
                        }
                        if failure.of_follower {
                            errand.held_up.notify_one();
                        }
                    }
                    write.handle_held(view, sent?, self.clock.now())?
                }
                Round::Done => return Ok(()),
                Round::NeedsPosition => return Err(Error::NeedsPosition),
            };
        }
    }

    /// One try to find the records of `key`, without their values.
    pub(super) async fn find(
        &self,
        key: &Bytes,
        purpose: Purpose,
        how: Try<'_>,
    ) -> Result<Found, Error> {
        let (keys, mut want) = (slice::from_ref(key), Want::small(false));
        loop {
            match self.batcher.look_up(keys, purpose.clone(), want, how).await.swap_remove(0) {
                Ok(found) => return Ok(found),
                Err(Miss::Failed(error)) => return Err(error),
                Err(Miss::Withheld(bytes)) => want = want.raised_to(bytes),
            }
        }
    }

    /// Returns, once every holder has its records, the versions that they hold.
    pub(super) async fn send(
        &self,
        view: &View,
        route: Route,
        records: &[Record],
        deadline: Instant,
    ) -> Result<Vec<Version>, Unsent> {
        let mut calls = Vec::new();
        for (node, records) in
            view.recipients(records).map_err(|it| Unsent::Unroutable(it.into()))?
        {
            for batch in records.chunks(MAX_BATCH) {
                let writes = batch.iter().map(|&record| record.clone().into()).collect();
                let writers = view.all_writers(batch.iter().map(|record| record.position));
                let route = proto::Route::from(route).into();
                let request = Request { writes, writers, route, ..Request::default() };
                let call = self.pool.exchange(view, node, request, deadline);
                calls.push(
                    call.map_err(move |failure| Unsent::Failed(node.to_owned(), failure.into())),
                );
            }
        }
        let replies = tokio::select! {
            biased;
            replies = try_join_all(calls) => replies?,
            unsent = self.deposed(view, records.iter().map(position)), if view.is_replicated() => return Err(unsent),
        };
        Ok(replies.into_iter().flat_map(|reply| reply.held).map(Version::from).collect())
    }

    /// Returns once the primary of one of the positions is left out. It may be frozen, and never answer.
    pub(super) async fn deposed(
        &self,
        view: &View,
        positions: impl Iterator<Item = i64> + Clone,
    ) -> Unsent {
        let mut views = self.table.views();
        loop {
            let latest = views.borrow_and_update().clone();
            let mut primaries = positions.clone().flat_map(|position| view.primary(position));
            if let Some(node) =
                primaries.find(|node| !latest.is_in_sync(node) || latest.does_without(node))
            {
                return Unsent::Failed(
                    node.to_owned(),
                    Box::new("it was left out".to_owned().into()),
                );
            }
            _ = views.changed().await;
        }
    }

    /// Each write is a writer of its own. Outbidding can give two writes the same time, and a store
    /// would take the second for a repeat of the first.
    pub(super) fn next_version(&self, now: Now) -> Version {
        let next = |last| next_version_time(last, now);
        let time = next(self.last_time.update(Relaxed, Relaxed, next));
        Version { time, writer: rand::random() }
    }
}

fn position(record: &Record) -> i64 {
    record.position
}

/// A change that is within the limits, at its key's own position if it has one.
pub(super) fn placed(view: &View, change: Change) -> Result<Change, Error> {
    if let Some(value) = change.value.as_ref().filter(|value| value.len() > MAX_VALUE_BYTES) {
        return Err(Error::ValueTooLong(value.len()));
    }
    match (position_of(view, &change.key)?, change.position) {
        (Some(own), Some(given)) if own != given => Err(Error::WrongPosition(own)),
        (own, given) => Ok(Change { position: own.or(given), ..change }),
    }
}
