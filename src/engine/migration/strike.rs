//! Striking a node: taking it out of the old and the new layout, because its store is lost.
//!
//! Only a person gives up the last copy of a position. A node that reports another store may just
//! have missed its volume, so it is struck only where other nodes hold all that it did, and have
//! shown since that they still do.

use std::collections::BTreeSet;

use super::{FILTER_LEASE, Stall, Transition, Wait};
use crate::engine::{
    SpanSet,
    arrangement::{Arrangement, Exception},
    layout::Segments,
    status::{NodeStatus, RECOVERY_FORMAT, Side, Step},
};

impl Transition<'_> {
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
        let Some(latest) = self.status.latest_loss() else { return !missing.is_empty() };
        let noticed = self.status.nodes.iter().filter(|node| node.loss_noticed_at.is_some());
        let names: Vec<String> = noticed.map(|node| node.name.clone()).collect();
        self.needs_fresh_members = !self.seen.members_are_fresh;

        // A router may trust the lost store's filters until its lease is over.
        if !self.has_passed(latest.max(self.seen.watching_since), FILTER_LEASE) {
            self.wait = names.into_iter().next().map(|node| Wait::Lease { node });
        } else if let Some(survivors) = self.await_survivors(&names) {
            // A store that a person has declared lost is struck without waiting for survivors.
            let (absent, declared): (Vec<_>, Vec<_>) =
                names.into_iter().partition(|node| self.reports_other_store(node));
            if declared.is_empty() {
                self.wait =
                    absent.into_iter().next().map(|node| Wait::Survivors { node, survivors });
            } else {
                self.remove_from_layouts(&declared);
            }
        } else {
            self.remove_from_layouts(&names);
        }
        true
    }

    /// The other holders that must show that they are there, before these nodes can be struck.
    /// Their reports may be from before an outage that has cost them their stores too.
    fn await_survivors(&self, lost: &[String]) -> Option<Vec<String>> {
        let is_unconfirmed = |node: &str| {
            self.report(node).is_none_or(|report| {
                report.format_version >= RECOVERY_FORMAT
                    && report.survived_loss_at != self.status.latest_loss()
            })
        };
        let names = || self.status.nodes.iter().map(|node| &*node.name);
        let absent: BTreeSet<&str> =
            lost.iter().map(String::as_str).filter(|node| self.reports_other_store(node)).collect();
        let doubtful: BTreeSet<&str> =
            names().filter(|node| self.is_gone(node) || is_unconfirmed(node)).collect();
        let at_stake =
            self.status.last_copies(|node| absent.contains(node), |node| doubtful.contains(node));
        let at_stake = self.not_discardable(&at_stake);
        let survivors = self.holders_of(&at_stake).into_iter().filter(|node| !self.is_gone(node));
        (!at_stake.is_empty()).then(|| survivors.collect())
    }

    pub(super) fn holders_of(&self, positions: &SpanSet) -> BTreeSet<String> {
        let mut holders = BTreeSet::new();
        for arrangement in &self.status.whole() {
            holders.extend(Segments::of(arrangement).within(positions).flat_map(|(_, all)| all));
        }
        holders.iter().map(ToString::to_string).collect()
    }

    pub(super) fn is_gone(&self, node: &str) -> bool {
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
        let last = self.not_discardable(&last);

        // An accepted store may have the last copy of positions that its node does not even hold.
        let holders = self.holders_of(&last);
        let is_needed = |node: &&str| holders.contains(*node) || self.status.is_merging(node);
        let missing: BTreeSet<String> =
            absent.into_iter().filter(is_needed).map(str::to_owned).collect();
        if !missing.is_empty() {
            self.stall(Stall::store_missing(&missing, &last));
        }
        // From the next step on, the old holder may have deleted it without having said so yet.
        let is_before_release = self.has_frozen_ranges();
        let is_target = |node: &&String| is_before_release && !self.unreleased(node).is_empty();
        if let Some(node) = missing.iter().find(is_target) {
            self.notes.push(format!(
                "What {node} has just taken over is still on its old holder, as of the freeze. To go \
                 back to that, declare {node} lost and name the old holder to shardmap recover."
            ));
        }
        missing
    }

    /// Strikes these nodes, and starts the step under way again.
    ///
    /// A range that still has a replica just loses a holder. One that is left with none borrows the
    /// holders of the other layout, as an [`Exception`], if those have every write, and is marked
    /// lost if not. Say `0..9` is moving from `a` to `b`, with one replica:
    ///
    /// | When | `a` is struck | `b` is struck |
    /// |---|---|---|
    /// | Until the copy is done | Lost in both layouts: `b` has only part of it. | `a` holds it in the new layout too. |
    /// | From then, while writes go to both | `b` holds it in the old layout too. | `a` holds it in the new layout too. |
    /// | From `SourcesReleased` | Nothing is lost. | Lost: `a` gets no more writes, and may have deleted it. |
    ///
    /// An Exclusive handover has no middle row: it passes from the first to the last as `b` activates.
    fn remove_from_layouts(&mut self, names: &[String]) {
        let (mut old, mut new) = self.status.arrangements();
        // In a recovery, a node may have deleted its own copy of a range to fetch that of a node that
        // is now struck. It is still a holder, but has only part of the range.
        let was_trusted =
            |node: &str| names.iter().any(|name| name == node) && !self.status.is_merging(node);
        let half_copied = match self.status.recovery {
            Some(_) if !self.status.is_exclusive() => {
                self.status.last_copies(was_trusted, |_| false)
            }
            _ => SpanSet::default(),
        };
        let (old_orphans, new_orphans) = (remove(&mut old, names), remove(&mut new, names));
        let (old_left, new_left) = (old.clone(), new.clone());

        if self.seen.spec.migration.stateless {
            let (read, other, orphans, others_orphans) = match self.status.step().map(Step::reads) {
                Some(Side::New) => (&mut new, &mut old, new_orphans, old_orphans),
                _ => (&mut old, &mut new, old_orphans, new_orphans),
            };
            self.spread(read, &orphans, names);
            borrow_holders(other, &others_orphans, read);
        } else if self.status.writes() == Side::New {
            new.mark_lost(&new_orphans.union(&self.unfetched(&old_orphans, &new_left)));
        } else {
            self.borrow_in_sync(&mut new, &old_left);
            let lost = if self.status.is_copied() {
                self.borrow_in_sync(&mut old, &new_left);
                borrow_holders(&mut old, &old_orphans, &new_left)
            } else {
                old_orphans
            };
            let unheld = borrow_holders(&mut new, &new_orphans, &old_left);
            old.mark_lost(&lost);
            // Left as it is, a lost range would come up in the new layout as an empty one.
            new.mark_lost(&lost.intersection(&unheld.union(&held(&new_left))));
        }
        for arrangement in [&mut old, &mut new].into_iter().filter(|_| !half_copied.is_empty()) {
            arrangement.mark_lost(&half_copied.intersection(&held(arrangement)));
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
            if self.seen.spec.migration.stateless {
                self.warn("NodeLost", format!("{name} is lost, so other nodes take its ranges."));
            } else {
                let note = format!("The store of {name} is lost, so it left every layout.");
                self.warn("StoreLost", note);
            }
        }
    }

    /// Holders that are all out of sync are no better than none, if `other` has some that are not.
    fn borrow_in_sync(&self, arrangement: &mut Arrangement, other: &Arrangement) {
        let [stale, stale_there] =
            [&*arrangement, other].map(|it| self.status.only_out_of_sync(it));
        if !stale.is_empty() {
            borrow_holders(arrangement, &stale.difference(&stale_there), other);
        }
    }
}

/// Takes the nodes out, and returns the positions that this leaves without a holder.
fn remove(arrangement: &mut Arrangement, names: &[String]) -> SpanSet {
    let before = held(arrangement);
    for name in names {
        arrangement.remove(name);
    }
    before.difference(&held(arrangement))
}

fn held(arrangement: &Arrangement) -> SpanSet {
    Segments::of(arrangement).held()
}

/// Gives `orphans` the holders that they have in `other`, and returns those that have none there.
pub(super) fn borrow_holders(
    arrangement: &mut Arrangement,
    orphans: &SpanSet,
    other: &Arrangement,
) -> SpanSet {
    let found = Segments::of(other).within(orphans);
    for (span, holders) in found.filter(|(_, holders)| !holders.is_empty()) {
        let holders = holders.iter().map(|holder| holder.to_string()).collect();
        arrangement.exceptions.push(Exception::new(span, holders));
    }
    orphans.difference(&held(other))
}
