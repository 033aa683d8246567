//! Taking a node whose store is lost out of both layouts.

use super::{FILTER_LEASE, Turn, Wait};
use crate::engine::{
    SpanSet,
    arrangement::{Arrangement, Exception},
    layout::Layout,
    status::{NodeStatus, Side, Step},
};

impl Turn<'_> {
    /// Deals with lost stores. Returns whether there is one, in which case nothing else may happen.
    pub(super) fn strike(&mut self) -> bool {
        let lost: Vec<bool> = self.status.nodes.iter().map(|node| self.is_lost(node)).collect();
        for (node, &lost) in self.status.nodes.iter_mut().zip(&lost) {
            // To the nanosecond: the wait must be a whole lease.
            node.loss_noticed_at = lost.then(|| node.loss_noticed_at.unwrap_or(self.seen.now));
        }
        let noticed = |node: &NodeStatus| Some((node.name.clone(), node.loss_noticed_at?));
        let (names, times): (Vec<_>, Vec<_>) = self.status.nodes.iter().filter_map(noticed).unzip();
        let Some(latest) = times.into_iter().max() else { return false };
        self.needs_fresh_members = !self.seen.members_are_fresh;

        // A router may trust the lost store's filters until its lease is over.
        if self.has_passed(latest.max(self.seen.watching_since), FILTER_LEASE) {
            self.remove_from_layouts(&names);
        } else {
            self.wait = names.into_iter().next().map(|node| Wait::Lease { node });
        }
        true
    }

    fn is_lost(&self, node: &NodeStatus) -> bool {
        node.store_id.as_ref().is_some_and(|recorded| {
            self.is_declared_lost(&node.name, recorded)
                || self.report(&node.name).is_some_and(|report| report.store_id != *recorded)
        })
    }

    fn remove_from_layouts(&mut self, names: &[String]) {
        let (mut old, mut new) = self.status.arrangements();
        let (old_orphans, new_orphans) = (remove(&mut old, names), remove(&mut new, names));
        let (old_left, new_left) = (Layout::of(&old), Layout::of(&new));

        let step = self.status.step();
        if step.is_some_and(|step| step.writes() == Side::New) {
            mark_lost(&mut new, &new_orphans);
        } else {
            let lost = if self.is_copied() {
                stand_in(&mut old, &old_orphans, &new_left)
            } else {
                old_orphans
            };
            let unheld = stand_in(&mut new, &new_orphans, &old_left);
            mark_lost(&mut old, &lost);
            // Left as it is, a lost range would come up in the new layout as an empty one.
            mark_lost(&mut new, &lost.intersection(&unheld.union(&new_left.held())));
        }
        self.set_arrangements(old, new);

        match step {
            Some(step) => self.repeat(step),
            None => self.status.sequence += 1,
        }
        for name in names {
            let node = self.node_entry(name);
            node.lost_store_id = node.store_id.take();
            node.loss_noticed_at = None;
            self.warn(
                "StoreLost",
                format!("The store of {name} is lost, so it left every layout."),
            );
        }
    }

    /// A step that is done stays done: its condition is True, and the next step takes a sequence
    /// that every node must report anyway.
    fn repeat(&mut self, step: Step) {
        if self.status.migration.as_ref().is_some_and(|m| m.step_done_at.is_some()) {
            self.status.sequence += 1;
        } else {
            self.begin(step);
        }
    }
}

/// Takes the nodes out, and returns the positions that this leaves without a holder.
fn remove(arrangement: &mut Arrangement, names: &[String]) -> SpanSet {
    let held = Layout::of(arrangement).held();
    for name in names {
        arrangement.remove(name);
    }
    held.difference(&Layout::of(arrangement).held())
}

/// Gives `orphans` the holders that they have in `other`, and returns those that have none there.
fn stand_in(arrangement: &mut Arrangement, orphans: &SpanSet, other: &Layout) -> SpanSet {
    let found = orphans.spans().iter().flat_map(|&span| other.within(span));
    for (span, holders) in found.filter(|(_, holders)| !holders.is_empty()) {
        let holders = holders.iter().map(|holder| holder.to_string()).collect();
        arrangement.exceptions.push(Exception::new(span, holders));
    }
    orphans.difference(&other.held())
}

fn mark_lost(arrangement: &mut Arrangement, positions: &SpanSet) {
    let lost = positions.spans().iter().map(|&span| Exception::new(span, Vec::new()));
    arrangement.exceptions.extend(lost);
    arrangement.exceptions.sort_by_key(Exception::span);
}
