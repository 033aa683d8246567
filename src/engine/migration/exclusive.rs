//! Where an Exclusive handover differs for the controller. Its sources freeze in one step and its
//! targets activate in the next, so nobody serves the ranges that move until both have ended.

use std::time::Duration;

use super::{Transition, derived::nodes_that_changed, strike::borrow_holders};
use crate::engine::{
    SpanSet,
    arrangement::{Arrangement, Exception},
    layout::{Layout, Segments, pieces},
    plan::Plan,
    status::{HeldHandover, Migration, Side, Step},
};

const QUIET_FREEZE: Duration = Duration::from_secs(3);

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

    /// Whether the next status says only who has frozen so far. The API server takes most of a second
    /// over a large one, and the status that ends the freeze would wait behind it.
    pub(super) fn would_delay_the_handover(&mut self) -> bool {
        let (was, is) = (self.seen.status, &self.status);
        let is_same = (was.sequence, was.observed_generation, &was.nodes)
            == (is.sequence, is.observed_generation, &is.nodes);
        let freeze =
            is.migration.as_ref().filter(|it| is.is_exclusive() && it.step == Step::FREEZE);
        let began =
            freeze.filter(|_| is_same && self.events.is_empty()).map(|it| it.step_started_at);
        began.is_some_and(|began| began <= self.now && !self.has_passed(began, QUIET_FREEZE))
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

    /// The positions that `node` has taken over, and that their sources may still have.
    pub(super) fn unreleased(&self, node: &str) -> SpanSet {
        let may_have_them = |source: &str| match self.status.step() {
            Some(Step::ACTIVATE) => source != node,
            Some(Step::SourcesReleased) => source != node && !self.has_reported(source),
            _ => false,
        };
        let (old, new) = self.status.arrangements();
        Layout::of(&new).held_by(node).intersection(&Layout::of(&old).held_by_any(may_have_them))
    }

    /// It is too late to roll back, but not to keep the ranges that the spec no longer discards: they
    /// stay with their old holders. Returns whether there are any.
    pub(super) fn take_discards_back(&mut self) -> bool {
        let migration = self.status.migration.as_ref();
        let Some(migration) = migration.filter(|it| it.step == Step::ACTIVATE) else {
            return false;
        };
        let wanted = self.not_discardable(&migration.discards.iter().copied().collect());
        if wanted.is_empty() {
            return false;
        }
        let (old, mut new) = self.status.arrangements();
        let dropped = wanted.difference(&Segments::of(&new).held());
        if borrow_holders(&mut new, &dropped, &old) == dropped {
            return false;
        }
        self.set_arrangements(old, new);
        self.repeat_step();
        true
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

    /// Goes on with a handover that an adoption has cut short. Once reads have switched, its targets
    /// may lack the last writes and its sources have yet to release. Before, its targets have copies
    /// to drop.
    pub(super) fn resume_handover(&mut self, HeldHandover { step, other }: HeldHandover) {
        let mut migration = Migration { started_at: self.now, ..Migration::default() };
        if step.reads() == Side::Old {
            (migration.target_digest, migration.target) = (other.digest(), Some(other));
            self.status.migration = Some(migration);
            return self.begin(Step::TargetsReleased);
        }
        let (plan, move_count) = Plan::abridged(&other, &self.status.arrangement(), 0);
        let target_digest = std::mem::replace(&mut self.status.digest, other.digest());
        self.status.migration = Some(Migration {
            plan: Plan::id(&self.status.digest, &target_digest),
            target_digest,
            source: Some(other),
            move_count,
            share_moved: (plan.moved > 0).then(|| plan.percent_moved()),
            discards: plan.discarded.spans().into(),
            ..migration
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
