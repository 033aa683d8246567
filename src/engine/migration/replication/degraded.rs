//! The `Degraded` condition, which every map with nodes has, with or without replication.

use itertools::Itertools;

use super::accusations::Accused;
use crate::engine::{
    migration::Transition,
    prose::counted,
    status::{Condition, OutOfSync},
};

const NAMED_NODES: usize = 3;

impl Transition<'_> {
    pub(in crate::engine::migration) fn describe_health(&mut self) {
        let mut accused = self.accused(0);
        accused.retain(|it| !self.status.is_out_of_sync(&it.node));
        let reason = match (accused.first(), self.status.out_of_sync.first()) {
            (Some(first), _) if first.is_certain() => "NodeFailing",
            (Some(_), _) => "NodeSilent",
            (None, Some(_)) => "OutOfSync",
            (None, None) => "NotDegraded",
        };
        let mut troubles = (accused.iter().map(|it| self.still_needed(it)))
            .chain(self.status.out_of_sync.iter().map(out_of_sync));
        let mut message = troubles.by_ref().take(NAMED_NODES).join(" ");
        if let more @ 1.. = troubles.count() {
            message += &format!(" And {} more.", counted(more, "node"));
        }

        let was = self.seen.status.condition(Condition::DEGRADED).filter(|was| was.is_true());
        if !accused.is_empty() && was.is_none_or(|was| was.reason == "OutOfSync") {
            self.warn(reason, message.clone());
        } else if message.is_empty() && was.is_some() {
            self.inform(reason, "No node is silent, failing or out of sync.".to_owned());
        }
        self.set(Condition::DEGRADED, !message.is_empty(), reason, &message);
    }

    fn still_needed(&self, accused @ Accused { node, cause, .. }: &Accused) -> String {
        let state = if accused.is_certain() { "is failing" } else { "is silent" };
        let remark =
            if self.status.replication.is_some() { ", and writes still need it" } else { "" };
        format!("{node} {state}{remark}: {cause}.")
    }
}

fn out_of_sync(OutOfSync { node, cause, returning_sequence, .. }: &OutOfSync) -> String {
    match returning_sequence {
        Some(_) => format!("{node} is out of sync, and catching up."),
        None => format!("{node} is out of sync: {cause}."),
    }
}
