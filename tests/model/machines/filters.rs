//! Both ends of a filter lease: a node's [`Publisher`] and a router's [`Subscription`].

use std::{
    fmt,
    sync::LazyLock,
    time::{Duration, Instant},
};

use bytes::Bytes;
use shardmap::engine::{
    Span, SpanSet,
    filter::KeyHash,
    migration::FILTER_LEASE,
    protocol::{
        View,
        lease::{Event, Message},
        node::{KeyFilter, Origin, Publisher, Stored, Waiter},
        router::{Subscription, Update},
    },
};

use crate::{
    controller::Map,
    memo::{Interned, Interner, Memo},
    published::{RANGES, range, ranges},
    scope::ROUTERS,
    set::Set,
    world::System,
};

/// A filter of a world with one key: whether it has that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HasKey(bool);

impl KeyFilter for HasKey {
    fn insert(&mut self, _: KeyHash) {
        self.0 = true;
    }

    /// The key's part goes first, so an insert may come too late for it and before the end.
    fn read(&self, offset: usize, _: usize) -> (Bytes, bool) {
        if offset == 0 { (vec![self.0.into()].into(), false) } else { (Bytes::new(), true) }
    }
}

pub type Filters = Interned<Publishing>;

/// A publisher, with the answers that the model needs of it most.
pub struct Publishing {
    publisher: Publisher<HasKey>,
    /// The ranges that it has a filter over, and those that some filter covers.
    pub built: Set,
    pub covered: Set,
    /// Those of the covered ranges whose filter has the key.
    pub matches: Set,
    /// The routers whose writes are held.
    pub holds: Set,
    pub holds_report: bool,
    pub has_earlier_leases: bool,
    /// The routers whose streams are open, and those for which an event or a last chunk is next.
    pub open: Set,
    pub news: Set,
    pub chunks: Set,
}

impl Publishing {
    pub fn leases_outlast(&self, right: Right, leases: u8) -> bool {
        self.publisher.subscribers.outlast(right, time(leases))
    }
}

impl fmt::Debug for Publishing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {:?} match", self.matches, self.covered)
    }
}

/// What happens to a publisher on its own node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// Records at these positions.
    Stored(Origin, Set),
    WaitOutEarlierLeases,
    Announce(u64),
    BeginBuild(usize),
    /// With whether the scan has found the key.
    FinishBuild(bool),
    CancelBuild,
    KeepOnly(Set),
    Close,
    Timeout,
}

pub type Follower = Interned<Following>;

/// A subscription, and the router's copies of its filters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Following {
    pub subscription: Subscription,
    pub wanted: Set,
    loaded: Set,
    matches: Set,
    /// The range of the unfinished copy, and whether that has the key.
    arriving: Option<(usize, bool)>,
}

impl Following {
    /// The ranges whose filters a lookup under `view` believes, and that say no.
    pub fn ruled_out(&self, view: &View, leases: u8) -> Set {
        let mut ranges = self.loaded;
        ranges -= self.matches;
        if self.subscription.is_believed(view, time(leases)) { ranges } else { Set::EMPTY }
    }

    fn apply(&mut self, update: Update) {
        match update {
            Update::Insert(keys) => {
                let ranges: Set = keys.iter().map(|&(span, _)| range(span)).collect();
                self.matches |= ranges.filter(|&range| self.loaded.has(range)).collect();
                if let Some((range, has_key)) = &mut self.arriving {
                    *has_key |= ranges.has(*range);
                }
            }
            Update::Begin(span) => self.arriving = Some((range(span), false)),
            Update::Extend { data, last } => {
                self.arriving.iter_mut().for_each(|(_, has_key)| *has_key |= data[..] == [1]);
                if let Some((range, has_key)) = self.arriving.take_if(|_| last) {
                    self.loaded |= Set::of(range);
                    self.matches -= Set::of(range);
                    if has_key {
                        self.matches |= Set::of(range);
                    }
                }
            }
            Update::Unload(spans) => {
                let gone = spans.into_iter().map(range).collect();
                self.arriving.take_if(|(range, _)| Set::has(gone, *range));
                self.loaded -= gone;
                self.matches -= gone;
            }
        }
    }
}

/// What happens on a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exchange {
    /// The router wants these ranges. It tells the node, unless the stream is cut.
    Want {
        ranges: Set,
        is_cut: bool,
    },
    /// The router hears and confirms every event. A stream is ordered, so hearing a part of it is the
    /// same as having heard all of it earlier.
    Hear,
    /// The rest of a snapshot arrives. Events overtake it, so that may take any time.
    Load,
    /// The router keeps renewing while the length of a lease goes by, and the node then has this right.
    KeepRenewing(Right),
    End,
}

/// Both ends, the router, and the time.
type Stream = (Filters, Follower, usize, u8);

/// How long a node may answer reads, unless that needs no lease.
pub type Right = Option<Duration>;

/// A publisher with its right, the router's view, the node, the router, the ranges that it wants, and
/// the time.
type Opening = ((Filters, Right), Map, usize, usize, Set, u8);

#[derive(Default)]
pub struct Leases {
    publishers: Memo<Publisher<HasKey>, Filters>,
    followers: Interner<Following>,
    steps: Memo<(Filters, Input, u8), Filters>,
    openings: Memo<Opening, (Filters, Follower)>,
    exchanges: Memo<(Stream, Exchange), (Filters, Follower)>,
}

/// The monotonic time once this many leases have gone by.
fn time(leases: u8) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + FILTER_LEASE * leases.into()
}

impl System {
    pub fn publish(&self, filters: Filters, input: Input, leases: u8) -> Filters {
        self.leases.steps.get((filters, input, leases), |_| {
            let (mut publisher, now) = (filters.publisher.clone(), time(leases));
            match input {
                Input::Stored(origin, positions) => {
                    let stored = |at| Stored { position: at as i64, key: KeyHash(0) };
                    _ = publisher.handle_stored(
                        origin,
                        &positions.map(stored).collect::<Vec<_>>(),
                        now,
                    );
                }
                Input::WaitOutEarlierLeases => publisher.subscribers.wait_out_earlier_leases(now),
                Input::Announce(sequence) => publisher.subscribers.announce(sequence, now),
                Input::BeginBuild(range) => publisher.begin_build(RANGES[range].into()),
                Input::FinishBuild(has_key) => _ = publisher.finish_build(HasKey(has_key)),
                Input::CancelBuild => publisher.cancel_build(),
                Input::KeepOnly(kept) => {
                    publisher.keep_only(&spans(kept).map(SpanSet::from).collect::<Vec<_>>());
                }
                Input::Close => publisher.close(now),
                Input::Timeout => _ = publisher.subscribers.handle_timeout(now),
            }
            self.leases.publishing(publisher)
        })
    }

    /// Opens a stream, and brings a lease and every wanted filter down it.
    pub fn subscribe(
        &self,
        (filters, right): (Filters, Right),
        map: Map,
        node: usize,
        router: usize,
        wanted: Set,
        leases: u8,
    ) -> (Filters, Follower) {
        self.leases.openings.get(((filters, right), map, node, router, wanted, leases), |_| {
            let (mut publisher, now) = (filters.publisher.clone(), time(leases));
            let subscription = Subscription::new(map.fences[node].unwrap(), now);
            let mut own = Following {
                subscription,
                wanted,
                loaded: Set::EMPTY,
                matches: Set::EMPTY,
                arriving: None,
            };
            assert!(publisher.subscribers.open(router as u64, now));
            own.subscription.handle_wanted(&spans(wanted).collect());
            renew(&mut publisher, &mut own, router as u64, right, now);
            while take_event(&mut publisher, &mut own, router as u64, now).is_some() {}
            (self.leases.publishing(publisher), self.leases.followers.get(own))
        })
    }

    pub fn exchange(&self, stream: Stream, exchange: Exchange) -> (Filters, Follower) {
        self.leases.exchanges.get((stream, exchange), |_| {
            let (filters, follower, router, leases) = stream;
            let (mut publisher, mut own) = (filters.publisher.clone(), Following::clone(&follower));
            let (id, now) = (router as u64, time(leases));
            match exchange {
                Exchange::Want { ranges, is_cut } => {
                    let update = own.subscription.handle_wanted(&spans(ranges).collect());
                    own.apply(update);
                    own.wanted = ranges;
                    while is_cut && own.subscription.poll_message().is_some() {}
                }
                Exchange::Hear => hear(&mut publisher, &mut own, id, now),
                Exchange::Load => _ = take_event(&mut publisher, &mut own, id, now),
                Exchange::KeepRenewing(right) => {
                    for passed in [FILTER_LEASE / 2, FILTER_LEASE] {
                        renew(&mut publisher, &mut own, id, right, now + passed);
                    }
                }
                Exchange::End => own.subscription.end(),
            }
            tell(&mut publisher, &mut own, id, now);
            (self.leases.publishing(publisher), self.leases.followers.get(own))
        })
    }
}

impl Leases {
    pub fn publishing(&self, mut publisher: Publisher<HasKey>) -> Filters {
        while publisher.subscribers.poll_stirred().is_some() {}
        self.publishers.get(publisher, |publisher| {
            let subscribers = &publisher.subscribers;
            let routers =
                |test: &dyn Fn(u64) -> bool| (0..ROUTERS).filter(|&id| test(id as u64)).collect();
            let filters =
                || (0..RANGES.len()).filter_map(|at| Some((at, publisher.covering(RANGES[at])?)));
            Interned::new(Publishing {
                built: ranges(publisher.filters().keys()),
                covered: filters().map(|(range, _)| range).collect(),
                matches: filters().filter(|(_, filter)| filter.0).map(|(range, _)| range).collect(),
                holds: routers(&|id| subscribers.is_held(Waiter::Write(id))),
                holds_report: subscribers.is_held(Waiter::Report),
                has_earlier_leases: subscribers.is_held(Waiter::Write(u64::MAX)),
                open: routers(&|id| subscribers.is_open(id)),
                news: routers(&|id| is_chunk_next(publisher, id) == Some(false)),
                chunks: routers(&|id| is_chunk_next(publisher, id) == Some(true)),
                publisher: publisher.clone(),
            })
        })
    }
}

fn spans(ranges: Set) -> impl Iterator<Item = Span> {
    ranges.map(|range| RANGES[range])
}

fn tell(publisher: &mut Publisher<HasKey>, own: &mut Following, id: u64, now: Instant) {
    while let Some(message) = own.subscription.poll_message() {
        publisher.subscribers.handle_message(id, message, now);
    }
}

fn hear(publisher: &mut Publisher<HasKey>, own: &mut Following, id: u64, now: Instant) {
    while is_chunk_next(publisher, id) == Some(false) {
        take_event(publisher, own, id, now);
    }
}

fn is_chunk_next(publisher: &Publisher<HasKey>, id: u64) -> Option<bool> {
    publisher.clone().poll_event(id).map(|event| matches!(event, Event::Chunk { last: true, .. }))
}

fn take_event(
    publisher: &mut Publisher<HasKey>,
    own: &mut Following,
    id: u64,
    now: Instant,
) -> Option<()> {
    let event = publisher.poll_event(id)?;
    own.subscription.handle_event(event, now).into_iter().for_each(|update| own.apply(update));
    publisher.subscribers.handle_confirmed(id, 1, now);
    Some(())
}

fn renew(
    publisher: &mut Publisher<HasKey>,
    own: &mut Following,
    id: u64,
    right: Right,
    now: Instant,
) {
    own.subscription.handle_tick(now).expect("its node has granted every renewal");
    while let Some(message) = own.subscription.poll_message() {
        match message {
            Message::Renew(number) => publisher.subscribers.handle_renewal(id, number, right, now),
            _ => publisher.subscribers.handle_message(id, message, now),
        }
    }
    hear(publisher, own, id, now);
}
