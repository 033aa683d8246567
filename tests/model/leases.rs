//! The streams between routers and nodes that carry filters, and the passing of leases.

use shardmap::engine::protocol::node::Caller;

use crate::{
    controller::Map,
    landmarks::Landmark,
    machines::{
        filters::{Exchange, Follower, Input, Right},
        peering::Input as PeeringInput,
        reconciler::Job,
    },
    scope::{NODES, ROUTERS, Sabotage},
    set::Set,
    world::{Action, System, World},
};

/// A router's stream from one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    follower: Follower,
    link: Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Link {
    Up,
    /// Nothing gets through, and neither end knows.
    Cut,
    /// It has been silent for a lease.
    Lapsed,
}

impl World {
    pub fn stream_actions(&self, system: &System, router: usize, actions: &mut Vec<Action>) {
        let Some(map) = self.routers[router].view else { return };
        let later = self
            .history
            .iter()
            .filter(|other| (other.uid, other.status.sequence) > (map.uid, map.status.sequence));
        actions.extend(later.map(|&map| Action::Learn { router, map }));
        for node in system.in_use {
            let stream = self.routers[router].streams[node].filter(|_| self.flows(router, node));
            if stream.is_some() && self.nodes[node].filters.news.has(router) {
                actions.push(Action::Hear { router, node });
            }
            if stream.is_some() && self.nodes[node].filters.chunks.has(router) {
                actions.push(Action::Load { router, node });
            }
            if stream.is_some() && self.budget.cuts > 0 {
                actions.push(Action::Cut { router, node });
            }
            let ranges = self.on_offer(router, node, map);
            if !ranges.is_empty()
                && stream.is_none_or(|stream| stream.follower.wanted != ranges)
                && self.admission(system, node, Caller::Subscriber, &map.fences) == Some(Ok(()))
            {
                actions.push(Action::Subscribe { router, node, ranges });
            }
        }
    }

    /// Whether events get through. A router does not notice when a node ends a stream or restarts.
    fn flows(&self, router: usize, node: usize) -> bool {
        self.routers[router].streams[node].is_some_and(|stream| stream.link == Link::Up)
            && self.nodes[node].filters.open.has(router)
    }

    /// The filters that a node has, and that the router has no other source of.
    fn on_offer(&self, router: usize, node: usize, map: Map) -> Set {
        let covered = self.nodes[node].filters.covered;
        let mut ranges: Set = map.supplies[node].filter(|&range| covered.has(range)).collect();
        for (other, stream) in self.routers[router].streams.iter().enumerate() {
            if let Some(stream) = stream.filter(|it| other != node && it.link != Link::Lapsed) {
                ranges -= stream.follower.wanted;
            }
        }
        ranges
    }

    pub fn subscribe(&mut self, system: &System, router: usize, node: usize, ranges: Set) {
        self.end_stream(system, router, node);
        let (filters, map) = (self.nodes[node].filters, self.routers[router].view.unwrap());
        let (filters, follower) = system.subscribe(
            (filters, self.right(system, node)),
            map,
            node,
            router,
            ranges,
            self.leases,
        );
        self.nodes[node].filters = filters;
        self.routers[router].streams[node] = Some(Stream { follower, link: Link::Up });
        system.reached.mark_if(Landmark::RuledOut, !self.ruled_out(router).is_empty());
    }

    pub fn exchange(&mut self, system: &System, router: usize, node: usize, exchange: Exchange) {
        let Some(stream) = &mut self.routers[router].streams[node] else { return };
        let ends = (self.nodes[node].filters, stream.follower, router, self.leases);
        (self.nodes[node].filters, stream.follower) = system.exchange(ends, exchange);
    }

    /// The release always arrives. One that did not would only make the node wait longer.
    fn end_stream(&mut self, system: &System, router: usize, node: usize) {
        self.exchange(system, router, node, Exchange::End);
        self.routers[router].streams[node] = None;
    }

    pub fn cut(&mut self, router: usize, node: usize) {
        self.routers[router].streams[node].as_mut().unwrap().link = Link::Cut;
    }

    /// Takes a later view, and keeps the filters that still come from a store that holds them.
    pub fn learn(&mut self, system: &System, router: usize, map: Map) {
        self.routers[router].view = Some(map);
        for node in system.in_use {
            let Some(Stream { follower, .. }) = self.routers[router].streams[node] else {
                continue;
            };
            let ranges: Set =
                follower.wanted.filter(|&range| map.supplies[node].has(range)).collect();
            if ranges.is_empty() || !follower.subscription.serves(map.view, NODES[node]) {
                self.end_stream(system, router, node);
            } else if ranges != follower.wanted {
                let is_cut = !self.flows(router, node);
                self.exchange(system, router, node, Exchange::Want { ranges, is_cut });
            }
        }
    }

    /// The ranges whose filters the router believes, and that say no.
    pub fn ruled_out(&self, router: usize) -> Set {
        let own = &self.routers[router];
        let mut ranges = Set::EMPTY;
        if let Some(map) = own.view {
            for stream in own.streams.iter().flatten() {
                ranges |= stream.follower.ruled_out(map.view, self.leases);
            }
        }
        ranges
    }

    /// Whether anything changes when the length of a lease goes by.
    pub fn awaits_lease(&self) -> bool {
        self.has_fresh_loss()
            || (0..NODES.len()).any(|node| {
                self.nodes[node].filters.has_earlier_leases
                    || matches!(self.nodes[node].job(), Some(Job::OutlastLeases))
                    || self.holds_writes(node)
                    || (0..ROUTERS).any(|router| self.is_silent(router, node))
            })
    }

    pub fn pass_lease(&mut self, system: &System) {
        self.api.losses_are_old |= self.has_fresh_loss();
        for node in system.in_use {
            self.tell_peering(system, node, PeeringInput::Timeout);
        }
        self.probe(system);
        for (router, node) in itertools::iproduct!(0..ROUTERS, system.in_use) {
            if self.flows(router, node) {
                self.exchange(
                    system,
                    router,
                    node,
                    Exchange::KeepRenewing(self.right(system, node)),
                );
            } else if let Some(stream) = &mut self.routers[router].streams[node] {
                stream.link = Link::Lapsed;
                system.reached.mark(Landmark::Lapsed);
            }
        }
        // Where there are no leases, the count would only tell apart states that are alike.
        if system.scope.placement.uses_filters() {
            self.leases += 1;
            system.in_use.for_each(|node| self.tell_filters(system, node, Input::Timeout));
        }
    }

    pub fn right(&self, system: &System, node: usize) -> Right {
        self.nodes[node]
            .peering?
            .right
            .filter(|_| !system.is_sabotaged(Sabotage::FilterLeaseUncapped))
    }

    fn is_silent(&self, router: usize, node: usize) -> bool {
        self.routers[router].streams[node].is_some_and(|stream| stream.link != Link::Lapsed)
            && !self.flows(router, node)
    }

    fn has_fresh_loss(&self) -> bool {
        !self.api.losses_are_old && self.api.map.has_loss
    }
}
