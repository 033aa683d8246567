//! A router's end of a filter lease: which of one node's filters it has, and when it may believe them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use bytes::Bytes;

use crate::engine::{
    Span,
    filter::KeyHash,
    migration::FILTER_LEASE,
    protocol::{
        Fence, View,
        lease::{Event, Lease, Message},
    },
};

/// How often to call [`Subscription::handle_tick`].
pub const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
/// Taken off each lease, for a clock that runs slower than the node's.
const DRIFT_MARGIN: Duration = Duration::from_millis(100);

/// One stream from one node.
///
/// Apply each [`Update`] before handing in the next event, and before confirming or sending anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subscription {
    uid: String,
    store_id: String,
    /// A renewal's number is the microseconds from this moment to its own.
    opened: Instant,
    lease: Lease<Instant>,
    /// Until when the node keeps the stream for it. A lease that was cut short ends sooner.
    open_until: Instant,
    /// When it first asked for a lease. Connecting may have taken a while before that.
    first_asked: Option<Instant>,
    has_ended: bool,
    follows: BTreeMap<u64, Span>,
    last_id: u64,
    /// The id of the filter that chunks belong to.
    arriving: Option<u64>,
    outbox: VecDeque<Message>,
}

/// A change to the router's copies of the filters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// Add each key to every copy of the filter over its span, even to one that is unfinished.
    Insert(Vec<(Span, KeyHash)>),
    /// Begin a new copy of the filter over this span, and drop any other that is unfinished.
    /// A copy in use stays right without it, so it may be declined and [asked for](Subscription::ask_again)
    /// later.
    Begin(Span),
    /// Add to the unfinished copy.
    Extend {
        /// Its next bytes, in the filter format.
        data: Bytes,
        /// Whether it is now whole. It may then replace the copy in use, in one step.
        last: bool,
    },
    /// Drop every copy of the filters over these spans. No more inserts come for them.
    Unload(Vec<Span>),
}

/// The node has not renewed the lease in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the lease has lapsed")]
pub struct Lapsed;

impl Subscription {
    /// For a stream that is opened `now`, under `fence`.
    pub fn new(fence: Fence, now: Instant) -> Self {
        Self {
            uid: fence.uid.to_owned(),
            store_id: fence.store_id.to_owned(),
            opened: now,
            lease: Lease { lease_end: now, announced: u64::MAX },
            open_until: now,
            first_asked: None,
            has_ended: false,
            follows: BTreeMap::new(),
            last_id: 0,
            arriving: None,
            outbox: VecDeque::new(),
        }
    }

    /// Whether a lookup under `view` may believe its loaded filters when they say no.
    pub fn is_believed(&self, view: &View, now: Instant) -> bool {
        !self.has_ended && self.lease.holds(now, view.sequence())
    }

    /// Whether it still runs, and to the store that `view` records for `node`. If not, end it.
    pub fn serves(&self, view: &View, node: &str) -> bool {
        let is_own = |fence: Fence| (fence.uid, fence.store_id) == (&self.uid, &self.store_id);
        !self.has_ended && view.is_in_sync(node) && view.fence(node).is_some_and(is_own)
    }

    /// Whether [`end`](Self::end) has been called.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether it ever had a lease.
    pub fn was_leased(&self) -> bool {
        self.open_until > self.opened
    }

    /// Follows filters over exactly these spans from now on.
    pub fn handle_wanted(&mut self, wanted: &BTreeSet<Span>) -> Update {
        let mut unloaded = Vec::new();
        for (id, span) in self.follows.extract_if(.., |_, span| !wanted.contains(span)) {
            unloaded.push(span);
            self.outbox.push_back(Message::Unfollow(id));
        }
        let followed = self.follows.values().copied().collect();
        for &span in wanted.difference(&followed) {
            self.last_id += 1;
            self.follows.insert(self.last_id, span);
            self.outbox.push_back(Message::Follow(self.last_id, span));
        }
        Update::Unload(unloaded)
    }

    /// Asks for another snapshot of the filter over `span`.
    pub fn ask_again(&mut self, span: Span) {
        let followed = self.follows.iter().find(|(_, followed)| **followed == span);
        self.outbox.extend(followed.map(|(&id, _)| Message::Follow(id, span)));
    }

    /// Takes the next event of the stream.
    pub fn handle_event(&mut self, event: Event, now: Instant) -> Option<Update> {
        match event {
            Event::Sequence(sequence) => self.lease.announced = sequence,
            Event::Renewed(number) => self.renew(number, FILTER_LEASE, now),
            Event::RenewedFor(number, length) => self.renew(number, length.min(FILTER_LEASE), now),
            Event::Inserts(inserts) => {
                let by_span = |(id, key)| Some((*self.follows.get(&id)?, key));
                return Some(Update::Insert(inserts.into_iter().filter_map(by_span).collect()));
            }
            Event::Snapshot(id) => {
                self.arriving = Some(id);
                return self.follows.get(&id).copied().map(Update::Begin);
            }
            Event::Chunk { data, last } => {
                let id = if last { self.arriving.take() } else { self.arriving }?;
                return self.follows.contains_key(&id).then_some(Update::Extend { data, last });
            }
        }
        None
    }

    /// The node counts from when the request arrived, so this lease ends before its own.
    fn renew(&mut self, number: u64, length: Duration, now: Instant) {
        let asked = self.opened + Duration::from_micros(number).min(now - self.opened);
        self.lease.lease_end = asked + length.saturating_sub(DRIFT_MARGIN);
        self.open_until = asked + FILTER_LEASE - DRIFT_MARGIN;
    }

    /// Asks for a new lease, unless the node has let a whole one pass without granting any.
    pub fn handle_tick(&mut self, now: Instant) -> Result<(), Lapsed> {
        let first_asked = *self.first_asked.get_or_insert(now);
        if self.open_until.max(first_asked + FILTER_LEASE) < now {
            return Err(Lapsed);
        }
        self.outbox.push_back(Message::Renew((now - self.opened).as_micros() as u64));
        Ok(())
    }

    /// Stops believing the filters, and only then tells the node that it may stop waiting.
    pub fn end(&mut self) {
        self.has_ended = true;
        self.outbox.push_back(Message::Release);
    }

    /// The next message for the node.
    pub fn poll_message(&mut self) -> Option<Message> {
        self.outbox.pop_front()
    }
}
