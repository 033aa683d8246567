//! The API server's objects, and the controller that advances them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use shardmap::engine::{
    migration::{FILTER_LEASE, Member, Observation, advance},
    protocol::State,
    status::{self, Condition, Held, Side, Status, Step},
};

use crate::{
    memo::Interned,
    published::{Published, UIDS},
    scope::NODES,
    world::{System, World},
};

/// One stored status of one map.
pub type Map = Interned<Published>;

/// A node has the next of these each time that its store is new.
pub const STORES: [[&str; 4]; 3] =
    [["a0", "a1", "a2", "a3"], ["b0", "b1", "b2", "b3"], ["c0", "c1", "c2", "c3"]];

/// The controller's clock stands still, and what it has noted grows older instead. That keeps
/// statuses which differ only in their times from being different states.
const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

/// All that the API server stores, which is all that the controller knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Api {
    /// The spec, as an index into the scope's layouts.
    pub layout: u8,
    pub map: Map,
    pub reports: [Option<Report>; 3],
    /// The store of each node that a person has declared lost.
    pub declared_lost: [Option<u8>; 3],
    /// Whether a lease has passed since the losses in the status were noticed.
    pub losses_are_old: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Report {
    pub uid: u8,
    pub store: u8,
    pub sequence: u16,
    pub claim: Option<Claim>,
}

/// What a node that has stopped says that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    pub state: Option<Map>,
    pub agrees: bool,
}

/// What one pass of the controller comes to.
#[derive(Clone, Copy)]
pub struct Pass {
    pub map: Map,
    /// The reason of `Ready`.
    pub reason: &'static str,
}

impl System {
    pub fn pass(&self, api: Api) -> Pass {
        self.passes.get(api, |api| {
            let mut status = api.map.status.clone();
            for node in status.nodes.iter_mut().filter(|_| api.losses_are_old) {
                node.loss_noticed_at = node.loss_noticed_at.map(|_| NOW - FILTER_LEASE);
            }
            let (spec, members) = (&self.specs[api.layout as usize], members(api));
            let mut seen = Observation::new(spec, &status, NOW);
            seen.uid = UIDS[api.map.uid as usize];
            (seen.members, seen.members_are_fresh) = (&members, true);
            let next = advance(&seen).status;
            let reason = next.condition(Condition::READY).unwrap().reason.clone().leak();
            Pass { map: self.store(api.map.uid, next), reason }
        })
    }

    /// Keeps of a status only what decides anything, and only as JSON has it.
    pub fn store(&self, uid: u8, mut status: Status) -> Map {
        (status.conditions, status.summary, status.last_migration) = (vec![], vec![], None);
        status.migration.iter_mut().for_each(|migration| migration.waiting_for.clear());
        for node in &mut status.nodes {
            node.loss_noticed_at = node.loss_noticed_at.map(|_| NOW);
        }
        self.maps.get((uid, serde_json::to_string(&status).unwrap()), |(_, json)| {
            Interned::new(Published::new(&self.scope, uid, serde_json::from_str(json).unwrap()))
        })
    }
}

fn members(api: &Api) -> BTreeMap<String, Member> {
    let member = |node: usize| {
        let report = api.reports[node].map(|Report { uid, store, sequence, claim }| {
            let (uid, store) = (UIDS[uid as usize], STORES[node][store as usize]);
            let mut report = status::Report::new(uid, store, sequence.into());
            report.held = claim.map(|Claim { state, agrees }| {
                let mut held = state.map_or_else(Held::default, |map| state_of(node, map).held());
                held.agrees = agrees;
                held
            });
            report
        });
        let lost = api.declared_lost[node].map(|store| STORES[node][store as usize].to_owned());
        (NODES[node].to_owned(), Member::new(report.unwrap_or_default(), lost))
    };
    let listed = (0..NODES.len()).filter(|&node| api.map.status.node(NODES[node]).is_some());
    listed.map(member).collect()
}

/// What a node has stored when it acts on `map`.
pub fn state_of(node: usize, map: Map) -> State {
    State::new(NODES[node], UIDS[map.uid as usize], map.view.placement(), map.status)
}

impl World {
    pub fn reconcile(&mut self, system: &System) {
        let (was, map) = (self.api.map, system.pass(self.api).map);
        if map == was {
            return;
        }
        self.publish(system, map);
        let step = map.status.step();
        if step == was.status.step() {
            return;
        }
        if step == Some(Step::RoutingSwitched) && system.discards(self.api.layout) {
            self.begin_discard();
        } else if was.status.step() == Some(Step::RoutingSwitched)
            && step.map(Step::writes) == Some(Side::New)
        {
            if system.discards(self.api.layout) {
                self.ledger.commit_discard();
            }
        } else if step == Some(Step::TargetsReleased) {
            self.ledger.revert_discard();
        }
    }

    pub fn recreate(&mut self, system: &System) {
        self.api.reports = [None; 3];
        self.publish(system, system.store(self.api.map.uid + 1, Status::default()));
    }

    /// The spec stays, as when Git is applied over the backup. If `was_reported`, the backup was
    /// taken after every node had reported `map`.
    pub fn restore(&mut self, system: &System, map: Map, was_reported: bool) {
        for (node, report) in self.api.reports.iter_mut().enumerate() {
            let recorded = map.status.store_id(NODES[node]);
            let store = STORES[node].iter().position(|&store| Some(store) == recorded);
            let sequence = map.status.sequence as u16 - u16::from(!was_reported);
            *report = store.map(|store| Report {
                uid: map.uid,
                store: store as u8,
                sequence,
                claim: None,
            });
        }
        self.publish(system, map);
    }

    fn publish(&mut self, system: &System, map: Map) {
        self.previous = self.api.map;
        (self.api.map, self.api.losses_are_old) = (map, false);
        self.history = system.histories.get((self.history, map), |(history, _)| {
            // A router takes only the first status of each sequence, and they all route alike.
            let is_alike = |other: &Map| {
                (other.uid, other.status.sequence) == (map.uid, map.status.sequence)
                    && (other.status.step(), &other.askees, other.writers, other.fences)
                        == (map.status.step(), &map.askees, map.writers, map.fences)
            };
            if history.iter().any(is_alike) || map.askees.is_empty() && map.writers == [None; 2] {
                *history
            } else {
                Interned::new([&history[..], &[map]].concat())
            }
        });
    }
}
