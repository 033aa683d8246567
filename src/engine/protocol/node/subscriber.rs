//! One router that follows a node's filters: what it is yet to be sent, and yet to confirm.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Instant,
};

use super::{KeyFilter, Waiter, publisher::covering};
use crate::engine::{
    Span, SpanSet, filter::KeyHash, migration::FILTER_LEASE, protocol::lease::Event,
    spec::limits::MAX_SHARDS,
};

/// Both layouts of a migration, with room for the ranges that lost stores leave.
const MAX_FOLLOWS: usize = 4 * MAX_SHARDS;
/// A subscriber that falls this far behind loses its stream.
const MAX_UNCONFIRMED: usize = 1 << 15;
const MAX_UNSENT_BYTES: usize = 4 << 20;
/// Inserts, which writes wait for, and renewals are never behind more of the snapshots than this.
const CHUNK_BYTES: usize = 64 << 10;
const MAX_UNCONFIRMED_CHUNKS: usize = 16;
/// Finding that no filter covers a span takes a look at each, and writes wait meanwhile.
const SEARCHES_AT_ONCE: usize = 8;

/// It stays until its lease ends, even once its stream has: the router may not have noticed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Subscriber {
    pub(super) lease_end: Instant,
    /// Until when it may believe a filter: a renewal can grant less than a whole lease.
    pub(super) belief_end: Instant,
    pub(super) is_open: bool,
    /// The filters that it has a snapshot of, or is being sent one of.
    pub(super) follows: BTreeMap<u64, Span>,
    /// The filters that it waits for a snapshot of.
    wanted: BTreeMap<u64, Span>,
    /// Those of them that a filter may now exist for.
    due: BTreeSet<u64>,
    snapshot: Option<Snapshot>,
    unsent: VecDeque<Event>,
    unsent_bytes: usize,
    /// The events that it has not confirmed, sent or not, oldest first.
    unconfirmed: VecDeque<Unconfirmed>,
    unconfirmed_chunks: usize,
}

/// It is read from the filter in use, chunk by chunk. Keys only ever set bits, so it has every key
/// that the filter had when it began.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Snapshot {
    id: u64,
    positions: SpanSet,
    bytes_sent: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Unconfirmed {
    /// With the end of the lease as of the event: it hears of any renewal only after it.
    Awaited(Waiter, Instant),
    Chunk,
    Other,
}

impl Subscriber {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            lease_end: now + FILTER_LEASE,
            belief_end: now,
            is_open: true,
            follows: BTreeMap::new(),
            wanted: BTreeMap::new(),
            due: BTreeSet::new(),
            snapshot: None,
            unsent: VecDeque::new(),
            unsent_bytes: 0,
            unconfirmed: VecDeque::new(),
            unconfirmed_chunks: 0,
        }
    }

    pub(super) fn follow(&mut self, id: u64, span: Span) {
        let is_another = self.follows.get(&id).is_some_and(|followed| *followed != span);
        if is_another || self.follows.len().max(self.wanted.len()) > MAX_FOLLOWS {
            return self.close();
        }
        self.wanted.insert(id, span);
        self.due.insert(id);
    }

    pub(super) fn unfollow(&mut self, id: u64) {
        self.follows.remove(&id);
        self.wanted.remove(&id);
        self.due.remove(&id);
        self.snapshot.take_if(|snapshot| snapshot.id == id);
    }

    /// The filter over `positions` is new. A snapshot of the one before it cannot go on.
    pub(super) fn offer(&mut self, positions: &SpanSet) {
        self.snapshot.take_if(|snapshot| snapshot.positions == *positions);
        let all = self.follows.iter().chain(&self.wanted);
        let inside = all.filter(|(_, span)| positions.covers_span(**span));
        for (id, span) in inside.map(|(&id, &span)| (id, span)).collect::<Vec<_>>() {
            self.follow(id, span);
        }
    }

    /// Nothing is sent after an event that was not, so no renewal ever hides a gap.
    pub(super) fn send(&mut self, event: Event, waiter: Option<Waiter>) {
        if self.unconfirmed.len() >= MAX_UNCONFIRMED || self.unsent_bytes >= MAX_UNSENT_BYTES {
            self.close();
        }
        let awaited = waiter.map(|waiter| Unconfirmed::Awaited(waiter, self.lease_end));
        self.unconfirmed.extend(awaited.or(self.is_open.then_some(Unconfirmed::Other)));
        if self.is_open {
            self.unsent_bytes += memory(&event);
            self.unsent.push_back(event);
        }
    }

    pub(super) fn has_news(&self) -> bool {
        let has_chunks = self.snapshot.is_some() || !self.due.is_empty();
        self.is_open && (!self.unsent.is_empty() || has_chunks && self.takes_chunks())
    }

    /// Events go before chunks.
    pub(super) fn poll_event<F: KeyFilter>(
        &mut self,
        filters: &BTreeMap<SpanSet, F>,
    ) -> Option<Event> {
        if self.is_open && self.unsent.is_empty() && self.takes_chunks() {
            if let Some(chunk) = self.next_chunk(filters) {
                return Some(chunk);
            }
            self.begin_snapshot(filters);
        }
        self.unsent.pop_front().inspect(|event| self.unsent_bytes -= memory(event))
    }

    /// It has applied `count` more of the events that it was sent. Returns who waited for them.
    pub(super) fn confirm(&mut self, count: usize) -> Vec<Waiter> {
        self.forget(count.min(self.unconfirmed.len() - self.unsent.len()))
    }

    /// Ends the stream if it has let a wait run out by `now`. Returns those who need wait no longer.
    pub(super) fn expire(&mut self, now: Instant) -> Vec<Waiter> {
        let overdue = self.waits().take_while(|&(_, end)| end <= now).last();
        let Some((place, _)) = overdue else { return Vec::new() };
        self.close();
        self.forget(place + 1)
    }

    /// When the oldest wait for it ends.
    pub(super) fn timeout(&self) -> Option<Instant> {
        self.waits().next().map(|(_, end)| end)
    }

    pub(super) fn into_waiters(mut self) -> Vec<Waiter> {
        self.forget(self.unconfirmed.len())
    }

    pub(super) fn close(&mut self) {
        (self.is_open, self.snapshot) = (false, None);
        (self.unsent, self.unsent_bytes) = (VecDeque::new(), 0);
    }

    fn takes_chunks(&self) -> bool {
        self.unconfirmed_chunks < MAX_UNCONFIRMED_CHUNKS
    }

    /// Begins the next snapshot that is due. From here on it is sent that filter's inserts.
    fn begin_snapshot<F>(&mut self, filters: &BTreeMap<SpanSet, F>) {
        for _ in 0..SEARCHES_AT_ONCE {
            let Some(id) = self.due.pop_first() else { return };
            if let Some((positions, _)) = self.wanted.get(&id).and_then(|&it| covering(filters, it))
            {
                self.snapshot = Some(Snapshot { id, positions: positions.clone(), bytes_sent: 0 });
                self.follows.extend(self.wanted.remove_entry(&id));
                return self.send(Event::Snapshot(id), None);
            }
        }
    }

    fn next_chunk<F: KeyFilter>(&mut self, filters: &BTreeMap<SpanSet, F>) -> Option<Event> {
        let mut snapshot = self.snapshot.take()?;
        let Some(filter) = filters.get(&snapshot.positions) else {
            // It was dropped, so the snapshot starts over from another.
            self.follow(snapshot.id, *self.follows.get(&snapshot.id)?);
            return None;
        };
        let (data, last) = filter.read(snapshot.bytes_sent, CHUNK_BYTES);
        snapshot.bytes_sent += data.len();
        self.snapshot = (!last).then_some(snapshot);
        self.unconfirmed.push_back(Unconfirmed::Chunk);
        self.unconfirmed_chunks += 1;
        Some(Event::Chunk { data, last })
    }

    fn forget(&mut self, count: usize) -> Vec<Waiter> {
        let mut waiters = Vec::new();
        for event in self.unconfirmed.drain(..count) {
            match event {
                Unconfirmed::Awaited(waiter, _) => waiters.push(waiter),
                Unconfirmed::Chunk => self.unconfirmed_chunks -= 1,
                Unconfirmed::Other => {}
            }
        }
        waiters
    }

    /// The place of each event that something waits for, and when that wait ends.
    fn waits(&self) -> impl Iterator<Item = (usize, Instant)> {
        self.unconfirmed.iter().enumerate().filter_map(|(place, event)| match event {
            Unconfirmed::Awaited(_, end) => Some((place, *end)),
            _ => None,
        })
    }
}

fn memory(event: &Event) -> usize {
    let keys = if let Event::Inserts(keys) = event { keys.len() } else { 0 };
    size_of::<Event>() + keys * size_of::<(u64, KeyHash)>()
}
