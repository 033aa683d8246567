//! The API server's objects, and the controller that advances them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use shardmap::engine::{
    migration::{FILTER_LEASE, Member, Observation, RecoveryRequest, advance},
    status::{Condition, FORMAT_VERSION, Report, Side, Status, Step, Suspects},
};

use crate::{
    landmarks::Landmark,
    memo::Interned,
    published::{Published, UIDS},
    scope::{NODES, Sabotage},
    set::Set,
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
    pub reports: [Option<Reported>; 3],
    /// The store of each node that a person has declared lost.
    pub declared_lost: [Option<Id>; 3],
    /// Whether a lease has passed since the losses in the status were noticed.
    pub losses_are_old: bool,
    /// The nodes that every other one finds silent.
    pub accused: Set,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reported {
    pub report: Interned<Report>,
    /// Whether it answers the roll call after another node's loss.
    pub survives: bool,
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
        let mut next = self.observe(api, |seen| {
            let mut seen = seen.clone();
            seen.recovery_request = request;
            advance(&seen).status
        });
        if self.is_sabotaged(Sabotage::SparesAnyNode) && !api.accused.is_empty() {
            next.replication = api.map.status.replication;
        }
        let reason = next.condition(Condition::READY).unwrap().reason.clone().leak();
        Pass { map: self.store(api.map.uid, next), reason }
    }

    pub fn observe<T>(&self, api: Api, look: impl FnOnce(&Observation) -> T) -> T {
        let mut status = api.map.status.clone();
        let are_old = api.losses_are_old || self.is_sabotaged(Sabotage::StrikesWithinLease);
        for node in status.nodes.iter_mut().filter(|_| are_old) {
            node.loss_noticed_at = node.loss_noticed_at.map(|_| NOW - FILTER_LEASE);
        }
        let mut spec = self.specs[api.layout as usize].clone();
        match self.scope.sabotage {
            Some(Sabotage::SparesAnyNode) if !api.accused.is_empty() => {
                status.replication.iter_mut().for_each(|it| it.min_in_sync = 0);
                spec.replication = None;
            }
            Some(Sabotage::TurnsOffAtOnce) if spec.replication.is_none() => {
                status.out_of_sync.clear()
            }
            Some(Sabotage::ServesStaleCopy)
                if status.nodes.iter().any(|it| it.lost_store_id.is_some()) =>
            {
                status.sequence += u64::from(!std::mem::take(&mut status.out_of_sync).is_empty());
            }
            _ => {}
        }
        let members = self.members(&api, &status);
        let mut seen = Observation::new(&spec, &status, NOW);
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
            (node.flaps, node.return_after) = (0, None);
        }
        status.out_of_sync.iter_mut().for_each(|listed| listed.cause.clear());
        self.maps.get((uid, serde_json::to_string(&status).unwrap()), |(_, json)| {
            Interned::new(Published::new(&self.scope, uid, serde_json::from_str(json).unwrap()))
        })
    }
}

impl System {
    fn members(&self, api: &Api, status: &Status) -> BTreeMap<String, Member> {
        let member = |node: usize| {
            let report = api.reports[node].map(|Reported { report, survives }| {
                let mut report = Report::clone(&report);
                report.survived_loss_at = status.latest_loss().filter(|_| survives);
                let accused = api
                    .accused
                    .filter(|&it| it != node)
                    .map(|it| (NODES[it].into(), String::new()));
                report.suspects = Some(Suspects::new(status.sequence, accused.collect()));
                match self.scope.sabotage {
                    Some(Sabotage::NoAdoption) => report.held = None,
                    Some(Sabotage::DoesNotWaitToBeHeard) => report.heard_sequence = u64::MAX,
                    Some(Sabotage::AdoptsAsInSync) => {
                        report.held.iter_mut().for_each(|it| it.out_of_sync.clear())
                    }
                    _ => {}
                }
                report
            });
            let lost = api.declared_lost[node].map(|store| store.to_string());
            (NODES[node].to_owned(), Member::new(report.unwrap_or_default(), lost))
        };
        let listed = (0..NODES.len()).filter(|&node| api.map.status.node(NODES[node]).is_some());
        let mut members: BTreeMap<_, _> = listed.map(member).collect();
        if self.is_sabotaged(Sabotage::AdoptsFirstClaim) {
            second_first_claim(&mut members, UIDS[api.map.uid as usize]);
        }
        members
    }
}

/// Makes it look as if every node had stopped, and agreed with the first that says what it holds.
fn second_first_claim(members: &mut BTreeMap<String, Member>, uid: &str) {
    let Some(mut held) = members.values().find_map(|member| member.report.held.clone()) else {
        return;
    };
    held.agrees = true;
    for member in members.values_mut().filter(|member| member.report.held.is_none()) {
        (member.report.shard_map_uid, member.report.held) = (uid.to_owned(), Some(held.clone()));
    }
}

impl World {
    pub fn reconcile(&mut self, system: &System) {
        let (was, map) = (self.api.map, system.pass(self.api).map);
        if map == was {
            return;
        }
        self.publish(system, map);
        mark_landmarks(system, was.status, map.status);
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
                system.reached.mark(Landmark::Discarded);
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
            *report = recorded.map(|store| {
                let sequence = map.status.sequence - u64::from(!was_reported);
                let mut report = Report::new(UIDS[map.uid as usize], store, sequence);
                report.format_version = FORMAT_VERSION;
                Reported { report: system.reconcilers.reports.get(report), survives: false }
            });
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
                    && (other.status.step(), &other.read_targets, other.holders, other.fences)
                        == (map.status.step(), &map.read_targets, map.holders, map.fences)
            };
            if history.iter().any(is_alike)
                || map.read_targets.is_empty() && map.writers == [None; 2]
            {
                *history
            } else {
                Interned::new([&history[..], &[map]].concat())
            }
        });
    }
}

fn mark_landmarks(system: &System, was: &Status, now: &Status) {
    let has_ended = |last| was.step() == Some(last) && now.step() != Some(last);
    let is_struck = |status: &Status| status.nodes.iter().any(|node| node.lost_store_id.is_some());
    let reached = &system.reached;
    reached.mark_if(Landmark::Migrated, has_ended(Step::SourceFiltersRebuilt));
    reached.mark_if(Landmark::RolledBack, has_ended(Step::TargetsReleased));
    reached.mark_if(Landmark::Struck, is_struck(now));
    reached.mark_if(Landmark::Adopted, now.adopted.is_some());
    let is_admitted = |node| {
        was.is_out_of_sync(node) && !now.is_out_of_sync(node) && now.store_id(node).is_some()
    };
    reached.mark_if(Landmark::Admitted, NODES.into_iter().any(is_admitted));
    reached.mark_if(Landmark::TurnedOn, was.replication.is_none() && now.replication.is_some());
    reached.mark_if(Landmark::TurnedOff, was.replication.is_some() && now.replication.is_none());
    reached.mark_if(Landmark::Recovered, was.recovery.is_some() && now.recovery.is_none());
}
