//! Puts and deletes: to every holder, above every version that any of them has.

use std::{slice, sync::atomic::Ordering::Relaxed, time::Duration};

use bytes::Bytes;
use futures::future::try_join_all;
use itertools::Itertools;
use tokio::time::Instant;

use super::{Error, Inner, PutOptions, batch::Try, guide::position_of, search::Found};
use crate::{
    engine::{
        protocol::{Change, View, newest, outbid},
        record::{MAX_VALUE_BYTES, Record, Version},
        spec::Placement,
    },
    wire::{MAX_BATCH, now_ms, proto::Request},
};

impl Inner {
    /// Returns whether the key was live, if it looked.
    pub(super) async fn write(
        &self,
        key: Bytes,
        value: Option<Bytes>,
        options: PutOptions,
    ) -> Result<bool, Error> {
        self.metrics.writes.inc();
        let (deadline, now) = (Instant::now() + self.deadline, now_ms());
        let mut was_live = false;
        // Every try goes on from the last one's version, which a late message may still carry.
        let mut version = self.next_version();
        let mut change = change(&self.atlas.view(), key, value, options, now)?;
        let mut tries = 0;
        loop {
            let view = self.atlas.view();
            let how = Try { view: &view, deadline, is_first: tries == 0, for_write: true };
            match self.try_write(how, &mut change, &mut version, &mut was_live).await {
                Err(error)
                    if error.may_pass(&view) && self.atlas.pause(&view, tries, deadline).await =>
                {
                    self.metrics.retries.inc();
                    tries += 1;
                }
                outcome => return self.counted(outcome).map(|()| was_live),
            }
        }
    }

    async fn try_write(
        &self,
        how: Try<'_>,
        change: &mut Change,
        version: &mut Version,
        was_live: &mut bool,
    ) -> Result<(), Error> {
        let Try { view, deadline, .. } = how;
        let found = if view.placement().uses_filters() || change.value.is_none() {
            self.batcher.find(slice::from_ref(&change.key), how).await.swap_remove(0)?
        } else {
            Found::new()
        };
        let now = now_ms();
        *was_live |= newest(found.iter().cloned(), now).is_some();

        *version = outbid(*version, found.iter().map(|record| record.version)).unwrap_or(*version);
        let records = change.records(view, &found, *version, now)?;
        if change.value.is_some() && !records.iter().any(|record| record.version == *version) {
            return Err(Error::NeedsPosition);
        }
        if let Some(higher) = outbid(*version, self.send(view, records, deadline).await?) {
            *version = higher;
            self.send(view, change.records(view, &found, higher, now)?, deadline).await?;
        }
        Ok(())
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

    /// The clock in microseconds, made to rise. It only spares writes their second round.
    ///
    /// Each write is a writer of its own. Outbidding can give two writes the same time, and a store
    /// would take the second for a repeat of the first.
    fn next_version(&self) -> Version {
        let clock = jiff::Timestamp::now().as_microsecond().max(0).unsigned_abs();
        let next = |last: u64| clock.max(last.saturating_add(1));
        let time = next(self.last_time.update(Relaxed, Relaxed, next));
        Version { time, writer: rand::random() }
    }
}

fn change(
    view: &View,
    key: Bytes,
    value: Option<Bytes>,
    options: PutOptions,
    now: u64,
) -> Result<Change, Error> {
    if let Some(value) = value.as_ref().filter(|value| value.len() > MAX_VALUE_BYTES) {
        return Err(Error::ValueTooLong(value.len()));
    }
    let position = match (position_of(view, &key)?, options.position) {
        (Some(own), Some(given)) if own != given => return Err(Error::WrongPosition(own)),
        (None, None) if view.placement() == Placement::TimeRange && value.is_some() => {
            Some((now / 1000).cast_signed())
        }
        (own, given) => own.or(given),
    };
    let after = |ttl: Duration| now.saturating_add(ttl.as_millis().try_into().unwrap_or(u64::MAX));
    let expires_at = if value.is_some() { options.ttl.map(after) } else { Some(now) };
    Ok(Change { key, value, expires_at, position, tried: Vec::new() })
}
