//! Drives the engine's [`Write`]: carries each round's messages, and starts over when one fails.

use std::{collections::HashMap, slice, sync::atomic::Ordering::Relaxed};

use bytes::Bytes;
use futures::future::join_all;
use itertools::Itertools;

use super::{
    Error, Inner,
    read::{Miss, Try, Want},
    routing::position_of,
    send::Unsent,
    tries::{Errand, Tries},
};
use crate::{
    engine::{
        clock::Now,
        protocol::{
            View,
            router::{Change, Found, Purpose, Round, Write, next_version_time},
        },
        record::{MAX_VALUE_BYTES, Record, Version},
    },
    wire::{MAX_BATCH, SMALL_BYTES},
};

/// A write, and the round that it needs next or why its try has failed.
struct Writing {
    key: Bytes,
    write: Write,
    next: Result<Round, Error>,
}

/// Writes that go together, each with its place in their pipeline.
type Party = Vec<(usize, Writing)>;

impl Inner {
    /// Returns whether the key was live, if it looked.
    pub(super) async fn write(&self, change: Change, errand: &Errand) -> Result<bool, Error> {
        let tries = self.tries(errand);
        self.finish(self.begin_write(&tries.view, change, self.clock.now())?, tries, errand).await
    }

    pub(super) async fn delete(&self, key: Bytes, errand: &Errand) -> Result<bool, Error> {
        self.write(Change::new(key, None, None, None, self.clock.now()), errand).await
    }

    /// Writes distinct keys. Those that go to the same nodes share the messages of their first round,
    /// which is mostly the only one.
    pub(super) async fn write_each(
        &self,
        changes: Vec<Change>,
        errand: &Errand,
    ) -> Vec<Result<(), Error>> {
        let (tries, now) = (self.tries(errand), self.clock.now());
        let mut outcomes = vec![Ok(()); changes.len()];
        let begun = changes.into_iter().enumerate().filter_map(|(place, change)| {
            let writing = self.begin_write(&tries.view, change, now);
            Some((place, writing.map_err(|error| outcomes[place] = Err(error)).ok()?))
        });
        let parties = parties(&tries.view, begun);
        let parties = parties.into_iter().map(|party| self.write_together(party, &tries, errand));
        for (place, outcome) in join_all(parties).await.into_iter().flatten() {
            outcomes[place] = outcome;
        }
        outcomes
    }

    /// Returns the outcomes of those that needed more than the shared round.
    async fn write_together(
        &self,
        mut party: Party,
        tries: &Tries<'_>,
        errand: &Errand,
    ) -> Vec<(usize, Result<(), Error>)> {
        let Try { view, deadline, .. } = tries.current();
        let records = party.iter().filter_map(|(_, it)| it.small_record().cloned()).collect_vec();
        if records.len() > 1 {
            let (sent, now) =
                (self.send(view, view.route(), &records, deadline).await, self.clock.now());
            for (nth, (_, writing)) in party.iter_mut().enumerate() {
                let own = sent.as_ref().map(|held| held.iter().skip(nth).step_by(records.len()));
                writing.handle_sent(view, own, true, now, errand);
            }
            party.retain(|(_, writing)| !matches!(writing.next, Ok(Round::Done)));
        }
        let rest = party.into_iter().map(async |(place, writing)| {
            (place, self.finish(writing, tries.fork(), errand).await.map(drop))
        });
        join_all(rest).await
    }

    fn begin_write(&self, view: &View, change: Change, now: Now) -> Result<Writing, Error> {
        self.metrics.writes.inc();
        let (key, change) = (change.key.clone(), placed(view, change)?);
        let mut write = Write::new(change, self.next_version(now), view.placement(), now);
        Ok(Writing { key, next: write.start(view, now).map_err(Error::from), write })
    }

    /// Every round waits for a node, so the deadline ends even a write that never settles.
    async fn finish(
        &self,
        mut writing: Writing,
        mut tries: Tries<'_>,
        errand: &Errand,
    ) -> Result<bool, Error> {
        loop {
            let (how @ Try { view, deadline, .. }, write) = (tries.current(), &mut writing.write);
            match writing.next {
                Ok(Round::LookUp(survey)) => {
                    let found = self.find(&writing.key, Purpose::Write(survey), how).await;
                    writing.next =
                        found.and_then(|it| Ok(write.handle_found(view, &it, self.clock.now())?));
                }
                Ok(Round::Send(ref records)) => {
                    let sent = self.send(view, write.route(view), records, deadline).await;
                    let (held, is_one_request) =
                        (sent.as_ref().map(|it| it.iter()), records.len() == 1);
                    writing.handle_sent(view, held, is_one_request, self.clock.now(), errand);
                }
                Ok(Round::Done) => return Ok(write.was_live()),
                Ok(Round::NeedsPosition) => writing.next = Err(Error::NeedsPosition),
                Err(error) => {
                    tries.after(error, write.is_in_doubt()).await?;
                    writing.next = write.start(&tries.view, self.clock.now()).map_err(Error::from);
                }
            }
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

    /// Each write is a writer of its own. Outbidding can give two writes the same time, and a store
    /// would take the second for a repeat of the first.
    pub(super) fn next_version(&self, now: Now) -> Version {
        let next = |last| next_version_time(last, now);
        let time = next(self.last_time.update(Relaxed, Relaxed, next));
        Version { time, writer: rand::random() }
    }
}

impl Writing {
    /// The only record of its next round, unless that is large enough to hold others up.
    fn small_record(&self) -> Option<&Record> {
        match &self.next {
            Ok(Round::Send(records)) if records.len() == 1 => {
                records.first().filter(|record| record.size() <= SMALL_BYTES)
            }
            _ => None,
        }
    }

    fn handle_sent<'a>(
        &mut self,
        view: &View,
        sent: Result<impl Iterator<Item = &'a Version>, &Unsent>,
        is_one_request: bool,
        now: Now,
        errand: &Errand,
    ) {
        if let Err(Unsent::Failed(_, failure)) = sent {
            // Of several requests, another may have arrived.
            if view.is_replicated() && !(failure.untouched && is_one_request) {
                self.write.handle_doubt();
            }
            if failure.of_follower {
                errand.held_up.notify_one();
            }
        }
        self.next = match sent {
            Ok(held) => self.write.handle_held(view, held.copied(), now).map_err(Error::from),
            Err(unsent) => Err(unsent.clone().into()),
        };
    }
}

/// Sorts writes into those whose next records can share a request.
fn parties(view: &View, all: impl Iterator<Item = (usize, Writing)>) -> Vec<Party> {
    let (mut parties, mut open) = (Vec::<Party>::new(), HashMap::new());
    for (place, writing) in all {
        let nodes = writing.small_record().and_then(|record| view.destination(record.position));
        match nodes.as_ref().and_then(|nodes| parties.get_mut::<usize>(*open.get(nodes)?)) {
            Some(party) if party.len() < MAX_BATCH => party.push((place, writing)),
            _ => {
                open.extend(nodes.map(|nodes| (nodes, parties.len())));
                parties.push(vec![(place, writing)]);
            }
        }
    }
    parties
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
