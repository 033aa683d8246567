//! A write on its way from its primary to the followers.

use shardmap::engine::{
    protocol::{
        Refusal,
        node::{Caller, Origin, Rejected},
        replication::{Link, Route},
    },
    record::Version,
};

use crate::{
    controller::Map,
    landmarks::Landmark,
    machines::peering::Input,
    memo::Interned,
    scope::{NODES, ROUTERS, Sabotage},
    set::Set,
    store::{Records, Stored},
    world::{Action, System, World},
};

/// What a router has sent to a primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sent {
    pub map: Map,
    pub node: usize,
    pub records: Records,
    pub route: Route,
    pub write: usize,
    /// The tick at which the write began.
    pub began: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Relay {
    pub sent: Sent,
    /// The router that waits for it, if one still does.
    pub caller: Option<u8>,
    /// Whether its primary has restarted. What that had sent may still arrive.
    is_orphan: bool,
    /// What the followers get.
    records: Records,
    link: Option<Interned<Link>>,
    unreached: Set,
    /// The holders that have stored it, and wait for their subscribers.
    unanswered: Set,
    highest: Option<Version>,
}

/// What a primary tells the router.
pub enum Answer {
    /// The highest version that a holder has of a relayed write, or the record of an ordered one.
    Held(Option<Version>, Option<Stored>),
    Failed,
    OutcomeUnknown,
}

impl World {
    pub fn can_lead(&self, node: usize) -> bool {
        !self.holds_writes(node) && self.relays.contains(&None)
    }

    pub fn lead(&mut self, system: &System, sent: Sent, caller: Option<u8>) {
        let slot = self.relays.iter().position(Option::is_none).unwrap();
        let mut is_retry = sent.route == Route::Retry;
        if system.is_sabotaged(Sabotage::RetryRunsAfresh) {
            (is_retry, self.nodes[sent.node].journal) =
                (false, system.peerings.journals.get(Default::default()));
        }
        self.begin_round(system, slot, (sent, caller), is_retry, None);
    }

    fn begin_round(
        &mut self,
        system: &System,
        slot: usize,
        (sent, caller): (Sent, Option<u8>),
        is_retry: bool,
        outbid_by: Option<Version>,
    ) {
        let (link, highest, unanswered) = Default::default();
        let unreached = sent.records.positions().flat_map(|at| sent.map.holders[at]).collect();
        let records = sent.records;
        let mut relay =
            Relay { sent, caller, is_orphan: false, records, link, unreached, unanswered, highest };
        if sent.route != Route::Relay {
            let (primary, write) = (&mut self.nodes[sent.node], Set::of(sent.write));
            let (proposed, current) = (records.0[0].unwrap(), primary.disk.records.0[0]);
            let ordering = (proposed, is_retry, outbid_by, current, sent.map.status.sequence);
            let (journal, ordered) = system.order(primary.journal, ordering);
            primary.journal = journal;
            let Some((mut record, link)) = ordered else {
                self.relays[slot] = Some(relay);
                return self.end_relay(system, slot, Answer::OutcomeUnknown);
            };
            // It is new unless it is the last record, or that under a higher version.
            record.ancestors = current.map_or(Set::EMPTY, |current| current.ancestors);
            let is_new = current.is_none_or(|it| it.write() != record.write());
            self.misordered |=
                is_new == record.ancestors.meets(write) && !self.sent_directly.meets(write);
            system.reached.mark_if(Landmark::Deduplicated, !is_new && outbid_by.is_none());
            record.ancestors |= write;
            (relay.records, relay.link) = (Records::one(0, Some(record)), link);
        }
        self.relays[slot] = Some(relay);
        if !system.is_sabotaged(Sabotage::PrimaryStoresLast) {
            self.forward(system, slot, sent.node);
        }
    }

    pub fn relay_actions(&self, system: &System, actions: &mut Vec<Action>) {
        for (slot, relay) in self.relays.iter().enumerate() {
            let Some(Relay { sent, unreached, is_orphan, .. }) = *relay else { continue };
            let answer = |node| self.admission(system, node, Caller::Primary, &sent.map.fences);
            let takes = |&node: &usize| answer(node) == Some(Ok(())) && !self.holds_writes(node);
            actions.extend(unreached.filter(takes).map(|node| Action::Forward { slot, node }));

            let own = self.nodes[sent.node].serving.map(|serving| serving.map.view);
            let is_futile = |node: usize| {
                own.is_none_or(|view| view.is_left_out(NODES[node]))
                    || answer(node).is_none_or(|it| {
                        it.is_err_and(|it| it != Rejected::Refused(Refusal::Behind))
                    })
            };
            if is_orphan || { unreached }.any(is_futile) {
                actions.push(Action::Abandon { slot });
            }
        }
    }

    pub fn forward(&mut self, system: &System, slot: usize, node: usize) {
        let relay = self.relays[slot].as_mut().unwrap();
        let Relay { sent, link, caller, .. } = *relay;
        let records = relay
            .records
            .only(relay.records.positions().filter(|&at| sent.map.holders[at].has(node)).collect());
        let held = self.nodes[node].disk.records.only(records.positions());
        relay.highest = relay
            .highest
            .max(held.0.into_iter().chain(records.0).flatten().map(Stored::version).max());
        relay.unreached -= Set::of(node);
        relay.unanswered |= Set::of(node);
        if let Some(link) = link.filter(|_| node != sent.node) {
            self.nodes[node].journal = system.note_link(self.nodes[node].journal, link);
        }
        self.put(system, node, Origin::Write(caller.map_or(ROUTERS as u64, u64::from)), records);
    }

    pub fn abandon(&mut self, system: &System, slot: usize) {
        let Relay { sent, is_orphan, .. } = self.relays[slot].unwrap();
        if !is_orphan {
            self.tell_peering(system, sent.node, Input::Doubt(sent.records.positions()));
        }
        self.end_relay(system, slot, Answer::Failed);
    }

    /// Answers, or begins another round of, each write that every holder has answered for.
    pub fn finish_relays(&mut self, system: &System) {
        for slot in 0..self.relays.len() {
            let Some(relay) = &mut self.relays[slot] else { continue };
            let is_held = |&node: &usize| {
                relay.caller.is_some_and(|it| self.nodes[node].filters.holds.has(it.into()))
            };
            relay.unanswered = relay.unanswered.filter(is_held).collect();
            if !relay.unreached.is_empty() || !relay.unanswered.is_empty() {
                continue;
            }
            let Relay { sent, caller, is_orphan, records, highest, .. } = *relay;
            let ordered = records.0[0].filter(|_| sent.route != Route::Relay);
            let is_outbid = ordered.is_some_and(|it| highest > Some(it.version()))
                && !system.is_sabotaged(Sabotage::PrimaryNeverOutbids);
            if is_orphan || is_outbid && !self.admits(system, sent.node, sent.map) {
                self.abandon(system, slot);
            } else if is_outbid {
                system.reached.mark(Landmark::Outbid);
                self.begin_round(system, slot, (sent, caller), true, highest);
            } else {
                let is_short =
                    sent.map.status.out_of_sync.iter().any(|it| it.returning_sequence.is_none());
                system.reached.mark_if(Landmark::WroteWithoutOne, is_short && caller.is_some());
                self.end_relay(
                    system,
                    slot,
                    Answer::Held(highest.filter(|_| ordered.is_none()), ordered),
                );
            }
        }
    }

    /// A node has restarted, so it answers for nothing that it had stored.
    pub fn orphan_relays(&mut self, system: &System, node: usize) {
        for slot in 0..self.relays.len() {
            let Some(relay) = &mut self.relays[slot] else { continue };
            if relay.sent.node != node && !relay.unanswered.has(node) {
                continue;
            }
            relay.is_orphan |= relay.sent.node == node;
            if let Some(router) = relay.caller.take() {
                let primary = relay.sent.node;
                self.hear_primary(system, router.into(), primary, Answer::Failed);
            }
        }
    }

    fn end_relay(&mut self, system: &System, slot: usize, answer: Answer) {
        let Relay { sent, caller, .. } = self.relays[slot].take().unwrap();
        if let Some(router) = caller {
            self.hear_primary(system, router.into(), sent.node, answer);
        }
        self.note_if_over(sent.write);
    }
}
