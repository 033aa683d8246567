//! Taking a node whose store is lost out of both layouts.
//!
//! Only a person gives up the last copy of a position. A node that reports another store may just
//! have missed its volume, so it is struck only where other nodes hold all that it did.

use std::collections::BTreeSet;

use super::{FILTER_LEASE, Stall, Turn, Wait};
use crate::engine::{
    SpanSet,
    arrangement::{Arrangement, Exception},
    layout::Layout,
    status::{NodeStatus, Side},
};

impl Turn<'_> {
    /// Deals with stores that are lost or missing. Returns whether there is one, in which case
    /// nothing else may happen.
    pub(super) fn strike(&mut self) -> bool {
        let missing = self.await_last_copies();
        let is_lost = |node: &NodeStatus| self.is_gone(&node.name) && !missing.contains(&node.name);
        let lost: Vec<bool> = self.status.nodes.iter().map(is_lost).collect();
        for (node, &lost) in self.status.nodes.iter_mut().zip(&lost) {
            // To the nanosecond: the wait must be a whole lease.
            node.loss_noticed_at = lost.then(|| node.loss_noticed_at.unwrap_or(self.seen.now));
        }
        let noticed = |node: &NodeStatus| Some((node.name.clone(), node.loss_noticed_at?));
        let (names, times): (Vec<_>, Vec<_>) = self.status.nodes.iter().filter_map(noticed).unzip();
        let Some(latest) = times.into_iter().max() else { return !missing.is_empty() };
        self.needs_fresh_members = !self.seen.members_are_fresh;

        // A router may trust the lost store's filters until its lease is over.
        if self.has_passed(latest.max(self.seen.watching_since), FILTER_LEASE) {
            self.remove_from_layouts(&names);
        } else {
            self.wait = names.into_iter().next().map(|node| Wait::Lease { node });
        }
        true
    }

    fn is_gone(&self, node: &str) -> bool {
        self.reports_other_store(node)
            || self.status.store_id(node).is_some_and(|store| self.is_declared_lost(node, store))
    }

    /// Stalls for the nodes whose absent stores have the last copy of something, and returns them.
    fn await_last_copies(&mut self) -> BTreeSet<String> {
        let names = || self.status.nodes.iter().map(|node| &*node.name);
        let absent: BTreeSet<&str> =
            names().filter(|node| self.reports_other_store(node)).collect();
        if absent.is_empty() {
            return BTreeSet::new();
        }
        let gone: BTreeSet<&str> = names().filter(|node| self.is_gone(node)).collect();
        let last =
            self.status.last_copies(|node| absent.contains(node), |node| gone.contains(node));
        let last = self.not_allowed(&last);

        // An accepted store may have the last copy of positions that its node does not even hold.
        let mut missing: BTreeSet<&str> =
            absent.iter().copied().filter(|node| self.status.is_merging(node)).collect();
        for layout in self.status.whole().iter().map(Layout::of) {
            let holders = last.spans().iter().flat_map(|&span| layout.within(span));
            missing.extend(holders.flat_map(|(_, all)| all).filter_map(|node| absent.get(&**node)));
        }
        let missing: BTreeSet<String> = missing.into_iter().map(str::to_owned).collect();
        if !missing.is_empty() {
            self.stall(Stall::store_missing(&missing, &last));
        }
        missing
    }

    fn remove_from_layouts(&mut self, names: &[String]) {
        let (mut old, mut new) = self.status.arrangements();
        let (old_orphans, new_orphans) = (remove(&mut old, names), remove(&mut new, names));
        let (old_left, new_left) = (Layout::of(&old), Layout::of(&new));

        if self.status.step().is_some_and(|step| step.writes() == Side::New) {
            new.mark_lost(&new_orphans);
        } else {
            let lost = if self.status.is_copied() {
                stand_in(&mut old, &old_orphans, &new_left)
            } else {
                old_orphans
            };
            let unheld = stand_in(&mut new, &new_orphans, &old_left);
            old.mark_lost(&lost);
            // Left as it is, a lost range would come up in the new layout as an empty one.
            new.mark_lost(&lost.intersection(&unheld.union(&new_left.held())));
        }
        self.set_arrangements(old, new);

        self.repeat_step();
        if let Some(recovery) = &mut self.status.recovery {
            recovery.nodes.retain(|node| !names.contains(node));
            recovery.displaced.retain(|node| !names.contains(node));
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
