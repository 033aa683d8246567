//! Replication, as the controller sees it: turning it on and off, and who is in sync.
//!
//! None of this waits for a step. Each change takes a new sequence, and leaves the step as it is.

mod accusations;
mod degraded;
mod in_sync;

use itertools::Itertools;

use super::{Stall, Transition, Wanted};
use crate::engine::{
    arrangement::Arrangement,
    layout::{Holders, Segments},
    prose::listed,
    status::{REPLICATION_FORMAT, Replication},
};

impl Transition<'_> {
    /// Makes at most one change to the replication in force, or to who is in sync.
    pub(super) fn replicate(&mut self, wanted: &Wanted) {
        // The stores of a recovery are neither in sync nor out of it.
        if self.status.recovery.is_some() {
            return;
        }
        self.confirm();
        let has_changed = self.leave_out()
            || wanted.as_ref().is_ok_and(|wanted| self.switch(wanted.min_in_sync))
            || self.admit()
            || self.invite();
        if has_changed {
            self.status.sequence += 1;
            self.same_duty_until = self.status.sequence;
        }
    }

    /// Call this last. Any sequence but those of [`replicate`](Self::replicate) gives nodes new work.
    pub(super) fn tidy_replication(&mut self) {
        let holders = self.status.holders();
        self.status.out_of_sync.retain(|listed| holders.contains(&listed.node));
        match &mut self.status.replication {
            Some(replication) if self.status.sequence != self.same_duty_until => {
                replication.duty_sequence = self.status.sequence;
            }
            Some(_) => {}
            None => {
                for node in &mut self.status.nodes {
                    (node.flaps, node.return_after) = (0, None);
                }
            }
        }
    }

    /// Stalls if the last copy in sync of some position is gone. Returns whether it is.
    pub(super) fn await_stale_copies(&mut self) -> bool {
        let stale = self.status.only_out_of_sync(&self.status.arrangement());
        if !stale.is_empty() {
            self.stall(Stall::only_stale_copies(&self.holders_of(&stale), &stale));
        }
        !stale.is_empty()
    }

    /// Whether every position of a layout would have as many holders in sync as a write needs.
    pub(super) fn has_enough_in_sync(&self, arrangement: &Arrangement) -> bool {
        self.status.out_of_sync.is_empty()
            || Segments::of(arrangement).all(|it| self.in_sync(&it.holders) >= self.min_in_sync())
    }

    /// Moves what is in force towards the spec's `minInSync`. Returns whether it has.
    fn switch(&mut self, wanted: Option<u32>) -> bool {
        let next = self.status.sequence + 1;
        let Some(wanted) = wanted else { return self.turn_off() };
        let Some(now) = self.status.replication else { return self.turn_on(wanted) };
        let changed = if wanted < now.min_in_sync {
            Replication { min_in_sync: wanted, sequence: next, confirmed: false, ..now }
        } else if wanted > now.min_in_sync {
            let min_in_sync = self.attainable(wanted).max(now.min_in_sync);
            if min_in_sync < wanted {
                self.notes.push(format!(
                    "minInSync stays {min_in_sync} until every position has more holders in sync."
                ));
            }
            Replication { min_in_sync, ..now }
        } else {
            now
        };
        self.status.replication = Some(changed);
        changed != now
    }

    fn turn_on(&mut self, wanted: u32) -> bool {
        let holders = self.status.holders();
        let supports = |node: &&String| {
            self.report(node).is_some_and(|report| report.format_version >= REPLICATION_FORMAT)
        };
        let lagging = listed(holders.iter().filter(|node| !supports(node)));
        if !lagging.is_empty() && self.status.has_stores() {
            self.notes.push(format!(
                "Replication is off until every node reports that it supports it: upgrade {lagging}."
            ));
        }
        if holders.is_empty() || !lagging.is_empty() {
            return false;
        }
        let (min_in_sync, sequence) = (self.attainable(wanted), self.status.sequence + 1);
        self.status.replication =
            Some(Replication { min_in_sync, sequence, confirmed: false, duty_sequence: sequence });
        self.inform("ReplicationOn", "Writes go through a primary.".to_owned());
        true
    }

    fn turn_off(&mut self) -> bool {
        if !self.status.out_of_sync.is_empty() {
            self.notes.push("Replication stays on until every node is in sync.".to_owned());
            return false;
        }
        let was_on = self.status.replication.take().is_some();
        if was_on {
            self.inform("ReplicationOff", "Writes need every holder.".to_owned());
        }
        was_on
    }

    /// A node that has not heard of a lower `minInSync` counts on too few leases. It would go on
    /// answering reads after it was left out.
    fn confirm(&mut self) {
        let Some(now) = self.status.replication.filter(|now| !now.confirmed) else { return };
        let holders = self.status.holders();
        let serving = holders.iter().filter(|node| self.status.store_id(node).is_some());
        let late = listed(serving.filter(|node| !self.has_heard(node, now.sequence)));
        if late.is_empty() {
            self.status.replication = Some(Replication { confirmed: true, ..now });
        } else {
            self.notes.push(format!(
                "No node can be left out until sequence {} has reached {late}.",
                now.sequence
            ));
        }
    }

    /// Whether `node` cannot be answering reads under a sequence before this one.
    fn has_heard(&self, node: &str, sequence: u64) -> bool {
        let recorded = self.status.store_id(node);
        self.status.is_out_of_sync(node)
            || recorded.is_some_and(|store| self.is_declared_lost(node, store))
            || self.report(node).is_some_and(|report| {
                recorded == Some(&report.store_id) && report.heard_sequence >= sequence
            })
    }

    /// As much of `wanted` as every position has holders in sync for. The default keeps one to spare,
    /// or no node could fail while a replica is being added.
    fn attainable(&self, wanted: u32) -> u32 {
        let is_default =
            self.seen.spec.replication.as_ref().is_some_and(|it| it.min_in_sync.is_none());
        let counts =
            self.cohorts().map(|holders| self.in_sync(&holders).saturating_sub(is_default.into()));
        counts.fold(wanted, |least, count| least.min(count as u32)).max(1)
    }

    /// The holders of each position, in each layout. Most come many times.
    fn cohorts(&self) -> impl Iterator<Item = Holders> {
        let segments = self.layouts().iter().dedup().flat_map(Segments::of);
        segments.map(|segment| segment.holders).filter(|holders| !holders.is_empty())
    }

    /// As they were observed, since replication is decided before anything changes them.
    fn layouts(&self) -> &[Arrangement; 2] {
        self.layouts.get_or_init(|| self.seen.status.arrangements().into())
    }

    fn in_sync(&self, holders: &Holders) -> usize {
        holders.iter().filter(|holder| !self.status.is_out_of_sync(holder)).count()
    }

    fn min_in_sync(&self) -> usize {
        self.status.replication.map_or(0, |now| now.min_in_sync as usize)
    }
}
