//! Whether a migration may start, and its first write.

use serde::Serialize;

use super::{Stall, Transition, Wait, Wanted, derived};
use crate::engine::{
    SpanSet,
    arrangement::Resolved,
    plan::Plan,
    spec::Approval,
    status::{Migration, Step},
};

/// The most that etcd stores in one object, by default.
const MAX_OBJECT_BYTES: usize = 1536 << 10;
/// Room for conditions, moves, the summary and the status's managed fields.
const FIXED_STATUS_BYTES: usize = 32 << 10;
/// Room for a node's entry and its place in `waitingFor`, beside its name twice.
const NODE_BYTES: usize = 128;
/// Room for its entry in `outOfSync`, and for its flaps.
const OUT_OF_SYNC_BYTES: usize = 512;
/// Room for a shard's filter version to grow.
const VERSION_DIGITS: usize = 4;
const LISTED_MOVES: usize = 20;

impl Transition<'_> {
    pub(super) fn start(&mut self, wanted: &Resolved) {
        let current = self.status.arrangement();
        // Even an empty first layout is migrated to, so that a new map has every condition.
        if self.status.sequence > 0 && current.digest() == wanted.digest {
            self.status.digest.clone_from(&wanted.digest);
            return;
        }
        let (plan, move_count) = Plan::abridged(&current, &wanted.arrangement, LISTED_MOVES);
        let id = Plan::id(&self.status.digest, &wanted.digest);
        if let Err(stall) = self.check_discards(&plan).and_then(|()| self.check_size(wanted)) {
            return self.stall(stall);
        }
        if self.needs_approval(wanted, &id) {
            self.wait = Some(Wait::Approval { plan: id });
            return;
        }
        if self.seen.spec.migration.paused {
            self.wait = Some(Wait::Paused);
            return;
        }
        if !self.has_enough_in_sync(&wanted.arrangement) {
            self.wait = Some(Wait::InSync);
            return;
        }

        let mut target = wanted.arrangement.clone();
        derived::inherit_filter_versions(&mut target, &current);
        self.status.migration = Some(Migration {
            plan: id,
            target_digest: wanted.digest.clone(),
            target: Some(target),
            moves: plan.moves.clone(),
            move_count,
            share_moved: (plan.moved > 0).then(|| plan.percent_moved()),
            discards: if self.is_acknowledged() { plan.discarded.spans().into() } else { vec![] },
            started_at: self.now,
            ..Migration::default()
        });
        self.reset_steps_from(Step::Planned);
        self.begin(Step::Planned);
    }

    /// Whether the spec no longer asks for the migration under way, or no longer allows it.
    pub(super) fn is_outdated(&self, wanted: &Resolved) -> bool {
        self.status.migration.as_ref().is_some_and(|migration| {
            let discards: SpanSet = migration.discards.iter().copied().collect();
            migration.target_digest != wanted.digest || !self.not_discardable(&discards).is_empty()
        })
    }

    /// Those of `positions` that the spec does not allow to lose their last copy.
    pub(super) fn not_discardable(&self, positions: &SpanSet) -> SpanSet {
        positions.difference(&self.seen.spec.migration.discardable())
    }

    fn check_discards(&self, plan: &Plan) -> Result<(), Stall> {
        let at_risk = self.not_discardable(&plan.discarded);
        if !self.is_acknowledged() || at_risk.is_empty() {
            return Ok(());
        }
        let lost = at_risk.intersection(&self.status.arrangement().lost());
        Err(if lost.is_empty() { Stall::would_discard(&at_risk) } else { Stall::data_lost(&lost) })
    }

    /// A status that cannot be stored would stop the migration halfway.
    fn check_size(&self, wanted: &Resolved) -> Result<(), Stall> {
        let (old, new) = (&self.status.arrangement(), &wanted.arrangement);
        let listed = |shards, dropped| json_size(shards) + json_size(dropped);
        let (dropped_now, dropped_next) = (&self.status.dropped_shards, derived::dropped(wanted));
        let before_switch = listed(&old.shards, dropped_now) + json_size(new);
        let after_switch = listed(&new.shards, &dropped_next) + json_size(old);
        let mut nodes = &old.nodes() | &new.nodes();
        nodes.extend(wanted.nodes.iter().map(String::as_str));

        let bytes = self.seen.overhead_bytes
            + FIXED_STATUS_BYTES
            + before_switch.max(after_switch)
            + json_size(&old.ring).max(json_size(&new.ring))
            + new.shards.len() * VERSION_DIGITS
            + wanted.min_in_sync.map_or(0, |_| nodes.len() * OUT_OF_SYNC_BYTES)
            + nodes.into_iter().map(node_size).sum::<usize>();
        check_fits(bytes)
    }

    /// The spec's layout. A status lists its nodes at once, so too many would leave no room to say so.
    pub(super) fn resolve(&self) -> Wanted {
        if let Some(fault) = self.dated.and_then(|dated| dated.fault.clone()) {
            return Err(fault);
        }
        let wanted = Resolved::of(self.seen.spec)?;
        let nodes = wanted.nodes.iter().map(|name| node_size(name)).sum::<usize>();
        check_fits(self.seen.overhead_bytes + nodes).map(|()| wanted)
    }

    /// A first layout endangers nothing, and a repair only restores what was approved before.
    fn needs_approval(&self, wanted: &Resolved, id: &str) -> bool {
        let migration = &self.seen.spec.migration;
        migration.approval == Approval::Manual
            && migration.approved_plan.as_deref() != Some(id)
            && !self.status.digest.is_empty()
            && self.status.digest != wanted.digest
    }
}

fn node_size(name: &str) -> usize {
    NODE_BYTES + 2 * name.len()
}

fn check_fits(bytes: usize) -> Result<(), Stall> {
    if bytes > MAX_OBJECT_BYTES { Err(Stall::too_large(bytes, MAX_OBJECT_BYTES)) } else { Ok(()) }
}

pub(super) fn json_size(value: &(impl Serialize + ?Sized)) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
