//! A node's way out of the in-sync set, and back: left out, returning, admitted.
//!
//! A returning node gets every new write and catches up on the rest. It is still listed, so it
//! answers no reads and counts for nothing.

use std::{collections::BTreeSet, time::Duration};

use itertools::Itertools;
use jiff::Timestamp;

use super::accusations::Accused;
use crate::engine::{
    layout::{Name, Segments},
    migration::Transition,
    status::OutOfSync,
};

/// A node that is left out again within this time of beginning to return is flapping.
const FLAP_WINDOW: Duration = Duration::from_secs(15);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

impl Transition<'_> {
    /// Leaves one node out, if one is in trouble and can be spared. Only one, since what it has said of
    /// the others then counts no more.
    pub(super) fn leave_out(&mut self) -> bool {
        let Some(replication) = self.status.replication else { return false };
        let all = self.accused(self.status.sequence);
        let may_leave = |accused: &&Accused| {
            let can_go = match self.status.is_out_of_sync(&accused.node) {
                true => !self.status.is_left_out(&accused.node),
                false => replication.confirmed && self.can_spare(accused, &all),
            };
            can_go && self.hinders_writes(accused)
        };
        let Some(Accused { node, cause, .. }) = all.iter().find(may_leave) else { return false };
        let (node, cause) = (node.clone(), cause.clone());

        self.warn("OutOfSync", format!("Writes leave {node} out: {cause}."));
        self.delay_return(&node);
        let all = &mut self.status.out_of_sync;
        let since = all.extract_if(.., |it| it.node == node).next().map_or(self.now, |it| it.since);
        all.push(OutOfSync { node, since, cause, returning_sequence: None });
        all.sort_by(|a, b| a.node.cmp(&b.node));
        true
    }

    /// Has writes go to the nodes that are ready to catch up.
    pub(super) fn invite(&mut self) -> bool {
        let mut ready = self.untroubled(|listed| listed.returning_sequence.is_none());
        ready.retain(|listed| {
            let after = self.status.node(&listed.node).and_then(|node| node.return_after);
            after.is_none_or(|after| self.has_passed(after, Duration::ZERO))
        });
        // It needs something to catch up from.
        ready.retain(|OutOfSync { node, .. }| {
            self.status.last_copies(|it| it == node, |it| self.is_gone(it)).is_empty()
        });
        for listed in self.status.out_of_sync.iter_mut().filter(|it| ready.contains(it)) {
            listed.returning_sequence = Some(self.status.sequence + 1);
        }
        for OutOfSync { node, .. } in &ready {
            self.node_entry(node).return_after = Some(self.now);
            self.inform("CatchingUp", format!("Writes go to {node} again, and it is catching up."));
        }
        !ready.is_empty()
    }

    /// Takes back the nodes that have caught up.
    ///
    /// Their peers must know that they are returning. One that did not would count on no lease from
    /// them, and go on answering reads after they had left it out.
    pub(super) fn admit(&mut self) -> bool {
        let mut ready = self.untroubled(|listed| listed.returning_sequence.is_some());
        ready.retain(|OutOfSync { node, returning_sequence, .. }| {
            let sequence = returning_sequence.unwrap_or(u64::MAX);
            self.peers(node).iter().all(|peer| self.has_heard(peer, sequence))
        });
        self.status.out_of_sync.retain(|listed| !ready.contains(listed));
        for OutOfSync { node, .. } in &ready {
            self.inform("InSync", format!("{node} has caught up."));
        }
        !ready.is_empty()
    }

    /// The `wanted` nodes that have done their work for this sequence, can reach the nodes in sync,
    /// and can be reached by them. An older accusation counts: its node has yet to take it back.
    fn untroubled(&self, wanted: impl Fn(&OutOfSync) -> bool) -> Vec<OutOfSync> {
        let listed = self.status.out_of_sync.iter();
        let mut ready: Vec<_> =
            listed.filter(|it| wanted(it) && self.has_reported(&it.node)).cloned().collect();
        let accused = if ready.is_empty() { Vec::new() } else { self.accused(0) };
        ready.retain(|OutOfSync { node, .. }| {
            accused.iter().all(|it| it.node != *node || !self.hinders_writes(it))
                && (self.suspects(node))
                    .all(|it| self.status.is_out_of_sync(it) || !self.peers(node).contains(&**it))
        });
        ready
    }

    /// Whether each of its positions, in both layouts, has enough other holders in sync.
    ///
    /// Of two nodes in trouble the wrong one must not leave, since it cannot return without the
    /// other. So none gives way to one that names itself, which may have stopped since. And that one
    /// gives way to an accused holder only if it is accused in turn, which shows that the holder lives.
    fn can_spare(&self, accused: &Accused, all: &[Accused]) -> bool {
        let is_better = |other: &Accused| {
            self.is_gone(&accused.node)
                || !other.is_certain()
                    && (!accused.is_certain() || self.suspects(&other.node).contains(&accused.node))
        };
        let stays = |holder: &&Name| {
            ***holder != *accused.node
                && !self.status.is_out_of_sync(holder)
                && all.iter().find(|it| *it.node == ***holder).is_none_or(is_better)
        };
        let mut own =
            self.cohorts().filter(|holders| holders.iter().any(|it| **it == *accused.node));
        own.all(|holders| holders.iter().filter(stays).count() >= self.min_in_sync())
    }

    /// The nodes that `node` has last named as silent or failing.
    fn suspects(&self, node: &str) -> impl Iterator<Item = &String> {
        let suspects = self.report(node).and_then(|report| report.suspects.as_ref());
        suspects.into_iter().flat_map(|it| it.nodes.keys())
    }

    /// No write needs the link between two nodes that share no position.
    fn hinders_writes(&self, accused: &Accused) -> bool {
        accused.is_certain()
            || self
                .peers(&accused.node)
                .iter()
                .any(|peer| accused.accusers.iter().any(|it| **it == **peer))
    }

    /// The nodes with data that share a position with `node`, in either layout. Unlike a view, this
    /// keeps no layout in memory.
    pub(super) fn peers(&self, node: &str) -> BTreeSet<Name> {
        let [old, new] = self.layouts();
        let mut peers = BTreeSet::new();
        for (_, old, new) in Segments::of(old).beside(Segments::of(new)) {
            let holders = || old.iter().chain(&new).flatten();
            if holders().any(|holder| **holder == *node) {
                peers.extend(holders().cloned());
            }
        }
        peers.retain(|peer| **peer != *node && self.status.store_id(peer).is_some());
        peers
    }

    /// Each return costs the clients another pause when the node fails again.
    fn delay_return(&mut self, node: &str) {
        let later = |time: Timestamp, wait| time.checked_add(wait).unwrap_or(Timestamp::MAX);
        let (now, entry) = (self.now, self.node_entry(node));
        let is_flapping = entry.return_after.is_some_and(|last| now < later(last, FLAP_WINDOW));
        entry.flaps = if is_flapping { entry.flaps.saturating_add(1) } else { 0 };
        let wait = Duration::from_secs((1 << entry.flaps.min(8)) / 2).min(LONGEST_WAIT);
        entry.return_after = Some(later(now, wait));
    }
}
