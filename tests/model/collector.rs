//! A node buries expired values and purges tombstones, whenever the engine allows it.

use std::time::Duration;

use shardmap::engine::{
    expiry::{Horizon, may_purge, tombstone_of},
    record::{Record, Version},
};

use crate::{
    clock::{Clock, TICK_MS},
    scope::Sabotage,
    set::Set,
    store::Records,
    world::{Action, System, World},
};

/// Longer than any write is delayed.
const GRACE: Duration = Duration::from_millis(TICK_MS);

impl World {
    pub fn collector_actions(&self, system: &System, node: usize, actions: &mut Vec<Action>) {
        let first = system.scope.budget;
        let is_early = (self.budget.waits, self.budget.jumps) == (first.waits, first.jumps);
        let Some(map) = self.serving(node).filter(|_| !is_early) else { return };
        if self.nodes[node].doomed.is_some() {
            return actions.push(Action::Purge { node });
        }
        let now = self.now(system, Clock::Node(node as u8));
        let horizon = Horizon::new(now, GRACE, false);
        for record in self.nodes[node].disk.records.to_vec() {
            let position = record.position as usize;
            let judged = match system.scope.sabotage {
                Some(Sabotage::GraceIgnoresVersion) => {
                    Record { version: Version::default(), ..record.clone() }
                }
                _ => record.clone(),
            };
            if horizon.has_expired(&record) {
                actions.push(Action::Bury { node, position });
            }
            if horizon.is_spent(map.view, &judged) && self.others_allow(system, node, &record) {
                actions.push(Action::Doom { node, position });
            }
        }
    }

    /// In a filtered map, every other holder must have been asked.
    fn others_allow(&self, system: &System, node: usize, tombstone: &Record) -> bool {
        let map = self.serving(node).unwrap();
        let mut others = map.holders[tombstone.position as usize].filter(|&other| other != node);
        !system.scope.placement.uses_filters()
            || system.is_sabotaged(Sabotage::PurgeUnasked)
            || others.all(|other| {
                let mut elsewhere = self.nodes[other].disk.records.to_vec();
                if system.is_sabotaged(Sabotage::PurgeIgnoresTombstones) {
                    elsewhere.retain(|record| record.value.is_some());
                }
                self.admits(system, other, map) && may_purge(tombstone, &elsewhere)
            })
    }

    pub fn bury(&mut self, node: usize, position: usize) {
        let records = &mut self.nodes[node].disk.records;
        records.merge(Records::of(&[tombstone_of(&records.0[position].unwrap().at(position))]));
    }

    /// Settles on a purge, which writes may still overtake.
    pub fn doom(&mut self, node: usize, position: usize) {
        let own = &mut self.nodes[node];
        own.doomed = Some(own.disk.records.only(Set::of(position)));
    }

    /// Removes the tombstone if it is still there, and builds the filters again without it.
    pub fn purge(&mut self, node: usize) {
        let own = &mut self.nodes[node];
        for (record, doomed) in own.disk.records.0.iter_mut().zip(own.doomed.take().unwrap().0) {
            record.take_if(|record| doomed.is_some_and(|it| it.version() == record.version()));
        }
        own.matches = own.disk.records.ranges().filter(|&range| own.filters.has(range)).collect();
    }
}
