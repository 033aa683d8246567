//! The routers that believe a node's filters: what each is sent, and who waits for it to confirm.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Instant,
};

use bytes::Bytes;

use crate::engine::{
    Span, SpanSet,
    filter::KeyHash,
    migration::FILTER_LEASE,
    protocol::lease::{Event, Message},
    record::Record,
    spec::limits::MAX_SHARDS,
};

const MAX_SUBSCRIBERS: usize = 1024;
/// Both layouts of a migration, with room for the ranges that lost stores leave.
const MAX_FOLLOWS: usize = 4 * MAX_SHARDS;
/// A subscriber that falls this far behind loses its stream.
const MAX_UNCONFIRMED: usize = 1 << 16;
/// Small enough that inserts, which writes wait for, are never stuck behind much of a snapshot.
const CHUNK_BYTES: usize = 256 << 10;

/// What filters need to know of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stored {
    /// Its position.
    pub position: i64,
    /// Its key.
    pub key: KeyHash,
}

impl Stored {
    /// Hashes the key.
    pub fn of(record: &Record) -> Self {
        Self { position: record.position, key: KeyHash::of(&record.key) }
    }
}

/// Something that must wait until routers have heard of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Waiter {
    /// The acknowledgement of the write with this number.
    Write(u64),
    /// The node's next report.
    Report,
}

/// Every subscriber, by an id of the caller's choice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Subscribers {
    all: BTreeMap<u64, Subscriber>,
    /// The sequence last announced, while the node serves.
    sequence: Option<u64>,
    /// How many confirmations each waiter lacks.
    waiting: BTreeMap<Waiter, usize>,
    /// Until when leases may run that an earlier process granted.
    earlier_leases_end: Option<Instant>,
}

/// It stays until its lease ends, even once its stream has: the router may not have noticed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Subscriber {
    lease_end: Instant,
    is_open: bool,
    unsent: VecDeque<Event>,
    /// For each event that it has not confirmed, oldest first, what waits for that.
    unconfirmed: VecDeque<Option<PendingAck>>,
    /// The filters that it has a snapshot of, or is being sent one of.
    follows: BTreeMap<u64, Span>,
    /// The filters that it waits for a snapshot of.
    wanted: BTreeMap<u64, Span>,
    /// Those of them that a filter may now exist for.
    due: BTreeSet<u64>,
    /// What is left to send of the current snapshot.
    snapshot: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct PendingAck {
    waiter: Waiter,
    /// When the subscriber's lease ended as of the event. It hears of any renewal only after it.
    lease_end: Instant,
}

impl Subscribers {
    /// Takes a new subscriber, if the node is serving and has room.
    pub fn open(&mut self, id: u64, now: Instant) -> bool {
        let Some(sequence) = self.sequence.filter(|_| self.all.len() < MAX_SUBSCRIBERS) else {
            return false;
        };
        let subscriber = self.all.entry(id).or_insert_with(|| Subscriber::new(now));
        subscriber.send(Event::Sequence(sequence), None);
        true
    }

    /// Takes a subscriber's message.
    ///
    /// Hand in a renewal only if the store has answered since it came. Otherwise another process may
    /// have taken the store over, and be acknowledging keys that these filters lack.
    pub fn handle_message(&mut self, id: u64, message: Message, now: Instant) {
        if message == Message::Release {
            return self.remove(id);
        }
        let Some(subscriber) = live(&mut self.all, id, now) else { return };
        match message {
            Message::Follow(filter, span) => subscriber.follow(filter, span),
            Message::Unfollow(filter) => subscriber.unfollow(filter),
            Message::Renew(number) => {
                subscriber.lease_end = now + FILTER_LEASE;
                subscriber.send(Event::Renewed(number), None);
            }
            Message::Release => {}
        }
    }

    /// A subscriber has applied `count` more of the events that it was sent.
    pub fn handle_confirmed(&mut self, id: u64, count: usize, now: Instant) {
        let Some(subscriber) = live(&mut self.all, id, now) else { return };
        let sent = subscriber.unconfirmed.len() - subscriber.unsent.len();
        release(&mut self.waiting, subscriber.unconfirmed.drain(..count.min(sent)));
    }

    /// A subscriber's stream has ended. Its lease runs on.
    pub fn handle_disconnect(&mut self, id: u64) {
        self.all.get_mut(&id).into_iter().for_each(Subscriber::close);
    }

    /// Stops waiting for leases that are over. Returns how many subscribers have lapsed.
    pub fn handle_timeout(&mut self, now: Instant) -> usize {
        self.earlier_leases_end.take_if(|end| *end <= now);
        for subscriber in self.all.values_mut() {
            while let Some((place, _)) = subscriber.next_ack().filter(|(_, end)| *end <= now) {
                subscriber.close();
                release(&mut self.waiting, subscriber.unconfirmed.drain(..=place));
            }
        }
        self.all.extract_if(.., |_, subscriber| subscriber.lease_end <= now).count()
    }

    /// When [`handle_timeout`](Self::handle_timeout) may next let a waiter go.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let ends = self.all.values().filter_map(|subscriber| Some(subscriber.next_ack()?.1));
        ends.chain(self.earlier_leases_end).min()
    }

    /// Whether some router may still believe a filter without having heard what `waiter` tells.
    pub fn is_held(&self, waiter: Waiter) -> bool {
        self.earlier_leases_end.is_some() || self.waiting.contains_key(&waiter)
    }

    /// Whether a subscriber's stream should go on.
    pub fn is_open(&self, id: u64) -> bool {
        self.all.get(&id).is_some_and(|subscriber| subscriber.is_open)
    }

    /// Whether there may be an event for a subscriber.
    pub fn has_news(&self, id: u64) -> bool {
        self.all.get(&id).is_some_and(|it| {
            it.is_open && !(it.unsent.is_empty() && it.due.is_empty() && it.snapshot.is_empty())
        })
    }

    /// Holds every waiter for one lease, because an earlier process may just have granted one.
    pub fn wait_out_earlier_leases(&mut self, now: Instant) {
        self.earlier_leases_end = Some(now + FILTER_LEASE);
    }

    /// Tells every subscriber the sequence that the node acts on. Its next report waits for that.
    pub fn announce(&mut self, sequence: u64, now: Instant) {
        self.sequence = Some(sequence);
        self.broadcast(Some(Waiter::Report), now, |_| Some(Event::Sequence(sequence)));
    }

    pub(super) fn close_all(&mut self, now: Instant) {
        self.all.values_mut().for_each(Subscriber::close);
        // Nobody can confirm this any more, so the report waits for every lease to end.
        self.announce(u64::MAX, now);
        self.sequence = None;
    }

    pub(super) fn send_inserts(
        &mut self,
        records: &[Stored],
        waiter: Option<Waiter>,
        now: Instant,
    ) {
        self.broadcast(waiter, now, |subscriber| {
            let mut inserts = Vec::new();
            for (&id, span) in &subscriber.follows {
                let inside = records.iter().filter(|record| span.contains(record.position));
                inserts.extend(inside.map(|record| (id, record.key)));
            }
            (!inserts.is_empty()).then_some(Event::Inserts(inserts))
        });
    }

    /// A filter over `positions` is new, so whoever follows or awaits a part of them gets it.
    pub(super) fn offer(&mut self, positions: &SpanSet) {
        for subscriber in self.all.values_mut() {
            let all = subscriber.follows.iter().chain(&subscriber.wanted);
            let inside = all.filter(|(_, span)| positions.covers_span(**span));
            for (id, span) in inside.map(|(&id, &span)| (id, span)).collect::<Vec<_>>() {
                subscriber.follow(id, span);
            }
        }
    }

    /// Events go before chunks. One snapshot is held in memory at a time.
    pub(super) fn poll_event(
        &mut self,
        id: u64,
        take_snapshot: impl Fn(Span) -> Option<Bytes>,
    ) -> Option<Event> {
        let subscriber = self.all.get_mut(&id).filter(|subscriber| subscriber.is_open)?;
        if subscriber.unsent.is_empty() && subscriber.snapshot.is_empty() {
            subscriber.begin_snapshot(take_snapshot);
        }
        subscriber.unsent.pop_front().or_else(|| subscriber.next_chunk())
    }

    fn broadcast(
        &mut self,
        waiter: Option<Waiter>,
        now: Instant,
        event_for: impl Fn(&Subscriber) -> Option<Event>,
    ) {
        for subscriber in self.all.values_mut().filter(|subscriber| now < subscriber.lease_end) {
            let Some(event) = event_for(subscriber) else { continue };
            // One with no filter yet believes nothing, and gets its snapshot after this event.
            let waiter = waiter.filter(|_| !subscriber.follows.is_empty());
            subscriber.send(event, waiter);
            if let Some(waiter) = waiter {
                *self.waiting.entry(waiter).or_default() += 1;
            }
        }
    }

    fn remove(&mut self, id: u64) {
        release(&mut self.waiting, self.all.remove(&id).into_iter().flat_map(|it| it.unconfirmed));
    }
}

fn live(all: &mut BTreeMap<u64, Subscriber>, id: u64, now: Instant) -> Option<&mut Subscriber> {
    all.get_mut(&id).filter(|subscriber| subscriber.is_open && now < subscriber.lease_end)
}

fn release(waiting: &mut BTreeMap<Waiter, usize>, acks: impl Iterator<Item = Option<PendingAck>>) {
    for PendingAck { waiter, .. } in acks.flatten() {
        if let Some(lacking) = waiting.remove(&waiter).filter(|&lacking| lacking > 1) {
            waiting.insert(waiter, lacking - 1);
        }
    }
}

impl Subscriber {
    fn new(now: Instant) -> Self {
        let (unsent, unconfirmed, follows, wanted, due, snapshot) = Default::default();
        let lease_end = now + FILTER_LEASE;
        Self { lease_end, is_open: true, unsent, unconfirmed, follows, wanted, due, snapshot }
    }

    fn follow(&mut self, id: u64, span: Span) {
        let is_another = self.follows.get(&id).is_some_and(|followed| *followed != span);
        if is_another || self.follows.len().max(self.wanted.len()) > MAX_FOLLOWS {
            return self.close();
        }
        self.wanted.insert(id, span);
        self.due.insert(id);
    }

    fn unfollow(&mut self, id: u64) {
        self.follows.remove(&id);
        self.wanted.remove(&id);
        self.due.remove(&id);
    }

    /// Takes the next snapshot that is due. From here on it is sent that filter's inserts.
    fn begin_snapshot(&mut self, take: impl Fn(Span) -> Option<Bytes>) {
        while let Some(id) = self.due.pop_first() {
            if let Some(snapshot) = self.wanted.get(&id).and_then(|&span| take(span)) {
                self.snapshot = snapshot;
                self.follows.extend(self.wanted.remove_entry(&id));
                return self.send(Event::Snapshot(id), None);
            }
        }
    }

    fn next_chunk(&mut self) -> Option<Event> {
        let data = self.snapshot.split_to(CHUNK_BYTES.min(self.snapshot.len()));
        (!data.is_empty()).then(|| Event::Chunk { data, last: self.snapshot.is_empty() })
    }

    /// Nothing is sent after an event that was not, so no renewal ever hides a gap.
    fn send(&mut self, event: Event, waiter: Option<Waiter>) {
        if self.unconfirmed.len() >= MAX_UNCONFIRMED {
            self.close();
        }
        let ack = waiter.map(|waiter| PendingAck { waiter, lease_end: self.lease_end });
        if self.is_open {
            self.unsent.push_back(event);
        }
        if self.is_open || ack.is_some() {
            self.unconfirmed.push_back(ack);
        }
    }

    fn close(&mut self) {
        (self.is_open, self.unsent, self.snapshot) = (false, VecDeque::new(), Bytes::new());
    }

    /// The place of the oldest event that something waits for, and when that wait ends.
    fn next_ack(&self) -> Option<(usize, Instant)> {
        let mut acks = self.unconfirmed.iter().enumerate();
        acks.find_map(|(place, ack)| Some((place, ack.as_ref()?.lease_end)))
    }
}
