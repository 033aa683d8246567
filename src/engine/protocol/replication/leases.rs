//! The leases that holders give each other, so that one which was left out stops answering reads.
//!
//! A node that is cut off never hears that it is out of sync, and a stale router agrees with it. But
//! it is left out only where `minInSync` other holders stay, and those take no write without it while
//! a lease that they gave it runs. So it may answer while fewer than that have withheld one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;

use crate::engine::{
    layout::{Holders, Name},
    protocol::View,
};

/// How long a node keeps writes from leaving out a peer that it has just heard from. It is shorter
/// than a filter lease, which is what the controller waits before it strikes a store.
pub const PEER_LEASE: Duration = Duration::from_secs(2);
/// Taken off each lease by its holder, for a clock that runs slower than the other node's.
const DRIFT_MARGIN: Duration = Duration::from_millis(100);

/// What a probe asks for, beside a sign of life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ask {
    /// Nothing.
    Nothing,
    /// A lease.
    Lease,
    /// To end its lease now: it knows that it is out of sync, and no router believes it any more.
    HandBack,
}

/// Both ends of one node's leases. They outlast a sequence, and the opening of a store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Leases {
    node: String,
    /// Absent while the node does not serve.
    view: Option<Arc<View>>,
    /// The different sets of holders that it answers reads with.
    cohorts: Arc<BTreeSet<Holders>>,
    /// Its peers that are out of sync.
    absent: Vec<Name>,
    /// When the leases that it has given end, by peer.
    granted: BTreeMap<String, Instant>,
    /// The same for those that an earlier process may have given, just before this one started.
    earlier_end: Option<Instant>,
    /// The peers that have handed those back.
    handed_back: BTreeSet<String>,
    /// When the leases that it was given end, by peer.
    held: BTreeMap<String, Instant>,
}

impl Leases {
    /// For a process that starts `now`.
    pub fn new(node: &str, now: Instant) -> Self {
        let (view, cohorts, absent, granted, handed_back, held) = Default::default();
        let earlier_end = Some(now + PEER_LEASE);
        Self {
            node: node.to_owned(),
            view,
            cohorts,
            absent,
            granted,
            earlier_end,
            handed_back,
            held,
        }
    }

    /// The node serves under this view from now on, or not at all. No request may be under way.
    pub fn handle_view(&mut self, view: Option<Arc<View>>) {
        let answering = view.as_ref().filter(|it| it.is_replicated() && it.is_in_sync(&self.node));
        let segments = answering.iter().flat_map(|view| view.read().layout.segments());
        let own = segments.filter(|segment| segment.is_held_by(&self.node));
        self.cohorts = Arc::new(own.map(|segment| segment.holders.clone()).collect());
        if answering.is_none() {
            self.held.clear();
        }
        self.absent = match &view {
            Some(view) if !view.out_of_sync.is_empty() => {
                view.peers(&self.node).into_iter().filter(|it| !view.is_in_sync(it)).collect()
            }
            _ => Vec::new(),
        };
        self.view = view;
    }

    /// Takes a probe that `peer` has sent under `sequence`. Returns whether it gets a lease.
    pub fn handle_probe(&mut self, peer: &str, sequence: u64, ask: Ask, now: Instant) -> bool {
        let Some(view) = self.replicated_at(sequence).filter(|view| view.fence(peer).is_some())
        else {
            return false;
        };
        let is_in_sync = view.is_in_sync(peer);
        if ask == Ask::Lease && is_in_sync {
            self.granted.insert(peer.to_owned(), now + PEER_LEASE);
        } else if ask == Ask::HandBack && !is_in_sync {
            self.granted.remove(peer);
            self.handed_back.extend(self.earlier_end.map(|_| peer.to_owned()));
        }
        ask == Ask::Lease && is_in_sync
    }

    /// `peer` has granted the lease that was `asked` for under `sequence`.
    pub fn handle_grant(&mut self, peer: &str, sequence: u64, asked: Instant) {
        if self.replicated_at(sequence).is_some() {
            let end = self.held.entry(peer.to_owned()).or_insert(asked);
            *end = (asked + PEER_LEASE - DRIFT_MARGIN).max(*end);
        }
    }

    /// Forgets the leases that are over.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.granted.retain(|_, end| now < *end);
        self.held.retain(|_, end| now < *end);
        if self.earlier_end.take_if(|end| *end <= now).is_some() {
            self.handed_back.clear();
        }
    }

    /// Until when a node that is out of sync may still answer reads on this one's word. Until then
    /// this one does not report the sequence, and takes no write. Nor does it answer the lookup for
    /// one: a delete that finds nothing is acknowledged on that alone.
    pub fn holds_writes_until(&self, now: Instant) -> Option<Instant> {
        let ends = self.absent.iter().map(|peer| &**peer).flat_map(|peer| {
            let earlier = self.earlier_end.filter(|_| !self.handed_back.contains(peer));
            self.granted.get(peer).copied().into_iter().chain(earlier)
        });
        ends.max().filter(|&end| now < end)
    }

    /// Whether the node may answer a read of `position`.
    pub fn may_answer(&self, position: i64, now: Instant) -> bool {
        let Some(view) = &self.view else { return false };
        let own = view.read().layout.at(position).filter(|it| it.is_held_by(&self.node));
        view.is_in_sync(&self.node)
            && own
                .is_some_and(|own| self.right_with(view, &own.holders, now) != Some(Duration::ZERO))
    }

    /// How much longer it may answer for all of its positions, unless that needs no lease.
    pub fn right(&self, now: Instant) -> Option<Duration> {
        let Some(view) = self.view.as_ref().filter(|view| view.is_in_sync(&self.node)) else {
            return Some(Duration::ZERO);
        };
        self.cohorts.iter().filter_map(|holders| self.right_with(view, holders, now)).min()
    }

    /// A returning holder counts, since it may have been admitted and have left this node out.
    fn right_with(&self, view: &View, holders: &Holders, now: Instant) -> Option<Duration> {
        let others = holders.iter().filter(|it| ***it != *self.node && !view.is_left_out(it));
        let left = others.map(|it| self.held.get(&**it).map_or(Duration::ZERO, |&end| end - now));
        left.sorted_unstable().nth(view.min_in_sync().checked_sub(1)?)
    }

    fn replicated_at(&self, sequence: u64) -> Option<&View> {
        self.view.as_deref().filter(|view| view.is_replicated() && view.sequence() == sequence)
    }
}
