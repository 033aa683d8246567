//! What the nodes' reports say about the step under way.

use std::time::Duration;

use super::{Stall, Transition};
use crate::engine::status::{Cause, CopyProgress, Report, Step};

impl<'a> Transition<'a> {
    /// The node's report, if it answers this map.
    pub(super) fn report(&self, node: &str) -> Option<&'a Report> {
        let report = &self.seen.members.get(node)?.report;
        (report.shard_map_uid == self.seen.uid && !report.store_id.is_empty()).then_some(report)
    }

    /// Whether a person has declared this store of the node lost.
    pub(super) fn is_declared_lost(&self, node: &str, store_id: &str) -> bool {
        let declared = self.seen.members.get(node).and_then(|member| member.lost_store_id.as_ref());
        declared.is_some_and(|declared| declared == store_id)
    }

    /// Whether any of these nodes has a recorded store that nobody has declared lost yet.
    pub(super) fn can_be_declared_lost(&self, nodes: &[String]) -> bool {
        nodes.iter().any(|node| {
            self.status.store_id(node).is_some_and(|store| !self.is_declared_lost(node, store))
        })
    }

    /// Whether the node reports a store that it can no longer take part with.
    pub(super) fn reports_lost_store(&self, node: &str) -> bool {
        self.report(node).is_some_and(|Report { store_id, .. }| {
            let struck = self.status.node(node).and_then(|node| node.lost_store_id.as_ref());
            struck == Some(store_id) || self.is_declared_lost(node, store_id)
        })
    }

    /// Whether the node reports another store than the recorded one, and nobody has given that up.
    pub(super) fn reports_other_store(&self, node: &str) -> bool {
        self.status.store_id(node).is_some_and(|recorded| {
            !self.is_declared_lost(node, recorded)
                && self.report(node).is_some_and(|report| report.store_id != recorded)
        })
    }

    /// Stalls if a node that is to join has records that it must not clear.
    pub(super) fn refuse_unclaimed_data(&mut self) {
        let joining =
            if self.status.step() == Some(Step::Planned) { self.waiting_for() } else { vec![] };
        let blocked = joining.iter().find_map(|node| {
            Some((node, self.report(node)?.quarantine.as_ref().filter(|found| found.blocks)?))
        });
        if let Some((node, found)) = blocked {
            let origin = found.origin.as_ref().map(|origin| &origin.shard_map_uid);
            let is_foreign = found.other_map || found.cause == Cause::Foreign;
            self.stall(match found.owners.first().or(origin) {
                Some(owner) if is_foreign && !self.status.is_new() => {
                    Stall::foreign_data(node, owner)
                }
                _ => Stall::unclaimed_data(node, found),
            });
        }
    }

    /// The nodes that have yet to report the step under way.
    pub(super) fn waiting_for(&self) -> Vec<String> {
        let Some(migration) = &self.status.migration else { return Vec::new() };
        if !self.is_acknowledged() || migration.step_done_at.is_some() {
            return Vec::new();
        }
        let mut nodes = match migration.step {
            // A mistyped node, which never came up, must not block the way back.
            Step::TargetsReleased => {
                self.status.arrangement().nodes().into_iter().map(str::to_owned).collect()
            }
            _ if self.has_frozen_ranges() => self.nodes_that_hand_over(),
            _ => self.status.holders(),
        };
        nodes.retain(|node| !self.has_reported(node) && !self.status.is_out_of_sync(node));
        nodes
    }

    /// Whether the step is done. Notes its progress, and stalls if there has been none for long.
    pub(super) fn all_have_reported(&mut self) -> bool {
        let (waiting_for, progress) = (self.waiting_for(), self.copy_progress());
        let Some(migration) = &mut self.status.migration else { return false };
        let copied = |progress: &Option<CopyProgress>| {
            progress.as_ref().map(|progress| (progress.bytes_done, progress.bytes_total))
        };
        // The estimate changes with the clock alone, so it is only written along with the counts.
        if progress.is_some() && copied(&progress) != copied(&migration.progress) {
            migration.progress = progress;
            migration.last_progress_at = self.now;
        }
        if waiting_for.len() < migration.waiting_for.len() {
            migration.last_progress_at = self.now;
        }

        let (step, since) = (migration.step, migration.last_progress_at);
        if let Some(seconds) = self.seen.spec.migration.progress_deadline_seconds
            && !waiting_for.is_empty()
            && self.has_passed(since, Duration::from_secs(seconds.into()))
        {
            let (revert, declare) =
                (self.status.can_roll_back(), self.can_be_declared_lost(&waiting_for));
            self.stall(Stall::no_progress(step, seconds, &waiting_for, revert, declare));
        }
        waiting_for.is_empty()
    }

    /// From here on, a node that shows up with another store has lost what it was given.
    pub(super) fn record_stores(&mut self) {
        for name in self.status.holders() {
            let has_reported = self.is_acknowledged() && !self.status.is_out_of_sync(&name);
            if let Some(report) = self.report(&name).filter(|_| has_reported) {
                let node = self.node_entry(&name);
                node.store_id = Some(report.store_id.clone());
                node.lost_store_id = None;
            }
        }
    }

    pub(super) fn has_reported(&self, node: &str) -> bool {
        self.report(node).is_some_and(|report| {
            report.sequence == self.status.sequence
                && report.held.is_none()
                && self.status.store_id(node).is_none_or(|recorded| recorded == report.store_id)
                && !self.reports_lost_store(node)
        })
    }

    fn copy_progress(&self) -> Option<CopyProgress> {
        let migration = self.status.migration.as_ref().filter(|m| m.step == Step::DataCopied)?;
        let elapsed = self.now.duration_since(migration.step_started_at).as_secs_f64().max(1.0);
        let began = self.status.replication.map_or(self.status.sequence, |it| it.duty_sequence);
        let copies = (self.status.nodes.iter())
            .filter_map(|node| self.report(&node.name)?.progress.as_ref())
            .filter(|progress| (began..=self.status.sequence).contains(&progress.sequence));
        copies
            .map(|copy| {
                let (done, total) = (copy.bytes_done, copy.bytes_total.max(copy.bytes_done));
                // A node that cannot tell what is to come gives what is done as its total.
                let is_under_way = (1..total).contains(&done);
                let left = is_under_way.then(|| elapsed * (total - done) as f64 / done as f64);
                (done, total, left.map(|seconds| seconds.ceil().min(u32::MAX.into()) as u64))
            })
            .reduce(|a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1), a.2.max(b.2)))
            .map(|(done, total, seconds_left)| CopyProgress {
                // Status holds 64-bit signed integers, whatever a node reports.
                bytes_done: done.min(i64::MAX as u64),
                bytes_total: total.min(i64::MAX as u64),
                seconds_left,
            })
    }
}
