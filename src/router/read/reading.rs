//! Reads keys a portion at a time, so that the reader can make room for each portion first.
//!
//! Nobody knows the size of a value before it is read. So a key is first asked for with a small limit,
//! and a node that has more says how much. The key is then asked for again, with room for that.

use std::{collections::VecDeque, slice, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use tokio::time::Instant;

use super::gathering::{Miss, Outcome, Want};
use crate::{
    engine::{protocol::router::newest, record::Record},
    router::{Error, Inner},
    wire::SMALL_BYTES,
};

/// Each large key has a message and a task of its own.
const LARGE_AT_ONCE: usize = 64;

pub(in crate::router) type Read = Result<Option<Record>, Error>;

/// Keys in their order, until they have been read and taken.
pub(in crate::router) struct Reading(VecDeque<Entry>);

struct Entry {
    key: Bytes,
    /// How much of its deadline its earlier portions have used.
    spent: Duration,
    state: State,
}

enum State {
    Unread(Want),
    Read(Read),
}

impl Entry {
    fn want(&self) -> Option<Want> {
        match self.state {
            State::Unread(want) => Some(want),
            State::Read(_) => None,
        }
    }
}

impl Reading {
    pub(in crate::router) fn new(keys: impl IntoIterator<Item = Bytes>, values: bool) -> Self {
        let entry =
            |key| Entry { key, spent: Duration::ZERO, state: State::Unread(Want::small(values)) };
        Self(keys.into_iter().map(entry).collect())
    }

    /// How many keys have not been taken.
    pub(in crate::router) fn len(&self) -> usize {
        self.0.len()
    }

    /// The room that each unread key needs, in order.
    pub(in crate::router) fn needs(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|entry| Some(entry.want()?.max_bytes))
    }

    /// The bytes of the values that have been read and not taken.
    pub(in crate::router) fn held_bytes(&self) -> usize {
        let sizes = self.0.iter().map(|entry| match &entry.state {
            State::Read(Ok(Some(record))) => record.size(),
            _ => 0,
        });
        sizes.sum()
    }

    /// Asks for the first unread key, and as many more as fit in `room`, for `time_left` at most.
    pub(in crate::router) async fn advance(
        &mut self,
        router: &Inner,
        room: usize,
        time_left: Duration,
    ) {
        let [small, large] = self.portion(room);
        let began = Instant::now();
        let deadline =
            |entry: &Entry| began + time_left.min(router.deadline.saturating_sub(entry.spent));
        let read_small = async {
            let Some(&(first, want)) = small.first() else { return Vec::new() };
            let keys: Vec<_> = small.iter().map(|&(at, _)| self.0[at].key.clone()).collect();
            router.look_up(&keys, want, deadline(&self.0[first])).await
        };
        let read_large =
            large.iter().map(|&(at, want)| (&self.0[at], want)).map(|(entry, want)| async move {
                let mut found =
                    router.look_up(slice::from_ref(&entry.key), want, deadline(entry)).await;
                (found.swap_remove(0), began.elapsed())
            });
        let (of_small, of_large) = tokio::join!(read_small, join_all(read_large));

        // Small keys are answered together, and none should pay for another's slow node.
        let spent =
            if small.len() == 1 && large.is_empty() { began.elapsed() } else { Duration::ZERO };
        let of_small = of_small.into_iter().map(|outcome| (outcome, spent));
        let outcomes = of_small.chain(of_large);
        let now = router.clock.now().earliest;
        for ((at, want), (outcome, spent)) in small.into_iter().chain(large).zip(outcomes) {
            self.0[at].spent += spent;
            self.0[at].state = state_after(router, want, outcome, now);
        }
        self.detach_waiting_values();
    }

    /// Why a key that has not been taken has failed, if one has.
    pub(in crate::router) fn failure(&self) -> Option<&Error> {
        self.0.iter().find_map(|entry| match &entry.state {
            State::Read(Err(error)) => Some(error),
            _ => None,
        })
    }

    /// Takes the first key, if it has been read.
    pub(in crate::router) fn pop(&mut self) -> Option<Read> {
        match self.0.pop_front_if(|entry| entry.want().is_none())?.state {
            State::Read(read) => Some(read),
            State::Unread(_) => None,
        }
    }

    /// The places of the small and of the large keys to ask for next.
    fn portion(&self, mut room: usize) -> [Vec<(usize, Want)>; 2] {
        let (mut small, mut large) = (Vec::new(), Vec::new());
        for (at, want) in self.0.iter().enumerate().filter_map(|(at, it)| Some((at, it.want()?))) {
            let is_first = small.is_empty() && large.is_empty();
            if large.len() == LARGE_AT_ONCE || want.max_bytes > room && !is_first {
                break;
            }
            room = room.saturating_sub(want.max_bytes);
            if want.max_bytes > SMALL_BYTES { &mut large } else { &mut small }.push((at, want));
        }
        [small, large]
    }

    /// A small value that waits behind a large one would keep its node's whole reply in memory.
    fn detach_waiting_values(&mut self) {
        for entry in self.0.iter_mut().skip_while(|entry| entry.want().is_none()) {
            if let State::Read(Ok(Some(Record { value: Some(value), .. }))) = &mut entry.state
                && value.len() <= SMALL_BYTES
                && !value.is_unique()
            {
                *value = Bytes::copy_from_slice(value);
            }
        }
    }
}

fn state_after(router: &Inner, want: Want, outcome: Outcome, now: u64) -> State {
    match outcome {
        Ok(found) => State::Read(Ok(newest(found, now))),
        Err(Miss::Failed(error)) => State::Read(router.counted(Err(error))),
        Err(Miss::Withheld(bytes)) => State::Unread(want.raised_to(bytes)),
    }
}
