//! Drives the engine's [`Write`]: carries each round's messages, and starts over when one fails.

use std::{slice, sync::atomic::Ordering::Relaxed};

use bytes::Bytes;
use futures::{TryFutureExt, future::try_join_all};
use tokio::{sync::Notify, time::Instant};

use super::{
    Error, Inner, PutOptions,
    read::{Miss, Try, Want},
    routing::{RoutingTable, position_of},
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

/// What the writes of one command share.
pub(super) struct Call {
    deadline: Instant,
    /// Told when one of them has to wait for a node that has failed.
    pub(super) held_up: Notify,
}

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
    /// A command that begins now.
    pub(super) fn begin(&self) -> Call {
        Call { deadline: Instant::now() + self.deadline, held_up: Notify::new() }
    }

    /// Returns whether the key was live, if it looked.
    pub(super) async fn write(
        &self,
        key: Bytes,
        value: Option<Bytes>,
        options: PutOptions,
        call: &Call,
    ) -> Result<bool, Error> {
        self.metrics.writes.inc();
        let (deadline, now) = (call.deadline, self.clock.now());
        let mut view = self.table.view();
        let change = change(&view, key.clone(), value, options, now)?;
        let mut write = Write::new(change, self.next_version(now), view.placement(), now);
        let mut backoff = None;
        loop {
            let how = Try { view: &view, deadline, is_first: backoff.is_none() };
            let Err(error) = self.try_write(how, &key, &mut write, call).await else {
                return Ok(write.was_live());
            };
            if matches!(&error, Error::Node { node, .. } if self.pool.rank(node).failed_at.is_some())
            {
                call.held_up.notify_one();
            }
            let pause = backoff.get_or_insert_with(RoutingTable::backoff).next_pause();
            if !error.is_retryable(&view) || !self.table.pause(&view, pause, deadline).await {
                let is_unsaid = write.is_in_doubt() && !matches!(error, Error::OutcomeUnknown(_));
                let error =
                    if is_unsaid { Error::OutcomeUnknown(error.to_string()) } else { error };
                return self.counted(Err(error));
            }
            self.metrics.retries.inc();
            view = self.table.view();
        }
    }

    /// Every round waits for a node, so the deadline ends even a write that never settles.
    async fn try_write(
        &self,
        how: Try<'_>,
        key: &Bytes,
        write: &mut Write,
        call: &Call,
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
                            call.held_up.notify_one();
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
    async fn find(&self, key: &Bytes, purpose: Purpose, how: Try<'_>) -> Result<Found, Error> {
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
            unsent = self.deposed(view, records), if view.is_replicated() => return Err(unsent),
        };
        Ok(replies.into_iter().flat_map(|reply| reply.held).map(Version::from).collect())
    }

    /// Returns once the primary of one of the records is left out. It may be frozen, and never answer.
    async fn deposed(&self, view: &View, records: &[Record]) -> Unsent {
        let mut views = self.table.views();
        loop {
            let latest = views.borrow_and_update().clone();
            let mut primaries = records.iter().flat_map(|record| view.primary(record.position));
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
    fn next_version(&self, now: Now) -> Version {
        let next = |last| next_version_time(last, now);
        let time = next(self.last_time.update(Relaxed, Relaxed, next));
        Version { time, writer: rand::random() }
    }
}

fn change(
    view: &View,
    key: Bytes,
    value: Option<Bytes>,
    options: PutOptions,
    now: Now,
) -> Result<Change, Error> {
    if let Some(value) = value.as_ref().filter(|value| value.len() > MAX_VALUE_BYTES) {
        return Err(Error::ValueTooLong(value.len()));
    }
    let position = match (position_of(view, &key)?, options.position) {
        (Some(own), Some(given)) if own != given => return Err(Error::WrongPosition(own)),
        (own, given) => own.or(given),
    };
    Ok(Change::new(key, value, position, options.ttl, now))
}
