//! The conditions and the summary: what a status says to people and to GitOps tools.

use itertools::Itertools;

use super::{Stall, Transition, Wait, Wanted, exclusive};
use crate::engine::{
    prose::{counted, listed, percent, quoted},
    spec::Placement,
    status::{Condition, Migration, Outcome, Step, Truth},
};

const SUMMARY_MOVES: usize = 3;
const SUMMARY_NODES: usize = 5;

impl Transition<'_> {
    pub(super) fn describe(&mut self, wanted: &Wanted) {
        self.status.format_version = self.status.lowest_format();
        self.status.observed_generation = self.seen.generation;
        self.status.plan_awaiting_approval = match &self.wait {
            Some(Wait::Approval { plan }) => Some(plan.clone()),
            _ => None,
        };
        let lost = self.not_discardable(&self.status.arrangement().lost());
        if !lost.is_empty() {
            self.stall(Stall::data_lost(&lost));
        }
        self.watch_coverage();

        let digest = wanted.as_ref().ok().map(|wanted| &wanted.digest);
        self.describe_steps(digest);
        let is_ready = self.stall.is_none()
            && self.wait.is_none()
            && self.status.migration.is_none()
            && self.status.recovery.is_none()
            && digest == Some(&self.status.arrangement().digest());
        let (reason, message) = self.headline(is_ready);
        let is_stalled = self.stall.is_some();
        let was = self.seen.status.condition(Condition::STALLED).filter(|was| was.is_true());
        if is_stalled && was.is_none_or(|was| was.reason != reason) {
            self.warn(reason, message.clone());
        }
        self.set(Condition::READY, is_ready, reason, &message);
        // kstatus takes the first that is True, so a stalled map must not be Reconciling too.
        self.set(Condition::RECONCILING, !is_ready && !is_stalled, reason, &message);
        let (why, what) = if is_stalled { (reason, &*message) } else { ("NotStalled", "") };
        self.set(Condition::STALLED, is_stalled, why, what);
        if self.is_acknowledged() || self.seen.spec.placement == Placement::TimeRange {
            self.describe_health();
        }
        self.status.summary = self.summary(message);
    }

    pub(super) fn reset_steps_from(&mut self, first: Step) {
        for step in Step::ALL.into_iter().skip_while(|&step| step != first) {
            self.set(step.name(), false, "Pending", "Not started.");
        }
    }

    pub(super) fn mark_done(&mut self, step: Step) {
        let (reason, proof) = if self.is_acknowledged() {
            ("Acknowledged", format!("The nodes reported sequence {}.", self.status.sequence))
        } else {
            ("Unacknowledged", "Nobody acknowledged it: the mode is Immediate.".to_owned())
        };
        let own = exclusive::meaning(step).filter(|_| self.status.is_exclusive());
        let message = format!("{} {proof}", own.unwrap_or(meaning(step)));
        if !step.is_rollback() {
            self.set(step.name(), true, reason, &message);
        }
        self.inform(step.name(), message);
    }

    pub(super) fn abandon_steps(&mut self) {
        for step in Step::ALL {
            if !self.status.is(step.name()) {
                self.set(step.name(), false, "RolledBack", "The migration was rolled back first.");
            }
        }
    }

    pub(super) fn mark_adopted(&mut self) {
        for step in Step::ALL {
            self.set(step.name(), true, "Adopted", "The nodes already held this layout.");
        }
    }

    fn describe_steps(&mut self, wanted_digest: Option<&String>) {
        if self.status.condition(Step::Planned.name()).is_none() {
            self.reset_steps_from(Step::Planned);
        }
        let migration = self.status.migration.as_ref();
        let aim = migration.map_or(&self.status.digest, |migration| &migration.target_digest);
        // So that `kubectl wait` takes no step of an earlier migration for one of this spec's.
        if wanted_digest == Some(aim) && migration.is_none_or(|m| !m.step.is_rollback()) {
            for condition in &mut self.status.conditions {
                condition.observed_generation = self.seen.generation;
            }
        }
        if let Some(Migration { step, step_done_at: None, waiting_for, .. }) = migration
            && !step.is_rollback()
        {
            self.set(step.name(), false, "InProgress", &format!("{}.", under_way(waiting_for)));
        }
    }

    /// The reason and the message of `Ready`.
    fn headline(&self, is_ready: bool) -> (&'static str, String) {
        if let Some(Stall { reason, message }) = &self.stall {
            return (reason, message.clone());
        }
        match (&self.wait, &self.status.migration) {
            (Some(wait), _) => waiting(wait, self.status.is_exclusive()),
            (None, Some(Migration { step, waiting_for, step_done_at, .. })) => {
                let reason = if step.is_rollback() { "RollingBack" } else { "Migrating" };
                let place = match Step::ALL.iter().position(|other| other == step) {
                    Some(index) => format!("Step {} of {}", index + 1, Step::ALL.len()),
                    None => "Rolling back".to_owned(),
                };
                let state = step_done_at.map_or_else(|| under_way(waiting_for), |_| "Done".into());
                (reason, format!("{place}, {step}. {state}."))
            }
            (None, None) if is_ready => ("Settled", format!("{}.", self.extent())),
            (None, None) => ("Planning", "The layout does not match the spec yet.".to_owned()),
        }
    }

    fn extent(&self) -> String {
        let shards = counted(self.status.shard_count, "shard");
        let nodes = counted(self.status.node_count, "node");
        match (&self.status.ring, self.status.node_count) {
            (Some(_), _) => format!("A ring of {nodes}"),
            (None, 0) => shards,
            (None, _) => format!("{shards} on {nodes}"),
        }
    }

    fn summary(&self, headline: String) -> Vec<String> {
        let status = &self.status;
        let mut lines = vec![headline];
        let degraded = status.condition(Condition::DEGRADED).filter(|it| it.is_true());
        lines.extend(degraded.map(|it| &it.message).into_iter().chain(&self.notes).cloned());
        if let sources @ [_, ..] = &self.sources_of_lost()[..] {
            let sources = listed(sources);
            lines.push(format!(
                "The lost positions may still be on {sources}: name those to shardmap recover."
            ));
        }
        let names = status.nodes.iter().map(|node| &node.name);
        let troubled =
            names.filter(|node| self.reports_other_store(node) || status.is_merging(node));
        let said: Vec<_> =
            troubled.filter_map(|node| self.why_late(node)).take(SUMMARY_NODES).collect();
        if !said.is_empty() {
            lines.extend(said);
        } else if let Some(migration) = &status.migration {
            lines.extend(self.migration_summary(migration));
        } else if let Some(last) = &status.last_migration {
            let (seconds, share) = (last.duration_seconds, last.share_moved.as_deref());
            lines.push(match last.outcome {
                Outcome::RolledBack => {
                    format!("The last migration was rolled back after {seconds}s.")
                }
                Outcome::Completed => {
                    let effect = match share {
                        None => "had no data to move".to_owned(),
                        Some(share) if self.is_acknowledged() => {
                            format!("moved {share} of the positions")
                        }
                        Some(share) => format!("reassigned {share} of the positions"),
                    };
                    format!("The last migration took {seconds}s and {effect}.")
                }
            });
        }
        if status.dropped_count > 0 {
            let ids = listed(status.dropped_shards.iter().map(|shard| &shard.id));
            lines.push(format!("Dropped, because other shards cover their ranges: {ids}."));
        }
        lines
    }

    fn migration_summary(&self, migration: &Migration) -> Vec<String> {
        let mut lines = Vec::new();
        if !migration.step.is_rollback() {
            lines.extend(self.plan_summary(migration));
        }
        if let Some(copy) =
            migration.progress.as_ref().filter(|_| migration.step == Step::DataCopied)
        {
            let (done, total) = (copy.bytes_done, copy.bytes_total);
            let left = copy.seconds_left.map(|left| format!(", about {left}s left"));
            lines.push(if done < total {
                let (share, left) = (percent(done.into(), total.into()), left.unwrap_or_default());
                format!("Copied {share} of {total} bytes{left}.")
            } else {
                format!("Copied {done} bytes so far.")
            });
        }
        let late = migration.waiting_for.iter().take(SUMMARY_NODES);
        lines.extend(late.filter_map(|node| self.why_late(node)));
        if !migration.waiting_for.is_empty() {
            lines.extend(self.ways_out(migration));
        }
        lines
    }

    fn plan_summary(&self, migration: &Migration) -> Vec<String> {
        if self.status.digest.is_empty() && migration.share_moved.is_none() {
            return vec!["This is the first layout, so there is no data to move.".to_owned()];
        }
        let ranges = counted(migration.move_count, "range");
        let plan = match (&migration.share_moved, self.is_acknowledged()) {
            (None, _) => format!("The plan changes {ranges} and has no data to move."),
            (Some(share), true) => {
                format!("The plan changes {ranges} and moves {share} of the positions.")
            }
            (Some(share), false) => format!(
                "The plan reassigns {ranges}, or {share} of the positions. No data is copied: the \
                 mode is Immediate."
            ),
        };
        let moves = migration.moves.iter().take(SUMMARY_MOVES);
        let moves = moves.filter(|_| self.is_acknowledged()).map(|each| format!("{each}."));
        std::iter::once(plan).chain(moves).collect()
    }

    /// Only what would work: a repair has no edit to revert, and a store is declared lost once.
    fn ways_out(&self, migration: &Migration) -> Option<String> {
        let is_edit = ![migration.target_digest.as_str(), ""].contains(&&*self.status.digest);
        let revert = is_edit && self.status.can_roll_back();
        let declare = self.can_be_declared_lost(&migration.waiting_for);
        let frozen = match self.status.can_roll_back() {
            true => "Ranges are frozen meanwhile: to serve them, run shardmap pause.",
            false => "Ranges are frozen until their new holders serve.",
        };
        let ways = [
            self.has_frozen_ranges().then_some(frozen),
            revert.then_some("To roll back, revert the spec."),
            declare.then_some("If a store is gone for good, run shardmap declare-lost."),
        ];
        Some(ways.into_iter().flatten().join(" ")).filter(|ways| !ways.is_empty())
    }

    fn why_late(&self, node: &str) -> Option<String> {
        let Some(report) = self.report(node) else {
            // A node that cannot open its store has nothing but a message to report.
            let member = self.seen.members.get(node);
            return Some(match member.and_then(|member| member.report.message.as_ref()) {
                Some(message) => format!("{node} says {}.", quoted(message)),
                None => format!("{node} has never reported: is a node of that name running?"),
            });
        };
        if self.reports_lost_store(node) && self.seen.spec.migration.stateless {
            return Some(format!("{node} is lost: start it again, or take it out of the spec."));
        }
        if self.reports_lost_store(node) && report.quarantine.is_none() {
            return Some(format!(
                "{node} last reported a lost store: start it on an empty one, or take it out of \
                 the spec."
            ));
        }
        report.message.as_ref().map(|message| format!("{node} says {}.", quoted(message)))
    }

    /// Sets a condition, whose time moves only when its status does.
    pub(super) fn set(&mut self, kind: &str, holds: bool, reason: &str, message: &str) {
        let status = Truth::from(holds);
        let unchanged = self.status.condition(kind).filter(|was| was.status == status);
        let condition = Condition {
            kind: kind.to_owned(),
            status,
            reason: reason.to_owned(),
            message: message.to_owned(),
            last_transition_time: unchanged.map_or(self.now, |was| was.last_transition_time),
            observed_generation: self.seen.generation,
        };
        match self.status.conditions.iter_mut().find(|other| other.kind == kind) {
            Some(other) => *other = condition,
            None => self.status.conditions.push(condition),
        }
    }
}

fn under_way(waiting_for: &[String]) -> String {
    match waiting_for {
        [] => "Under way".to_owned(),
        nodes => format!("Waiting for {}", listed(nodes)),
    }
}

fn waiting(wait: &Wait, is_exclusive: bool) -> (&'static str, String) {
    match wait {
        Wait::Paused => ("Paused", "No step starts while spec.migration.paused is true.".into()),
        Wait::Approval { plan } => {
            ("AwaitingApproval", format!("To start, set spec.migration.approvedPlan to {plan}."))
        }
        Wait::Hold { until } if is_exclusive => (
            "HoldingSources",
            format!("The new holders serve. Until {until}, the old ones keep their frozen copies."),
        ),
        Wait::Hold { until } => (
            "HoldingSources",
            format!("Reads have switched. Until {until}, reverting the spec copies nothing."),
        ),
        Wait::Lease { node } if is_exclusive => {
            ("NodeLost", format!("{node} is lost. It has a few seconds to stop serving."))
        }
        Wait::Lease { node } => (
            "StoreLost",
            format!(
                "The store of {node} is lost. Waiting for routers to stop trusting its filters."
            ),
        ),
        Wait::Survivors { node, survivors } => (
            "StoreLost",
            format!(
                "The store of {node} is not the recorded one. Before it is given up, {} must show \
                 that the other copy is still there.",
                listed(survivors)
            ),
        ),
        Wait::Recovery { nodes } => (
            "Recovering",
            format!("Bringing the recovered stores in sync. Waiting for {}.", listed(nodes)),
        ),
        Wait::InSync => (
            "AwaitingInSync",
            "The new layout has too few holders in sync. Waiting for nodes to catch up.".into(),
        ),
        Wait::Adoption { nodes } => (
            "Adopting",
            format!("The nodes already hold this layout. Waiting for {} to report.", listed(nodes)),
        ),
    }
}

fn meaning(step: Step) -> &'static str {
    match step {
        Step::Planned => "The target layout is frozen.",
        Step::DoubleWritesEnabled => "Writes go to the old and the new holders.",
        Step::DataCopied => "The new holders have what they gain.",
        Step::TargetFiltersUpdated => "The new holders' filters cover what they gained.",
        Step::RoutingSwitched => "Reads go to the new holders.",
        Step::SourcesReleased => "The old holders have deleted what they no longer hold.",
        Step::SourceFiltersRebuilt => "The old holders' filters are rebuilt.",
        Step::RoutingRestored => "Reads go to the old holders again.",
        Step::TargetsReleased => "Writes go to the old holders alone again.",
    }
}
