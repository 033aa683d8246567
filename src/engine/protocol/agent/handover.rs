//! What each step of an Exclusive handover means for one node.
//!
//! | Step | Source | Target |
//! |---|---|---|
//! | `DataCopied` | serves | copies |
//! | `TargetFiltersUpdated` | freezes | |
//! | `RoutingSwitched` | | fetches the last writes, and serves |
//! | `SourcesReleased` | deletes | serves |
//! | `TargetsReleased`, in a rollback | serves | deletes |

use crate::engine::{
    SpanSet,
    protocol::{Duty, View},
    status::Step,
};

impl View {
    /// A node deletes only what it was given. `Planned` clears nothing, so a service may bring its
    /// data to a new map.
    pub(in crate::engine::protocol) fn handover_duty(&self, node: &str) -> Duty {
        let (old, new) = (&self.old.layout, &self.new_side().layout);
        match self.step.filter(|_| !self.step_is_done && !self.is_merging(node)) {
            Some(Step::DataCopied) => Duty::copy(self.incoming(node).collect()),
            Some(Step::ACTIVATE) => {
                Duty::copy(self.incoming(node).filter(|(_, from)| !from.is_empty()).collect())
            }
            // What is left of a lost range may be all that a person has to recover it from.
            Some(Step::SourcesReleased) => Duty::clear(self.outgoing(node).difference(&new.lost())),
            Some(Step::TargetsReleased) => {
                Duty::clear(self.copied_to(node).difference(&old.lost()))
            }
            _ => Duty::Nothing,
        }
    }

    /// The positions that `node` may serve, once it has done its duty. No two nodes share one.
    pub(super) fn granted(&self, node: &str) -> SpanSet {
        let held = self.read().layout.held_by(node);
        match self.step {
            _ if self.is_merging(node) => SpanSet::default(),
            Some(Step::FREEZE) => held.difference(&self.outgoing(node)),
            _ => held,
        }
    }

    /// Those of them that it must not serve before.
    pub(super) fn to_fetch(&self, node: &str) -> SpanSet {
        match self.handover_duty(node) {
            Duty::Copy(ranges) if self.step == Some(Step::ACTIVATE) => {
                ranges.into_iter().map(|(span, _)| span).collect()
            }
            _ => SpanSet::default(),
        }
    }

    /// The positions at which it may have data, before or after its duty.
    pub(super) fn kept(&self, node: &str, is_finished: bool) -> SpanSet {
        let unread = match self.step {
            Some(Step::DataCopied | Step::FREEZE) => self.copied_to(node),
            Some(Step::TargetsReleased) if !is_finished => self.copied_to(node),
            Some(Step::ACTIVATE) => self.outgoing(node),
            Some(Step::SourcesReleased) if !is_finished => self.outgoing(node),
            _ => SpanSet::default(),
        };
        self.read().layout.held_by(node).union(&unread)
    }

    /// No copy begins before the map has recorded the node's store.
    fn copied_to(&self, node: &str) -> SpanSet {
        let is_recorded = self.stores.contains_key(node);
        self.incoming(node).map(|(span, _)| span).filter(|_| is_recorded).collect()
    }
}
