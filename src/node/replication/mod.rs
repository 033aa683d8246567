//! Drives the engine's machines for replication.
//!
//! | Module | Job |
//! |---|---|
//! | `probes` | Watches other nodes, and renews leases. Maps without replication have it too. |
//! | `lead` | Takes a write as its primary, until every holder has it. |
//! | `sequencer` | Orders and stores those writes, one batch at a time. |
//! | `transact` | Runs the transactions of a batch. |
//! | `forward` | Sends them on to each follower, in order. |
//! | `unsent` | Keeps what a follower needs of the messages that failed. |
//! | `window` | Answers for this node's store when replicas are compared. |
//! | `catch_up` | Makes the store of a returning node equal to its primaries'. |
//! | `repair` | Mends what unfinished writes have left different. |

pub(super) mod catch_up;
pub(super) mod lead;
pub(super) mod probes;
pub(super) mod repair;
pub(super) mod sequencer;
pub(super) mod window;

mod forward;
mod transact;
mod unsent;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::timeout_at,
};

use super::{Node, peers::Peers, serve::Permit};
use crate::engine::{
    Span,
    protocol::{
        View,
        replication::{Completions, Detector, Doubts, Journal, Leases},
    },
};
use crate::lua::Scripts;

pub(super) struct Replication {
    name: String,
    leases: Mutex<Leases>,
    /// Until when it may answer for all of its positions, unless that needs no lease. Each lookup
    /// asks, and the leases would take too long to tell.
    right_until: watch::Sender<Option<Instant>>,
    pub(super) journal: Mutex<Journal>,
    pub(super) completions: Mutex<Completions>,
    scripts: Scripts,
    queue: sequencer::Queue,
    doubts: Mutex<Doubts>,
    has_doubts: Notify,
    detector: Mutex<Detector>,
    probed: Peers,
    /// Asks for probes before the next tick.
    prompt: Notify,
    /// The sequence under which it hands its leases back.
    handing_back: AtomicU64,
    pub(super) has_heard_a_router: AtomicBool,
}

impl Replication {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            leases: Mutex::new(Leases::new(name, Instant::now())),
            right_until: watch::Sender::new(None),
            journal: Mutex::default(),
            completions: Mutex::default(),
            scripts: Scripts::default(),
            queue: sequencer::Queue::default(),
            doubts: Mutex::default(),
            has_doubts: Notify::new(),
            detector: Mutex::new(Detector::new(name)),
            probed: Peers::default(),
            prompt: Notify::new(),
            handing_back: AtomicU64::new(0),
            has_heard_a_router: AtomicBool::new(false),
        }
    }

    /// The node serves under this view from now on, or not at all. No request may be under way.
    pub(super) fn handle_view(&self, view: Option<&Arc<View>>) {
        self.change_leases(|leases, _| leases.handle_view(view.cloned()));
        self.doubts.lock().handle_view(&self.name, view.cloned());
        self.detector.lock().handle_view(view.cloned());
        if view.is_some_and(|view| view.is_replicated()) {
            self.prompt.notify_one();
        }
    }

    /// How much longer the node may answer for all of its positions, unless that needs no lease.
    pub(super) fn right(&self, now: Instant) -> Option<Duration> {
        self.right_until.borrow().map(|until| until - now)
    }

    /// Whether it may look these keys up. Where keys do not tell their positions, it needs them all.
    pub(super) fn may_answer(&self, view: &View, keys: &[Bytes]) -> bool {
        let may_answer = |key: &Bytes| {
            let position = view.placement().position_of(key).ok().flatten();
            position.is_some_and(|position| self.leases.lock().may_answer(position, Instant::now()))
        };
        self.right(Instant::now()) != Some(Duration::ZERO) || keys.iter().all(may_answer)
    }

    /// Waits for a lease that is on its way, as after the node was admitted, but not beyond `deadline`.
    pub(super) async fn await_right(&self, deadline: Instant) {
        let has_right = |until: &Option<Instant>| until.is_none_or(|until| Instant::now() < until);
        _ = timeout_at(deadline.into(), self.right_until.subscribe().wait_for(has_right)).await;
    }

    /// Returns once no node that is out of sync can be answering reads on this one's word.
    pub(super) async fn await_peer_leases(&self) {
        let mut changes = self.right_until.subscribe();
        while let Some(end) = self.holds_writes_until() {
            _ = timeout_at(end.into(), changes.changed()).await;
        }
    }

    fn holds_writes_until(&self) -> Option<Instant> {
        self.leases.lock().holds_writes_until(Instant::now())
    }

    /// Writes to these positions may have reached only some of their holders.
    fn doubt(&self, positions: impl IntoIterator<Item = Span>) {
        self.doubts.lock().handle_unfinished(positions);
        self.has_doubts.notify_one();
    }

    fn change_leases<T>(&self, change: impl FnOnce(&mut Leases, Instant) -> T) -> T {
        let (mut leases, now) = (self.leases.lock(), Instant::now());
        let output = change(&mut leases, now);
        self.right_until.send_replace(leases.right(now).map(|right| now + right));
        output
    }
}

impl Node {
    /// A permit under which a write may leave out the nodes that are out of sync.
    pub(super) async fn permit_to_write(&self) -> Permit<'_> {
        loop {
            let permit = self.admission.permit().await;
            if self.replication.holds_writes_until().is_none() {
                return permit;
            }
            drop(permit);
            self.replication.await_peer_leases().await;
        }
    }
}
