//! Where an Exclusive handover differs for the controller. Its sources freeze in one step and its
//! targets activate in the next, so nobody serves the ranges that move until both have ended.

use super::{Transition, derived::nodes_that_changed};
use crate::engine::{
    SpanSet,
    arrangement::{Arrangement, Exception},
    layout::{Layout, pieces},
    plan::Plan,
    status::{HeldHandover, Migration, Step},
};

impl Transition<'_> {
    /// Whether the step under way is one of those two.
    pub(super) fn has_frozen_ranges(&self) -> bool {
        self.status.is_exclusive()
            && matches!(self.status.step(), Some(Step::FREEZE | Step::ACTIVATE))
    }

    /// The nodes that those steps wait for: no other may keep a range frozen. The targets report the
    /// freeze too, so that one which has died holds the migration where it can still go back.
    pub(super) fn nodes_that_hand_over(&self) -> Vec<String> {
        let (old, new) = self.status.arrangements();
        let mut nodes = nodes_that_changed(&old, &new, true);
        if self.status.step() == Some(Step::FREEZE) {
            nodes.extend(nodes_that_changed(&old, &new, false));
        }
        nodes.into_iter().collect()
    }

    /// Takes a freeze back, because the migration has to wait. The sources serve again, and the
    /// copy still counts.
    pub(super) fn thaw(&mut self) {
        if self.has_frozen_ranges() && self.status.can_roll_back() {
            self.begin(Step::DataCopied);
            if let Some(migration) = &mut self.status.migration {
                migration.step_done_at = Some(self.now);
            }
            self.reset_steps_from(Step::FREEZE);
            self.inform("Thawed", "The old holders serve again while the map waits.".to_owned());
        }
    }

    /// Of the positions whose sources are lost, those whose targets may lack the last writes.
    pub(super) fn unfetched(&self, sourceless: &SpanSet, new: &Arrangement) -> SpanSet {
        if !self.status.is_activating() {
            return SpanSet::default();
        }
        sourceless.intersection(&Layout::of(new).held_by_any(|node| !self.has_reported(node)))
    }

    /// Deals the ranges of `lost` stateless nodes out to the others, keeping each shard in one piece.
    pub(super) fn spread(&self, layout: &mut Arrangement, orphans: &SpanSet, lost: &[String]) {
        let survivors = self.status.nodes.iter().filter(|node| {
            node.store_id.is_some() && !lost.contains(&node.name) && !self.is_gone(&node.name)
        });
        let mut survivors = survivors.map(|node| node.name.clone()).cycle();
        let bounds = layout.shards.iter().map(|it| it.span()).chain(orphans.spans().to_vec());
        for span in pieces(bounds).filter(|&span| orphans.overlaps(span)) {
            layout.exceptions.push(Exception::new(span, survivors.next().into_iter().collect()));
        }
    }

    /// Goes on with a handover that an adoption has cut short: its targets may lack the last writes,
    /// and its sources have yet to release.
    pub(super) fn resume_handover(&mut self, HeldHandover { step, source }: HeldHandover) {
        let (old_digest, new) = (source.digest(), self.status.arrangement());
        let target_digest = std::mem::replace(&mut self.status.digest, old_digest);
        let (plan, move_count) = Plan::abridged(&source, &new, 0);
        self.status.migration = Some(Migration {
            plan: Plan::id(&self.status.digest, &target_digest),
            target_digest,
            source: Some(source),
            move_count,
            share_moved: (plan.moved > 0).then(|| plan.percent_moved()),
            started_at: self.now,
            ..Migration::default()
        });
        self.begin(step);
        self.reset_steps_from(step);
    }
}

/// What is true once `step` is done, where that is not the same as with double writes.
pub(super) fn meaning(step: Step) -> Option<&'static str> {
    Some(match step {
        Step::DoubleWritesEnabled => "Writes stay with the old holders: the handover is Exclusive.",
        Step::DataCopied => "The new holders have copied what they gain.",
        Step::FREEZE => "The old holders have stopped serving what they lose.",
        Step::ACTIVATE => "The new holders have caught up, and serve.",
        Step::SourceFiltersRebuilt => "No filters needed rebuilding: the handover is Exclusive.",
        Step::TargetsReleased => "The old holders serve, and the new ones drop their copies.",
        _ => return None,
    })
}
