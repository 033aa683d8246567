//! What an agent knows of its service, and the calls that bring it in line with a status.

use std::sync::Arc;

use super::calls::{Call, Hook, alone, with_holders};
use crate::engine::{
    Span, SpanSet,
    layout::{Holders, Layout},
    protocol::{State, View},
    spec::Spec,
    status::{Status, Step},
};

/// What a service that starts now is to serve. It shrinks before a freeze, and takes in a range
/// that moves only once that is activated.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Assignment {
    /// The sequence that calls carry. Any with a lower one is late.
    pub sequence: u64,
    /// The positions.
    pub ranges: SpanSet,
    /// The shards that have them.
    pub shards: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Service {
    node: String,
    /// What it serves under, unless the node stands aside.
    view: Option<Arc<View>>,
    assignment: Option<Arc<Assignment>>,
    /// The most and the least that it serves. They differ until the calls are answered.
    at_most: SpanSet,
    at_least: SpanSet,
    /// Where it may have data, unless the agent has no record of that.
    kept: Option<SpanSet>,
    /// What stands in for that record.
    suspected: SpanSet,
}

impl Service {
    /// The service may have run on without an agent, or under one that has stopped it.
    pub(super) fn new(node: &str, state: Option<&State>) -> Self {
        let kept = state
            .map(|it| View::new(&it.uid, it.placement, &it.status).kept(&it.node, it.finished));
        let (node, at_most, none) = (node.to_owned(), Span::ALL.into(), SpanSet::default);
        Self {
            node,
            view: None,
            assignment: None,
            at_most,
            at_least: none(),
            kept,
            suspected: none(),
        }
    }

    pub(super) fn view(&self) -> Option<&View> {
        self.view.as_deref()
    }

    pub(super) fn assignment(&self) -> Option<&Arc<Assignment>> {
        self.assignment.as_ref()
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.view.is_none() && self.at_most.is_empty()
    }

    /// An agent that has lost its own store cannot tell whether the service has lost its data too.
    pub(super) fn see(&mut self, spec: &Spec, status: &Status) {
        let had_store = (status.node(&self.node))
            .is_some_and(|it| it.store_id.is_some() || it.lost_store_id.is_some());
        self.suspected = match self.kept {
            None if had_store && !spec.migration.stateless && status.check().is_ok() => {
                Layout::of(&status.arrangement()).covered()
            }
            _ => SpanSet::default(),
        };
    }

    pub(super) fn first_kept(&self, positions: &SpanSet) -> Option<i64> {
        positions.intersection(self.kept()).spans().first().map(|span| span.start)
    }

    pub(super) fn serve(&mut self, view: &Arc<View>, is_finished: bool) -> Vec<Call> {
        let node = &*self.node;
        let granted = view.granted(node);
        let ready =
            if is_finished { granted.clone() } else { granted.difference(&view.to_fetch(node)) };

        let surplus = self.at_most.difference(&granted);
        let handed_over = surplus.intersection(&view.outgoing(node));
        let rest = alone(&surplus.difference(&handed_over));
        let freeze = [with_holders(&handed_over, &view.new_side().layout), rest].concat();
        let activate = alone(&ready.difference(&self.at_least));
        let calls =
            [view.calls(node, Hook::Freeze, freeze), view.calls(node, Hook::Activate, activate)];

        self.at_most = self.at_most.union(&granted);
        self.at_least = self.at_least.intersection(&granted);
        self.kept = Some(view.kept(node, is_finished));
        self.view = Some(view.clone());
        self.assign(ready);
        calls.concat()
    }

    pub(super) fn stop(&mut self) -> Vec<Call> {
        (self.view, self.at_least) = (None, SpanSet::default());
        self.assign(SpanSet::default());
        let ranges = Span::ALL.into();
        vec![Call { hook: Hook::Freeze, ranges, shards: Vec::new(), peer: None }]
    }

    /// The first copy is in bulk, and the second is of what has changed since.
    pub(super) fn copy(&self, ranges: Vec<(Span, Holders)>) -> Vec<Call> {
        let Some(view) = &self.view else { return Vec::new() };
        let hook = if view.step == Some(Step::ACTIVATE) { Hook::Activate } else { Hook::Copy };
        let sources = ranges.into_iter().map(|(span, from)| (span, from.first().cloned()));
        view.calls(&self.node, hook, sources.collect())
    }

    pub(super) fn release(&self, positions: &SpanSet) -> Vec<Call> {
        let ranges = positions.intersection(self.kept());
        match &self.view {
            Some(view) => {
                view.calls(&self.node, Hook::Release, with_holders(&ranges, &view.read().layout))
            }
            None => Call::batches(Hook::Release, None, &ranges).collect(),
        }
    }

    /// False if the call has added to the assignment, which the service may have read too early.
    pub(super) fn handle_done(&mut self, Call { hook, ranges, .. }: &Call) -> bool {
        match (hook, self.assignment.clone()) {
            (Hook::Activate, Some(old)) if !old.ranges.covers(ranges) => {
                self.assign(old.ranges.union(ranges));
                return false;
            }
            (Hook::Activate, _) => self.at_least = self.at_least.union(ranges),
            (Hook::Freeze, _) => self.at_most = self.at_most.difference(ranges),
            (Hook::Release, _) => self.kept = Some(self.kept().difference(ranges)),
            (Hook::Copy, _) => {}
        }
        true
    }

    pub(super) fn renumber(&mut self, sequence: u64) {
        if let Some(assignment) = &mut self.assignment {
            Arc::make_mut(assignment).sequence = sequence;
        }
    }

    fn kept(&self) -> &SpanSet {
        self.kept.as_ref().unwrap_or(&self.suspected)
    }

    fn assign(&mut self, ranges: SpanSet) {
        let sequence = self.assignment().map_or(0, |old| old.sequence);
        let shards = self.view().map(|it| it.shards_of(&self.node, &ranges)).unwrap_or_default();
        self.assignment = Some(Arc::new(Assignment { sequence, ranges, shards }));
    }
}
