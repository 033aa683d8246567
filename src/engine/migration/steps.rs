//! From one step to the next, forwards or back, and the end of a migration.

use std::{mem, time::Duration};

use itertools::Itertools;

use super::{Transition, Wait};
use crate::engine::{
    arrangement::Arrangement,
    layout::Segments,
    status::{LastMigration, Migration, Outcome, Side, Step},
};

impl Transition<'_> {
    /// Ends the step under way if every node has reported it, and starts the next if it may.
    pub(super) fn advance_step(&mut self) {
        if self.seen.spec.migration.paused {
            self.thaw();
        }
        let Some(Migration { step, step_done_at, .. }) = self.status.migration else { return };
        if step_done_at.is_none() {
            if !self.all_have_reported() || !self.sources_of_lost().is_empty() {
                return;
            }
            self.complete(step);
            // Store this on its own, so that watchers see the new filter versions before reads move.
            if step == Step::TargetFiltersUpdated && !self.status.is_exclusive() {
                return;
            }
        }
        let Some(next) = step.next() else { return self.finish() };
        self.wait = self.wait_before(next);
        if self.wait.is_some() {
            return;
        }
        self.begin(next);
        // In Immediate mode nobody has to report, so this step starts and ends in one write.
        if next == Step::RoutingSwitched && !self.is_acknowledged() {
            self.advance_step();
        }
    }

    /// The old holders of ranges whose new holders were lost while the sources were being released.
    /// The step does not end, or the status would forget who may still have them.
    pub(super) fn sources_of_lost(&self) -> Vec<String> {
        let lost = self.not_discardable(&self.status.arrangement().lost());
        if self.status.step() != Some(Step::SourcesReleased) || lost.is_empty() {
            return Vec::new();
        }
        let (old, _) = self.status.arrangements();
        let holders = Segments::of(&old).within(&lost).flat_map(|(_, all)| all);
        holders.unique().map(|holder| holder.to_string()).collect()
    }

    pub(super) fn roll_back(&mut self) {
        let note = "The spec no longer asks for this migration, so it is rolled back.";
        self.inform("RollingBack", note.to_owned());
        self.abandon_steps();
        // Once the data is copied, some router may already read from the new holders.
        let copied = self.status.is_copied();
        self.begin(if copied { Step::RoutingRestored } else { Step::TargetsReleased });
    }

    /// Takes a new sequence after the holders have changed, and starts the step under way again.
    ///
    /// A step that is done stays done: its condition is True, and the next step takes a sequence
    /// that every node must report anyway.
    pub(super) fn repeat_step(&mut self) {
        match self.status.migration {
            Some(Migration { step, step_done_at: None, .. }) => self.begin(step),
            _ => self.status.sequence += 1,
        }
    }

    /// Starts `step`, or starts it again, under a new sequence.
    pub(super) fn begin(&mut self, step: Step) {
        let (old, new) = self.status.arrangements();
        let writes = if self.status.is_exclusive() { step.reads() } else { step.writes() };
        let Some(migration) = &mut self.status.migration else { return };
        migration.step = step;
        migration.reads = step.reads();
        migration.writes = writes;
        migration.step_started_at = self.now;
        migration.last_progress_at = self.now;
        migration.step_done_at = None;
        self.status.sequence += 1;
        self.set_arrangements(old, new);
    }

    /// Stores the one that reads use at the top of the status, and the other under `migration`.
    pub(super) fn set_arrangements(&mut self, old: Arrangement, new: Arrangement) {
        let read = match &mut self.status.migration {
            Some(migration) if migration.reads == Side::New => {
                (migration.source, migration.target) = (Some(old), None);
                new
            }
            Some(migration) => {
                (migration.source, migration.target) = (None, Some(new));
                old
            }
            None => old,
        };
        let Arrangement { shards, ring, exceptions } = read;
        (self.status.shards, self.status.ring, self.status.exceptions) = (shards, ring, exceptions);
    }

    fn complete(&mut self, step: Step) {
        match step {
            Step::Planned => self.record_stores(),
            Step::TargetFiltersUpdated | Step::SourceFiltersRebuilt => {
                self.set_filter_versions(step)
            }
            _ => {}
        }
        if let Some(migration) = &mut self.status.migration {
            migration.step_done_at = Some(self.now);
        }
        if self.is_acknowledged() && !self.has_frozen_ranges() {
            self.status.reported_sequence = self.status.sequence;
        }
        self.mark_done(step);
    }

    fn wait_before(&mut self, next: Step) -> Option<Wait> {
        let steering = &self.seen.spec.migration;
        if steering.paused && !next.is_rollback() {
            return Some(Wait::Paused);
        }
        let migration = self.status.migration.as_ref()?;
        let hold = Duration::from_secs(steering.hold_sources_seconds.into());
        if next != Step::SourcesReleased || migration.share_moved.is_none() || hold.is_zero() {
            return None;
        }
        let since = migration.step_done_at?;
        let until = since.checked_add(hold).ok()?;
        (!self.has_passed(since, hold)).then_some(Wait::Hold { until })
    }

    fn finish(&mut self) {
        let Some(mut migration) = self.status.migration.take() else { return };
        self.status.sequence += 1;
        let seconds = self.now.duration_since(migration.started_at).as_secs().max(0).unsigned_abs();
        let outcome = if migration.step.is_rollback() {
            self.inform("RolledBack", "The old layout is in use again.".to_owned());
            Outcome::RolledBack
        } else {
            self.inform("Migrated", format!("The new layout is in use, after {seconds}s."));
            self.status.digest = mem::take(&mut migration.target_digest);
            Outcome::Completed
        };
        self.status.last_migration = Some(LastMigration {
            outcome,
            plan: migration.plan,
            moves: migration.moves,
            move_count: migration.move_count,
            share_moved: migration.share_moved,
            bytes_copied: migration.progress.map_or(0, |progress| progress.bytes_done),
            started_at: migration.started_at,
            finished_at: self.now,
            duration_seconds: seconds,
        });
    }
}
