//! What a node must do before it reports a sequence.

use super::{View, view::Unfolded};
use crate::engine::{Span, SpanSet, layout::Holders, spec::Placement, status::Step};

/// The change that a step asks of a node's store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Duty {
    /// Only the fence and the filters.
    Nothing,
    /// Delete every record at these positions.
    Clear(SpanSet),
    /// Copy each range from any one of the nodes beside it.
    Copy(Vec<(Span, Holders)>),
}

impl View {
    /// What `node` must do to its store. It must do it to the end once, and then never again.
    pub fn duty(&self, node: &str) -> Duty {
        let (old, new) = (&self.old.layout, &self.new_side().layout);
        let gained = || new.held_by(node).difference(&old.held_by(node));
        let clear =
            |spans: SpanSet| if spans.is_empty() { Duty::Nothing } else { Duty::Clear(spans) };
        match self.step.filter(|_| !self.step_is_done) {
            Some(Step::Planned) => clear(gained()),
            Some(Step::DataCopied) => {
                let gained = gained();
                let sources = gained.spans().iter().flat_map(|&span| old.within(span));
                let sources = sources.filter(|(_, holders)| !holders.is_empty());
                let copies: Vec<_> = sources.map(|(span, from)| (span, from.clone())).collect();
                if copies.is_empty() { Duty::Nothing } else { Duty::Copy(copies) }
            }
            // What is left of a lost range may be all that a person has to recover it from.
            Some(Step::SourcesReleased) => {
                clear(old.held_by(node).difference(&new.held_by(node).union(&new.lost())))
            }
            Some(Step::TargetsReleased) => clear(gained().difference(&old.lost())),
            _ => Duty::Nothing,
        }
    }

    /// The positions that each of `node`'s filters must cover, in order.
    ///
    /// A filter is known by its positions. So one that must grow or shrink is built anew from the
    /// store, and the others are left alone.
    pub fn filters(&self, node: &str) -> Vec<SpanSet> {
        let mut filters = match self.step {
            Some(Step::SourceFiltersRebuilt) => self.filters_of(self.new_side(), node),
            _ => self.filters_of(&self.old, node),
        };
        if self
            .step
            .is_some_and(|step| step.both_sides_are_whole() || step == Step::SourcesReleased)
        {
            let mut grown = self.filters_of(self.new_side(), node);
            grown.retain(|new| !filters.iter().any(|old| old.covers(new)));
            filters.extend(grown);
        }
        filters
    }

    /// Whether tombstones may be removed: no copy can then bring back what they deleted.
    pub fn may_purge(&self) -> bool {
        !self.is_migrating()
    }

    fn filters_of(&self, side: &Unfolded, node: &str) -> Vec<SpanSet> {
        if self.placement == Placement::Ring {
            return Some(side.layout.held_by(node)).into_iter().filter(|s| !s.is_empty()).collect();
        }
        let own = side.parts.iter().filter(|part| part.holders.iter().any(|name| **name == *node));
        own.map(|part| part.span.into()).collect()
    }
}
