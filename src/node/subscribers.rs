//! Who trusts this node's filters, what each is sent, and how long a write waits for them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use prometheus_client::metrics::counter::Counter;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::filters::Written;
use crate::{
    engine::{
        Span, SpanSet,
        migration::FILTER_LEASE,
        protocol::Debt,
        spec::{Placement, limits::MAX_SHARDS},
    },
    wire::proto::{FilterEvent, Inserts, filter_event::Event},
};

const MAX_SUBSCRIBERS: usize = 1024;
/// Both layouts of a migration, with room for the ranges that lost stores leave.
const MAX_FOLLOWS: usize = 4 * MAX_SHARDS;
/// A subscriber that falls this far behind is dropped.
const MAX_QUEUED_EVENTS: usize = 1 << 16;

pub(super) struct Subscribers {
    all: HashMap<u64, Subscriber>,
    next_id: u64,
    /// The sequence last announced, while the node serves.
    sequence: Option<u64>,
    /// Until when leases that an earlier process granted may run.
    earlier_leases_end: Option<Instant>,
    lapsed: Counter,
}

/// It stays on the books until its lease ends, even once its stream has.
pub(super) struct Subscriber {
    events: mpsc::Sender<FilterEvent>,
    sent: u64,
    confirmed: watch::Sender<u64>,
    lease_end: Instant,
    /// The filters that it has a snapshot of, or is being sent one of.
    follows: BTreeMap<u64, Span>,
    /// The filters that it waits for a snapshot of.
    wanted: BTreeMap<u64, Span>,
    /// Those of them that a filter may now exist for.
    due: BTreeSet<u64>,
    snapshot_due: Arc<Notify>,
    closed: CancellationToken,
}

/// The stream's end of a subscriber.
pub(super) struct Handle {
    pub(super) id: u64,
    pub(super) events: mpsc::Receiver<FilterEvent>,
    pub(super) snapshot_due: Arc<Notify>,
    pub(super) closed: CancellationToken,
}

/// What must be confirmed, or have lapsed, before the node may answer.
#[must_use]
pub(super) struct Debts {
    owed: Vec<(Debt<Instant>, watch::Receiver<u64>, CancellationToken)>,
    earlier_leases_end: Option<Instant>,
}

impl Debts {
    /// Takes one lease at most.
    pub(super) async fn settle(self, placement: Placement) {
        if let Some(end) = self.earlier_leases_end.filter(|_| placement.uses_filters()) {
            sleep_until(end).await;
        }
        for (debt, mut confirmed, closed) in self.owed {
            let settled = confirmed.wait_for(|&number| debt.is_settled(number, Instant::now()));
            // If the subscriber is off the books, it has released its lease or run out of it.
            if timeout_at(debt.lease_end, settled).await.is_err() {
                closed.cancel();
            }
        }
    }
}

impl Subscribers {
    pub(super) fn new(lapsed: Counter) -> Self {
        Self { all: HashMap::new(), next_id: 0, sequence: None, earlier_leases_end: None, lapsed }
    }

    pub(super) fn assume_earlier_leases(&mut self) {
        self.earlier_leases_end = Some(Instant::now() + FILTER_LEASE);
    }

    /// A new subscriber, if the node is serving and has room.
    pub(super) fn open(&mut self) -> Option<Handle> {
        self.forget_lapsed();
        let sequence = self.sequence.filter(|_| self.all.len() < MAX_SUBSCRIBERS)?;
        let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let mut subscriber = Subscriber {
            events: sender,
            sent: 0,
            confirmed: watch::Sender::new(0),
            lease_end: Instant::now() + FILTER_LEASE,
            follows: BTreeMap::new(),
            wanted: BTreeMap::new(),
            due: BTreeSet::new(),
            snapshot_due: Arc::default(),
            closed: CancellationToken::new(),
        };
        subscriber.send(Event::Sequence(sequence));
        self.next_id += 1;
        let (snapshot_due, closed) = (subscriber.snapshot_due.clone(), subscriber.closed.clone());
        self.all.insert(self.next_id, subscriber);
        Some(Handle { id: self.next_id, events, snapshot_due, closed })
    }

    /// The subscriber, unless its stream is over or its lease has lapsed.
    pub(super) fn live(&mut self, id: u64) -> Option<&mut Subscriber> {
        let is_live =
            |s: &&mut Subscriber| !s.closed.is_cancelled() && Instant::now() < s.lease_end;
        self.all.get_mut(&id).filter(is_live)
    }

    /// It trusts nothing any more, so nobody need wait for it.
    pub(super) fn release(&mut self, id: u64) {
        if let Some(subscriber) = self.all.remove(&id) {
            subscriber.closed.cancel();
        }
    }

    pub(super) fn close_all(&mut self) {
        self.sequence = None;
        self.all.values().for_each(|subscriber| subscriber.closed.cancel());
    }

    pub(super) fn announce(&mut self, sequence: u64) -> Debts {
        self.sequence = Some(sequence);
        self.send_each(|_| Some(Event::Sequence(sequence)))
    }

    pub(super) fn insert(&mut self, records: &[Written]) -> Debts {
        self.send_each(|subscriber| {
            let mut inserts = Inserts::default();
            for (&id, span) in &subscriber.follows {
                for record in records.iter().filter(|record| span.contains(record.position)) {
                    inserts.ids.push(id);
                    inserts.hashes.push(record.hash.0);
                }
            }
            (!inserts.ids.is_empty()).then_some(Event::Inserts(inserts))
        })
    }

    /// A filter over `positions` is new, so whoever follows or awaits a part of them gets it.
    pub(super) fn send_again(&mut self, positions: &SpanSet) {
        for subscriber in self.all.values_mut() {
            let all = subscriber.follows.iter().chain(&subscriber.wanted);
            let inside: Vec<_> = all.filter(|(_, span)| positions.covers_span(**span)).collect();
            for (id, span) in inside.into_iter().map(|(&id, &span)| (id, span)).collect::<Vec<_>>()
            {
                subscriber.follow(id, span);
            }
        }
    }

    fn send_each(&mut self, event: impl Fn(&Subscriber) -> Option<Event>) -> Debts {
        self.forget_lapsed();
        let mut owed = Vec::new();
        for subscriber in self.all.values_mut() {
            let Some(event) = event(subscriber) else { continue };
            let debt = Debt { event: subscriber.send(event), lease_end: subscriber.lease_end };
            // One with no filter yet gets its snapshot after this event, and trusts nothing before.
            if !subscriber.follows.is_empty() {
                owed.push((debt, subscriber.confirmed.subscribe(), subscriber.closed.clone()));
            }
        }
        Debts { owed, earlier_leases_end: self.earlier_leases_end }
    }

    pub(super) fn forget_lapsed(&mut self) {
        let now = Instant::now();
        self.earlier_leases_end.take_if(|end| *end <= now);
        for (_, lapsed) in self.all.extract_if(|_, subscriber| subscriber.lease_end <= now) {
            lapsed.closed.cancel();
            self.lapsed.inc();
        }
    }
}

impl Subscriber {
    pub(super) fn follow(&mut self, id: u64, span: Span) {
        let is_another = self.follows.get(&id).is_some_and(|followed| *followed != span);
        if is_another || self.follows.len().max(self.wanted.len()) > MAX_FOLLOWS {
            return self.closed.cancel();
        }
        self.wanted.insert(id, span);
        self.due.insert(id);
        self.snapshot_due.notify_one();
    }

    pub(super) fn unfollow(&mut self, id: u64) {
        self.follows.remove(&id);
        self.wanted.remove(&id);
        self.due.remove(&id);
    }

    pub(super) fn confirm(&mut self, number: u64) {
        self.confirmed.send_modify(|confirmed| *confirmed = number.min(self.sent).max(*confirmed));
    }

    pub(super) fn renew(&mut self, nonce: u64) {
        self.lease_end = Instant::now() + FILTER_LEASE;
        self.send(Event::Renewed(nonce));
    }

    /// The next filter that it should be sent, if one exists.
    pub(super) fn next_due(&mut self) -> Option<(u64, Span)> {
        let id = self.due.pop_first()?;
        Some((id, *self.wanted.get(&id)?))
    }

    /// From this event on it is sent the filter's inserts.
    pub(super) fn begin_snapshot(&mut self, id: u64) {
        self.follows.extend(self.wanted.remove_entry(&id));
        self.send(Event::Snapshot(id));
    }

    /// Nothing is sent after an event that was not, so no renewal ever hides a gap.
    fn send(&mut self, event: Event) -> u64 {
        self.sent += 1;
        let event = FilterEvent { number: self.sent, event: Some(event) };
        if self.closed.is_cancelled() || self.events.try_send(event).is_err() {
            self.closed.cancel();
        }
        self.sent
    }
}
