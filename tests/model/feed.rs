//! A router's subscription to a node's filters, from both ends.
//!
//! A stream is ordered, so hearing part of it is the same as having heard all of it earlier. Time
//! has two values: before a lease that was cut has lapsed, and after.

use shardmap::engine::protocol::{Debt, Trust};

use crate::{
    controller::Map,
    published::RANGES,
    scope::{NODES, Sabotage},
    set::Set,
    world::{Action, System, World},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Feed {
    stream: Stream,
    /// The ranges that the router has filters over.
    follows: Set,
    /// Those of them whose filter has the key.
    matches: Set,
    announced: u16,
    /// Sent and not heard yet.
    inserts: Set,
    announcement: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stream {
    Open,
    /// Nothing gets through, and the router does not know.
    Cut,
    /// The same, and the node has restarted and knows nothing of it.
    Orphaned,
    Lapsed,
}

const LEASE_END: u8 = 1;

impl Feed {
    fn now(&self) -> u8 {
        if self.stream == Stream::Lapsed { LEASE_END } else { 0 }
    }

    fn hear(&mut self) {
        self.matches |= std::mem::take(&mut self.inserts);
        self.announced = self.announcement.take().unwrap_or(self.announced);
    }
}

impl World {
    pub fn feed_actions(&self, system: &System, router: usize, actions: &mut Vec<Action>) {
        let Some(map) = self.routers[router].view else { return };
        let later = self
            .history
            .iter()
            .filter(|other| (other.uid, other.status.sequence) > (map.uid, map.status.sequence));
        actions.extend(later.map(|&map| Action::Learn { router, map }));
        for node in 0..NODES.len() {
            let feed = self.routers[router].feeds[node];
            if let Some(feed) = feed.filter(|feed| feed.stream == Stream::Open) {
                if !feed.inserts.is_empty() || feed.announcement.is_some() {
                    actions.push(Action::Hear { router, node });
                }
                if self.budget.cuts > 0 {
                    actions.push(Action::Cut { router, node });
                }
            }
            if self.snapshot(system, router, node).is_some_and(|new| Some(new) != feed) {
                actions.push(Action::Subscribe { router, node });
            }
        }
    }

    /// The feed after the node has sent every filter that the router has no other supplier for.
    fn snapshot(&self, system: &System, router: usize, node: usize) -> Option<Feed> {
        let (router, own) = (&self.routers[router], &self.nodes[node]);
        let (map, serving) = (router.view?, self.serving(node)?);
        if serving.merging.has(node) {
            return None;
        }
        // A router that is behind may subscribe, and learns so from the first event.
        if !self.admits(system, node, map) && !is_same_store(node, map, serving) {
            return None;
        }
        let mut wanted = map.supplies[node];
        for (other, feed) in router.feeds.iter().enumerate() {
            if let Some(feed) = feed.filter(|feed| other != node && feed.stream != Stream::Lapsed) {
                wanted -= feed.follows;
            }
        }
        let follows: Set = wanted.filter(|&range| own.covering(range).is_some()).collect();
        let matches =
            follows.filter(|&range| own.covering(range).is_some_and(|r| own.matches.has(r)));
        (!follows.is_empty()).then(|| Feed {
            stream: Stream::Open,
            follows,
            matches: matches.collect(),
            announced: serving.status.sequence as u16,
            inserts: Set::EMPTY,
            announcement: None,
        })
    }

    pub fn subscribe(&mut self, system: &System, router: usize, node: usize) {
        self.routers[router].feeds[node] = self.snapshot(system, router, node);
    }

    pub fn hear(&mut self, router: usize, node: usize) {
        self.routers[router].feeds[node].as_mut().unwrap().hear();
    }

    pub fn cut(&mut self, router: usize, node: usize) {
        self.routers[router].feeds[node].as_mut().unwrap().stream = Stream::Cut;
    }

    /// Takes a later view, and keeps the filters that still come from a store that holds them.
    pub fn learn(&mut self, router: usize, map: Map) {
        let own = &mut self.routers[router];
        let was = own.view.replace(map).unwrap();
        for (node, slot) in own.feeds.iter_mut().enumerate() {
            let Some(feed) = slot else { continue };
            let unwanted = feed.follows.filter(|&range| !map.supplies[node].has(range)).collect();
            for ranges in [&mut feed.follows, &mut feed.matches, &mut feed.inserts] {
                *ranges -= unwanted;
            }
            if feed.follows.is_empty() || !is_same_store(node, was, map) {
                *slot = None;
            }
        }
    }

    /// The ranges whose filters the router believes, and that say no.
    pub fn ruled_out(&self, router: usize) -> Set {
        let own = &self.routers[router];
        let mut ranges = Set::EMPTY;
        for feed in own.feeds.iter().flatten() {
            let trust = Trust { lease_end: LEASE_END, announced: feed.announced.into() };
            if own.view.is_some_and(|map| trust.holds(feed.now(), map.status.sequence)) {
                ranges |= feed.follows.filter(|&range| !feed.matches.has(range)).collect();
            }
        }
        ranges
    }

    /// Whether a node may acknowledge its writes or, with `to_report`, report.
    pub fn has_settled(&self, system: &System, node: usize, to_report: bool) -> bool {
        let is_settled = |feed: Feed| {
            let is_unheard = !feed.inserts.is_empty() || to_report && feed.announcement.is_some();
            let debt = Debt { event: 1, lease_end: LEASE_END };
            feed.stream == Stream::Orphaned || debt.is_settled((!is_unheard).into(), feed.now())
        };
        system.is_sabotaged(Sabotage::NoWaitForSubscribers)
            || !self.nodes[node].has_earlier_leases
                && self.routers.iter().filter_map(|router| router.feeds[node]).all(is_settled)
    }

    pub fn announce(&mut self, node: usize, map: Map) {
        let sequence = map.status.sequence as u16;
        self.known_feeds(node).for_each(|feed| feed.announcement = Some(sequence));
    }

    pub fn send_inserts(&mut self, node: usize, ranges: Set) {
        for feed in self.known_feeds(node) {
            let is_news = |&range: &usize| feed.follows.has(range) && !feed.matches.has(range);
            feed.inserts |= ranges.filter(is_news).collect();
        }
    }

    /// The node ends its streams, and owes each router the news until its lease has lapsed.
    pub fn close_feeds(&mut self, node: usize) {
        for feed in self.known_feeds(node) {
            (feed.stream, feed.announcement) = (Stream::Cut, Some(u16::MAX));
        }
    }

    pub fn orphan_feeds(&mut self, node: usize) {
        for feed in self.known_feeds(node) {
            (feed.stream, feed.inserts, feed.announcement) = (Stream::Orphaned, Set::EMPTY, None);
        }
    }

    fn known_feeds(&mut self, node: usize) -> impl Iterator<Item = &mut Feed> {
        let feeds = self.routers.iter_mut().filter_map(move |router| router.feeds[node].as_mut());
        feeds.filter(|feed| matches!(feed.stream, Stream::Open | Stream::Cut))
    }

    /// Whether anything changes when the length of a lease goes by.
    pub fn awaits_lease(&self) -> bool {
        let mut feeds = self.routers.iter().flat_map(|router| router.feeds.iter().flatten());
        self.has_fresh_loss()
            || self.nodes.iter().any(|node| node.has_earlier_leases)
            || feeds.any(|feed| matches!(feed.stream, Stream::Cut | Stream::Orphaned))
    }

    pub fn pass_lease(&mut self) {
        self.api.losses_are_old |= self.has_fresh_loss();
        self.nodes.iter_mut().for_each(|node| node.has_earlier_leases = false);
        let feeds = self.routers.iter_mut().flat_map(|router| router.feeds.iter_mut().flatten());
        feeds
            .filter(|feed| feed.stream != Stream::Open)
            .for_each(|feed| feed.stream = Stream::Lapsed);
    }

    fn has_fresh_loss(&self) -> bool {
        let nodes = &self.api.map.status.nodes;
        !self.api.losses_are_old && nodes.iter().any(|node| node.loss_noticed_at.is_some())
    }
}

impl crate::node::Node {
    /// The tightest of its filters that covers a range.
    pub fn covering(&self, range: usize) -> Option<usize> {
        [range, RANGES.len() - 1].into_iter().find(|&range| self.filters.has(range))
    }
}

/// Whether both statuses are of one map, and record one store for `node`.
fn is_same_store(node: usize, one: Map, other: Map) -> bool {
    let store = |map: Map| map.fences[node].map(|fence| (fence.uid, fence.store_id));
    store(one) == store(other)
}
