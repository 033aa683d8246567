//! The `Degraded` condition, which tells of nodes in trouble and of coverage that is ending.

use itertools::{Itertools, chain};

use super::accusations::Accused;
use crate::engine::{
    migration::Transition,
    prose::counted,
    status::{Condition, OutOfSync},
};

const NAMED_NODES: usize = 3;

impl Transition<'_> {
    pub(in crate::engine::migration) fn describe_health(&mut self) {
        let (accused, stale): (Vec<_>, Vec<_>) =
            self.accused(0).into_iter().partition(|it| !self.status.is_out_of_sync(&it.node));
        let listed = &self.status.out_of_sync;
        let struck = self.status.nodes.iter().filter(|it| it.lost_store_id.is_some()).collect_vec();
        let reason = match accused.first() {
            Some(first) if first.is_certain() => "NodeFailing",
            Some(_) => "NodeSilent",
            None if listed.is_empty() && struck.is_empty() => "NotDegraded",
            None => "OutOfSync",
        };
        let fate =
            if self.seen.spec.migration.stateless { "is lost" } else { "has lost its store" };
        let troubles = chain!(
            accused.iter().map(|it| self.still_needed(it)),
            listed.iter().map(|it| self.out_of_sync(it, &accused, &stale)),
            struck.iter().map(|it| format!("{} {fate}, and has yet to rejoin.", it.name)),
        );
        let mut message = troubles.take(NAMED_NODES).join(" ");
        let count = accused.len() + listed.len() + struck.len();
        if count > NAMED_NODES {
            message += &format!(" And {} more.", counted(count - NAMED_NODES, "node"));
        }

        let was = self.seen.status.condition(Condition::DEGRADED);
        let was = was.filter(|was| was.is_true() && was.reason != Condition::COVERAGE_ENDING);
        if !accused.is_empty() && was.is_none_or(|was| was.reason == "OutOfSync") {
            self.warn(reason, message.clone());
        } else if message.is_empty() && was.is_some() {
            self.inform(reason, "No node is silent, failing or out of sync.".to_owned());
        }
        let is_only_coverage = message.is_empty() && self.status.coverage_warning.is_some();
        let reason = if is_only_coverage { Condition::COVERAGE_ENDING } else { reason };
        let message = chain!([&message], &self.status.coverage_warning).join(" ");
        let message = message.trim_start();
        self.set(Condition::DEGRADED, !message.is_empty(), reason, message);
    }

    fn still_needed(&self, accused @ Accused { node, cause, .. }: &Accused) -> String {
        let state = if accused.is_certain() { "is failing" } else { "is silent" };
        let remark =
            if self.status.replication.is_some() { ", and writes still need it" } else { "" };
        format!("{node} {state}{remark}: {cause}.")
    }

    /// `needed` and `stale` are the accused nodes that are in sync, and those that are not.
    fn out_of_sync(&self, listed: &OutOfSync, needed: &[Accused], stale: &[Accused]) -> String {
        let OutOfSync { node, cause, returning_sequence, .. } = listed;
        // A node that has died leaves its last accusations behind.
        let is_sound = |accuser: &String| needed.iter().all(|it| it.node != *accuser);
        let is_down = |it: &Accused| it.is_certain() || it.accusers.iter().any(is_sound);
        let is_up = !stale.iter().any(|it| it.node == *node && is_down(it))
            && self.report(node).is_some_and(|it| it.heard_sequence == self.status.sequence);
        let peers = if is_up && !needed.is_empty() { self.peers(node) } else { Default::default() };
        match needed.iter().find(|it| peers.contains(&*it.node)) {
            Some(peer) => {
                format!("{node} is out of sync, and cannot return without {}.", peer.node)
            }
            None if returning_sequence.is_some() => {
                format!("{node} is out of sync, and catching up.")
            }
            None if is_up => format!("{node} is out of sync, and waits to return."),
            None => format!("{node} is out of sync: {cause}."),
        }
    }
}
