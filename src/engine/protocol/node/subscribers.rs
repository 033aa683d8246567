//! The routers that believe a node's filters: what each is sent, and who waits for it to confirm.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::{KeyFilter, subscriber::Subscriber};
use crate::engine::{
    Span, SpanSet,
    filter::KeyHash,
    migration::FILTER_LEASE,
    protocol::lease::{Event, Message},
    record::Record,
};

const MAX_SUBSCRIBERS: usize = 1024;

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

    /// The keys in `span`, of records that are in order of position.
    pub(super) fn keys_in(sorted: &[Self], span: Span) -> impl Iterator<Item = KeyHash> {
        let from = &sorted[sorted.partition_point(|record| record.position < span.start)..];
        from.iter().take_while(move |record| record.position <= span.end).map(|record| record.key)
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
    /// Those whose streams have yet to look at what has changed for them.
    stirred: BTreeSet<u64>,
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
            Message::Renew(number) => self.handle_renewal(id, number, None, now),
            Message::Release => {}
        }
    }

    /// Takes a renewal, on a node whose right to answer reads lasts this much longer, if it ends.
    pub fn handle_renewal(&mut self, id: u64, number: u64, right: Option<Duration>, now: Instant) {
        let Some(subscriber) = live(&mut self.all, id, now) else { return };
        subscriber.lease_end = now + FILTER_LEASE;
        subscriber.belief_end = subscriber.belief_end.max(now + right.unwrap_or(FILTER_LEASE));
        let event = right.map_or(Event::Renewed(number), |right| Event::RenewedFor(number, right));
        subscriber.send(event, None);
    }

    /// A subscriber has applied `count` more of the events that it was sent.
    pub fn handle_confirmed(&mut self, id: u64, count: usize, now: Instant) {
        let Some(subscriber) = live(&mut self.all, id, now) else { return };
        release(&mut self.waiting, subscriber.confirm(count));
    }

    /// A subscriber's stream has ended. Its lease runs on.
    pub fn handle_disconnect(&mut self, id: u64) {
        self.all.get_mut(&id).into_iter().for_each(Subscriber::close);
    }

    /// Stops waiting for leases that are over. Returns how many subscribers have lapsed.
    pub fn handle_timeout(&mut self, now: Instant) -> usize {
        self.earlier_leases_end.take_if(|end| *end <= now);
        for (&id, subscriber) in &mut self.all {
            release(&mut self.waiting, subscriber.expire(now));
            if !subscriber.is_open || subscriber.lease_end <= now {
                self.stirred.insert(id);
            }
        }
        self.all.extract_if(.., |_, subscriber| subscriber.lease_end <= now).count()
    }

    /// Until when [`handle_timeout`](Self::handle_timeout) has nothing to do, whatever else happens.
    pub fn poll_timeout(&self, now: Instant) -> Instant {
        let ends = self.all.values().map(|it| it.timeout().unwrap_or(it.lease_end));
        ends.chain(self.earlier_leases_end).fold(now + FILTER_LEASE, Instant::min)
    }

    /// A subscriber that may have news or have lost its stream, through no message of its own.
    pub fn poll_stirred(&mut self) -> Option<u64> {
        self.stirred.pop_first()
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
        self.all.get(&id).is_some_and(Subscriber::has_news)
    }

    /// Holds every waiter for one lease, because an earlier process may just have granted one.
    pub fn wait_out_earlier_leases(&mut self, now: Instant) {
        self.earlier_leases_end = Some(now + FILTER_LEASE);
    }

    /// Whether a router may believe a filter for longer than the node has this `right` to answer.
    pub fn outlast(&self, right: Option<Duration>, now: Instant) -> bool {
        right.is_some_and(|right| self.all.values().any(|it| it.belief_end > now + right))
    }

    /// Tells every subscriber the sequence that the node acts on. Its next report waits for that.
    pub fn announce(&mut self, sequence: u64, now: Instant) {
        self.sequence = Some(sequence);
        self.broadcast(Some(Waiter::Report), now, |_| Some(Event::Sequence(sequence)));
    }

    pub(super) fn close_all(&mut self, now: Instant) {
        self.all.values_mut().for_each(Subscriber::close);
        self.stirred.extend(self.all.keys());
        // Nobody can confirm this any more, so the report waits for every lease to end.
        self.announce(u64::MAX, now);
        self.sequence = None;
    }

    pub(super) fn send_inserts(&mut self, sorted: &[Stored], waiter: Option<Waiter>, now: Instant) {
        self.broadcast(waiter, now, |subscriber| {
            let mut inserts = Vec::new();
            for (&id, &span) in &subscriber.follows {
                inserts.extend(Stored::keys_in(sorted, span).map(|key| (id, key)));
            }
            (!inserts.is_empty()).then_some(Event::Inserts(inserts))
        });
    }

    /// A filter over `positions` is new, so whoever follows or awaits a part of them gets it.
    pub(super) fn offer(&mut self, positions: &SpanSet) {
        self.all.values_mut().for_each(|subscriber| subscriber.offer(positions));
        self.stirred.extend(self.all.keys());
    }

    pub(super) fn poll_event<F: KeyFilter>(
        &mut self,
        id: u64,
        filters: &BTreeMap<SpanSet, F>,
    ) -> Option<Event> {
        self.all.get_mut(&id)?.poll_event(filters)
    }

    fn broadcast(
        &mut self,
        waiter: Option<Waiter>,
        now: Instant,
        event_for: impl Fn(&Subscriber) -> Option<Event>,
    ) {
        for (&id, subscriber) in self.all.iter_mut().filter(|(_, it)| now < it.lease_end) {
            let Some(event) = event_for(subscriber) else { continue };
            // One with no filter yet believes nothing, and gets its snapshot after this event.
            let waiter = waiter.filter(|_| !subscriber.follows.is_empty());
            subscriber.send(event, waiter);
            self.stirred.insert(id);
            if let Some(waiter) = waiter {
                *self.waiting.entry(waiter).or_default() += 1;
            }
        }
    }

    fn remove(&mut self, id: u64) {
        if let Some(subscriber) = self.all.remove(&id) {
            release(&mut self.waiting, subscriber.into_waiters());
        }
    }
}

fn live(all: &mut BTreeMap<u64, Subscriber>, id: u64, now: Instant) -> Option<&mut Subscriber> {
    all.get_mut(&id).filter(|subscriber| subscriber.is_open && now < subscriber.lease_end)
}

fn release(waiting: &mut BTreeMap<Waiter, usize>, waiters: Vec<Waiter>) {
    for waiter in waiters {
        if let Some(lacking) = waiting.remove(&waiter).filter(|&lacking| lacking > 1) {
            waiting.insert(waiter, lacking - 1);
        }
    }
}
