//! Puts and deletes: to every holder, above every version that any of them has.

use std::{slice, sync::atomic::Ordering::Relaxed, time::Duration};

use bytes::Bytes;
use futures::future::try_join_all;
use itertools::Itertools;
use tokio::{sync::Notify, time::Instant};

use super::{Error, Inner, PutOptions, batch::Try, guide::position_of};
use crate::{
    engine::{
        clock::Now,
        protocol::{Change, Round, View, Write},
        record::{MAX_VALUE_BYTES, Record, Version},
    },
    wire::{MAX_BATCH, proto::Request},
};

/// How far the versions may run ahead of the clock, in microseconds. Beyond that, it has gone back.
const MAX_LEAD: u64 = 1_000_000;

impl Inner {
    /// Returns whether the key was live, if it looked.
    pub(super) async fn write(
        &self,
        key: Bytes,
        value: Option<Bytes>,
        options: PutOptions,
    ) -> Result<bool, Error> {
        self.write_watched(key, value, options, &Notify::new()).await
    }

    /// The same, and tells `held_up` when it has to wait for a node that has failed.
    pub(super) async fn write_watched(
        &self,
        key: Bytes,
        value: Option<Bytes>,
        options: PutOptions,
        held_up: &Notify,
    ) -> Result<bool, Error> {
        self.metrics.writes.inc();
        let (deadline, now) = (Instant::now() + self.deadline, self.atlas.now());
        let mut view = self.atlas.view();
        let change = change(&view, key.clone(), value, options, now)?;
        let mut write = Write::new(change, self.next_version(now), view.placement(), now);
        let mut tries = 0;
        loop {
            let is_first = tries == 0;
            let how = Try { view: &view, deadline, is_first, for_write: true, survey: &[] };
            let Err(error) = self.try_write(how, &key, &mut write).await else {
                return Ok(write.was_live());
            };
            if matches!(&error, Error::Node { node, .. } if self.atlas.cost(node).is_some()) {
                held_up.notify_one();
            }
            if !error.may_pass(&view) || !self.atlas.pause(&view, tries, deadline).await {
                return self.counted(Err(error));
            }
            self.metrics.retries.inc();
            (view, tries) = (self.atlas.view(), tries + 1);
        }
    }

    /// Every round waits for a node, so the deadline ends even a write that never settles.
    async fn try_write(&self, how: Try<'_>, key: &Bytes, write: &mut Write) -> Result<(), Error> {
        let Try { view, deadline, .. } = how;
        let mut round = write.start(view, self.atlas.now())?;
        loop {
            round = match round {
                Round::LookUp(survey) => {
                    let how = Try { survey: &survey, ..how };
                    let found =
                        self.batcher.find(slice::from_ref(key), how).await.swap_remove(0)?;
                    write.handle_found(view, &found, self.atlas.now())?
                }
                Round::Send(records) => {
                    let held = self.send(view, records, deadline).await?;
                    write.handle_held(view, held, self.atlas.now())?
                }
                Round::Done => return Ok(()),
                Round::NeedsPosition => return Err(Error::NeedsPosition),
            };
        }
    }

    /// Returns, once every holder has its records, the versions that they hold.
    async fn send(
        &self,
        view: &View,
        records: Vec<Record>,
        deadline: Instant,
    ) -> Result<Vec<Version>, Error> {
        let mut addressed = Vec::new();
        for record in &records {
            addressed.extend(view.writers(record.position)?.into_iter().map(|node| (node, record)));
        }
        let mut calls = Vec::new();
        for (node, records) in addressed.into_iter().into_group_map() {
            for batch in records.chunks(MAX_BATCH) {
                let writes = batch.iter().map(|&record| record.clone().into()).collect();
                let request = Request { writes, ..Request::default() };
                calls.push(self.atlas.call(view, node, request, deadline));
            }
        }
        let replies = try_join_all(calls).await?;
        Ok(replies.into_iter().flat_map(|reply| reply.held).map(Version::from).collect())
    }

    /// The clock in microseconds, made to rise. It spares writes their second round, and puts them
    /// above every tombstone that has been purged.
    ///
    /// Each write is a writer of its own. Outbidding can give two writes the same time, and a store
    /// would take the second for a repeat of the first.
    fn next_version(&self, now: Now) -> Version {
        let clock = now.latest.saturating_mul(1000);
        let next = |last: u64| match last.checked_sub(clock) {
            Some(..MAX_LEAD) => last.saturating_add(1),
            _ => clock,
        };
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
    let millis = |ttl: Duration| ttl.as_millis().try_into().unwrap_or(u64::MAX);
    let after = |ttl| now.latest.saturating_add(millis(ttl));
    let expires_at = if value.is_some() { options.ttl.map(after) } else { Some(now.latest) };
    Ok(Change { key, value, expires_at, position, tried: Vec::new() })
}
