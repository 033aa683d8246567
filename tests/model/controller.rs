//! The API server's objects, and the controller that advances them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use shardmap::engine::{
    migration::{FILTER_LEASE, Member, Observation, RecoveryRequest, advance},
    protocol::State,
    status::{self, Condition, FORMAT_VERSION, Held, Quarantine, Side, Status, Step},
};

use crate::{
    memo::Interned,
    published::{Published, UIDS},
    scope::NODES,
    world::{System, World},
};

/// One stored status of one map.
pub type Map = Interned<Published>;

/// The id of a store.
pub type Id = Interned<String>;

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
    pub declared_lost: [Option<Id>; 3],
    /// Whether a lease has passed since the losses in the status were noticed.
    pub losses_are_old: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Report {
    pub uid: u8,
    pub store: Id,
    pub sequence: u16,
    pub claim: Option<Claim>,
    pub quarantine: Option<Interned<Quarantine>>,
    /// Whether it answers the roll call after another node's loss.
    pub survives: bool,
}

impl Report {
    pub fn new(uid: u8, store: Id, sequence: u16) -> Self {
        Self { uid, store, sequence, claim: None, quarantine: None, survives: false }
    }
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
        self.passes.get(api, |&api| self.advance(api, None))
    }

    pub fn advance(&self, api: Api, request: Option<RecoveryRequest>) -> Pass {
        let next = self.observe(api, |seen| {
            let mut seen = seen.clone();
            seen.recovery_request = request;
            advance(&seen).status
        });
        let reason = next.condition(Condition::READY).unwrap().reason.clone().leak();
        Pass { map: self.store(api.map.uid, next), reason }
    }

    pub fn observe<T>(&self, api: Api, look: impl FnOnce(&Observation) -> T) -> T {
        let mut status = api.map.status.clone();
        for node in status.nodes.iter_mut().filter(|_| api.losses_are_old) {
            node.loss_noticed_at = node.loss_noticed_at.map(|_| NOW - FILTER_LEASE);
        }
        let (spec, members) = (&self.specs[api.layout as usize], members(&api, &status));
        let mut seen = Observation::new(spec, &status, NOW);
        seen.uid = UIDS[api.map.uid as usize];
        (seen.members, seen.members_are_fresh) = (&members, true);
        look(&seen)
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

fn members(api: &Api, status: &Status) -> BTreeMap<String, Member> {
    let member = |node: usize| {
        let report = api.reports[node].map(|own| {
            let Report { uid, store, sequence, claim, quarantine, survives } = own;
            let mut report = status::Report::new(UIDS[uid as usize], &store, sequence.into());
            report.format_version = FORMAT_VERSION;
            report.quarantine = quarantine.map(|found| Quarantine::clone(&found));
            report.survived_loss_at = status.latest_loss().filter(|_| survives);
            report.held = claim.map(|Claim { state, agrees }| {
                let mut held = state.map_or_else(Held::default, |map| state_of(node, map).held());
                held.agrees = agrees;
                held
            });
            report
        });
        let lost = api.declared_lost[node].map(|store| store.to_string());
        (NODES[node].to_owned(), Member::new(report.unwrap_or_default(), lost))
    };
    let listed = (0..NODES.len()).filter(|&node| api.map.status.node(NODES[node]).is_some());
    listed.map(member).collect()
}

/// What a node has stored when it acts on `map`.
fn state_of(node: usize, map: Map) -> State {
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
            let sequence = map.status.sequence as u16 - u16::from(!was_reported);
            *report = recorded.map(|store| Report::new(map.uid, system.id(store), sequence));
        }
        self.publish(system, map);
    }

    pub fn publish(&mut self, system: &System, map: Map) {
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
