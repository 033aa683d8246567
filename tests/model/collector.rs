//! A node's upkeep: it buries expired values, purges tombstones and builds filters again, at any
//! moment that the engine allows.

use std::time::Duration;

use shardmap::engine::protocol::{
    expiry::{Horizon, tombstone_of},
    node::{Collection, Origin},
};

use crate::{
    clock::{Clock, TICK_MS},
    controller::Map,
    landmarks::Landmark,
    machines::filters::Input,
    memo::Memo,
    scope::{NODES, Sabotage},
    set::Set,
    store::Records,
    world::{Action, System, World},
};

/// Longer than any write is delayed.
const GRACE: Duration = Duration::from_millis(TICK_MS);

/// What each node would answer, if it would.
type Answers = [Option<Records>; 3];
/// Whether a node may bury and whether it may purge a record, by its view, its time and the answers.
pub type Verdicts = Memo<(Map, usize, Records, u64, Answers), (bool, bool)>;

impl World {
    pub fn upkeep_actions(&self, system: &System, node: usize, actions: &mut Vec<Action>) {
        let own = &self.nodes[node];
        let Some(serving) = own.serving.filter(|_| own.work.has_upkeep) else { return };
        if own.work.scanned.is_some() {
            actions.push(Action::FinishRebuild { node });
        } else if self.budget.rebuilds > 0 {
            actions.extend(own.filters.built.map(|range| Action::Rebuild { node, range }));
        }

        if own.work.doomed.is_some() {
            return actions.push(Action::Purge { node });
        }
        let now = self.now(system, Clock::Node(node as u8));
        for position in own.disk.records.positions() {
            let (map, record) = (serving.map, own.disk.records.only(Set::of(position)));
            if record.0[position].is_some_and(|it| it.lives_for_ever()) {
                continue;
            }
            let answer =
                |other| self.answers(system, other, map).then_some(self.nodes[other].disk.records);
            let answers = if system.scope.placement.uses_filters() {
                [0, 1, 2].map(answer)
            } else {
                [None; 3]
            };
            let (bury, purge) =
                system.verdicts.get((map, node, record, now.earliest, answers), |_| {
                    system.collect(map, node, record, Horizon::new(now, GRACE, false), answers)
                });
            actions.extend(bury.then_some(Action::Bury { node, position }));
            actions.extend(purge.then_some(Action::Doom { node, position }));
        }
    }

    pub fn bury(&mut self, system: &System, node: usize, position: usize) {
        let expired = self.nodes[node].disk.records.0[position].unwrap();
        let mut tombstone = Records::of(&[tombstone_of(&expired.at(position))]);
        tombstone.0.iter_mut().flatten().for_each(|it| it.ancestors = expired.ancestors);
        self.put(system, node, Origin::Expiry, tombstone);
        system.reached.mark(Landmark::Buried);
    }

    /// Settles on a purge, which writes may still overtake.
    pub fn doom(&mut self, node: usize, position: usize) {
        let own = &mut self.nodes[node];
        own.work.doomed = Some(own.disk.records.only(Set::of(position)));
    }

    /// Removes the tombstone if it is still there, and builds the filters again without it.
    pub fn purge(&mut self, system: &System, node: usize) {
        let own = &mut self.nodes[node];
        for (record, doomed) in own.disk.records.0.iter_mut().zip(own.work.doomed.take().unwrap().0)
        {
            let purged =
                record.take_if(|record| doomed.is_some_and(|it| it.version() == record.version()));
            system.reached.mark_if(Landmark::Purged, purged.is_some());
        }
        let mut stale: Set =
            own.filters.built.filter(|&range| own.filters.matches.has(range)).collect();
        stale -= own.disk.records.ranges();
        if own.work.scanned.is_none() {
            stale.for_each(|range| self.build_filter(system, node, range));
        }
    }

    /// Scans the store for a filter, which writes may overtake until it is finished.
    pub fn rebuild(&mut self, system: &System, node: usize, range: usize) {
        self.tell_filters(system, node, Input::BeginBuild(range));
        let own = &mut self.nodes[node];
        own.work.scanned = Some(own.disk.records.ranges().has(range));
    }

    pub fn finish_rebuild(&mut self, system: &System, node: usize) {
        let own = &mut self.nodes[node];
        let has_key = own.work.scanned.take().unwrap();
        system
            .reached
            .mark_if(Landmark::Overtaken, !has_key && !own.disk.records.ranges().is_empty());
        self.tell_filters(system, node, Input::FinishBuild(has_key));
    }
}

impl System {
    fn collect(
        &self,
        map: Map,
        node: usize,
        record: Records,
        mut horizon: Horizon,
        answers: Answers,
    ) -> (bool, bool) {
        let collection = |horizon| Collection::new(map.view, NODES[node], horizon, record.to_vec());
        // It may have looked before the grace was over.
        let mut earlier = horizon;
        earlier.spent_before = 0;
        let may_bury = !collection(earlier).finish().bury.is_empty();

        if self.is_sabotaged(Sabotage::GraceIgnoresVersion)
            && record.to_vec()[0].expires_at < Some(horizon.spent_before)
        {
            horizon.spent_before = u64::MAX;
        }
        let mut collection = collection(horizon);
        for holder in collection.questions().into_keys() {
            let mut answer =
                answers[NODES.iter().position(|&it| it == holder).unwrap()].map(Records::to_vec);
            match (self.scope.sabotage, &mut answer) {
                (Some(Sabotage::PurgeUnasked), _) => answer = Some(Vec::new()),
                (Some(Sabotage::PurgeIgnoresTombstones), Some(found)) => {
                    found.retain(|it| it.value.is_some())
                }
                _ => {}
            }
            answer.into_iter().for_each(|found| collection.handle_answer(holder, found));
        }
        (may_bury, !collection.finish().purge.is_empty())
    }
}
