//! What a node must do before it reports a sequence.

use std::collections::HashSet;

use itertools::Itertools;

use crate::engine::{
    Span, SpanSet,
    layout::{Holders, Layout, Name},
    protocol::{View, replication::joined, view::Unfolded},
    spec::Placement,
    status::{Recovery, Side, Step},
};

/// The change that a step asks of a node's store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Duty {
    /// Only the fence and the filters.
    Nothing,
    /// Delete every record at these positions, once a node that keeps them has answered for them.
    Clear(SpanSet),
    /// Copy each range from any one of the nodes beside it.
    Copy(Vec<(Span, Holders)>),
    /// Bring a store that a person has accepted up to date.
    Recover {
        /// Clear each range, and copy it anew from any one of the nodes beside it.
        replace: Vec<(Span, Holders)>,
        /// Copy these over what is there. A range is listed once for each of its sources.
        merge: Vec<(Span, Holders)>,
    },
    /// Get back in sync, whatever steps it has missed. While it is left out, it may only make room.
    CatchUp {
        /// Clear these, which it has no more or is yet to gain.
        leftovers: SpanSet,
        /// Become equal to the node beside each range. There is none if no holder is in sync.
        ranges: Vec<(Span, Holders)>,
    },
}

impl Duty {
    pub(in crate::engine::protocol) fn clear(positions: SpanSet) -> Self {
        if positions.is_empty() { Self::Nothing } else { Self::Clear(positions) }
    }

    pub(in crate::engine::protocol) fn copy(ranges: Vec<(Span, Holders)>) -> Self {
        if ranges.is_empty() { Self::Nothing } else { Self::Copy(ranges) }
    }
}

/// Who keeps a position after a node has deleted its own records there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keepers {
    /// One of these must answer for it first.
    AnyOf(Holders),
    /// Only nodes whose stores are not whole yet. The records must stay until they are.
    Recovering,
    /// Nobody does. The spec discards it.
    Nobody,
}

impl View {
    /// What `node` must do to its store. It must do it to the end once, and then never again.
    pub fn duty(&self, node: &str) -> Duty {
        let (old, new) = (&self.old.layout, &self.new_side().layout);
        match &self.recovery {
            _ if self.is_exclusive => return self.handover_duty(node),
            _ if !self.is_in_sync(node) => return self.catch_up(node),
            Some(recovery) if self.is_merging(node) => return self.recover(node, recovery),
            Some(recovery) if recovery.merged && recovery.displaced.iter().any(|it| it == node) => {
                let [one, other] = self.whole();
                let own = one.held_by(node).union(&other.held_by(node));
                return Duty::clear(one.held().union(&other.held()).difference(&own));
            }
            _ => {}
        }
        match self.step.filter(|_| !self.step_is_done) {
            Some(Step::Planned) => Duty::clear(self.gained(node)),
            Some(Step::DataCopied) => {
                let sources = self.incoming(node).filter(|(_, holders)| !holders.is_empty());
                Duty::copy(sources.map(|(span, from)| (span, self.those_in_sync(&from))).collect())
            }
            // What is left of a lost range may be all that a person has to recover it from.
            Some(Step::SourcesReleased) => Duty::clear(self.outgoing(node).difference(&new.lost())),
            Some(Step::TargetsReleased) => Duty::clear(self.gained(node).difference(&old.lost())),
            _ => Duty::Nothing,
        }
    }

    fn gained(&self, node: &str) -> SpanSet {
        self.new_side().layout.held_by(node).difference(&self.old.layout.held_by(node))
    }

    /// The positions that `node` loses.
    pub(in crate::engine::protocol) fn outgoing(&self, node: &str) -> SpanSet {
        self.old.layout.held_by(node).difference(&self.new_side().layout.held_by(node))
    }

    /// The ranges that it gains and the old layout has, each with its sources unless they were lost.
    pub(in crate::engine::protocol) fn incoming(
        &self,
        node: &str,
    ) -> impl Iterator<Item = (Span, Holders)> {
        let gained = self.gained(node).spans().to_vec();
        let sources = gained.into_iter().flat_map(|span| self.old.layout.within(span));
        sources.map(|(span, from)| (span, from.clone()))
    }

    /// Who else keeps `position` beside `node`, and the last position up to which they are the same.
    pub fn keepers(&self, node: &str, position: i64) -> (i64, Keepers) {
        let (mut last, mut holders) = (i64::MAX, Holders::new());
        for layout in self.whole() {
            match layout.within(Span::new(position, i64::MAX)).next() {
                Some((next, _)) if next.start > position => last = last.min(next.start - 1),
                Some((span, these)) => {
                    last = last.min(span.end);
                    holders.extend(these.iter().filter(|holder| ***holder != *node).cloned());
                }
                None => {}
            }
        }
        let trusted: Holders = (self.those_in_sync(&holders).into_iter())
            .filter(|it| !self.is_merging(it))
            .unique()
            .collect();
        let keepers = match (holders.is_empty(), trusted.is_empty()) {
            (true, _) => Keepers::Nobody,
            (_, true) => Keepers::Recovering,
            _ => Keepers::AnyOf(trusted),
        };
        (last, keepers)
    }

    /// Whether `node` has yet to bring an accepted store up to date, and so must not serve routers.
    pub fn is_merging(&self, node: &str) -> bool {
        let merging = self.recovery.as_ref().filter(|recovery| !recovery.merged);
        merging.is_some_and(|recovery| recovery.nodes.iter().any(|name| name == node))
    }

    /// A trusted holder has every acknowledged write, and merging an old copy into that would bring
    /// deleted keys back. So copies are merged only where there is nothing better.
    fn recover(&self, node: &str, recovery: &Recovery) -> Duty {
        let (mut replace, mut merge) = (Vec::new(), Vec::new());
        let [one, other] = self.whole();
        for (span, ours, theirs) in one.zip(other) {
            let all = || ours.into_iter().chain(theirs).flatten().unique().cloned();
            let holders = || all().filter(|holder| self.is_in_sync(holder));
            if !holders().any(|holder| *holder == *node) {
                continue;
            }
            let trusted: Holders = holders().filter(|holder| !self.is_merging(holder)).collect();
            if trusted.is_empty() {
                let displaced = recovery.displaced.iter().map(|name| Name::from(&**name));
                let sources = holders().chain(displaced).unique().filter(|it| **it != *node);
                merge.extend(sources.map(|source| (span, Holders::from_iter([source]))));
            } else {
                replace.push((span, trusted));
            }
        }
        Duty::Recover { replace, merge }
    }

    /// The source is the primary, which stores each write before any other holder does. So what the
    /// node has and the source lacks is no new write, and may be deleted.
    fn catch_up(&self, node: &str) -> Duty {
        let (old, new) = (&self.old.layout, &self.new_side().layout);
        let writes = self.step.map_or(Side::Old, Step::writes);
        let (mut ranges, mut kept) = (Vec::new(), Vec::new());
        for (span, old, new) in old.zip(new) {
            let (old, new) =
                (old.filter(|_| writes != Side::New), new.filter(|_| writes != Side::Old));
            let reads_new = self.step.is_some_and(|step| step.reads() == Side::New);
            let source = if reads_new { new.or(old) } else { old };
            if let Some(source) = source.filter(|holders| !holders.is_empty())
                && old.into_iter().chain(new).flatten().any(|holder| **holder == *node)
            {
                ranges.push((span, self.those_in_sync(source).into_iter().take(1).collect()));
                kept.push(span);
            }
        }
        let kept = SpanSet::from_iter(kept).union(&old.lost()).union(&new.lost());
        Duty::CatchUp { leftovers: kept.complement(), ranges: joined(ranges) }
    }

    /// The layouts whose holders have every acknowledged write; the same one twice if only one has.
    pub(in crate::engine::protocol) fn whole(&self) -> [&Layout; 2] {
        let sides = if self.is_copied { [&*self.old, self.new_side()] } else { [self.read(); 2] };
        sides.map(|side| &side.layout)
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
            let same: HashSet<_> = filters.iter().collect();
            grown.retain(|new| !same.contains(new) && !filters.iter().any(|old| old.covers(new)));
            filters.extend(grown);
        }
        filters
    }

    /// Whether tombstones may be removed: no copy can then bring back what they deleted.
    pub fn may_purge(&self) -> bool {
        !self.is_migrating() && self.recovery.is_none()
    }

    /// The same for one position. A migration copies nothing where it leaves the holders alone, and
    /// its target may need the room that the tombstones there take.
    pub(crate) fn may_purge_at(&self, position: i64) -> bool {
        let holders = |side: &'_ Unfolded| {
            side.layout.at(position).map(|it| it.holders.iter().cloned().sorted().collect_vec())
        };
        self.may_purge()
            || self.recovery.is_none() && holders(&self.old) == holders(self.new_side())
    }

    fn filters_of(&self, side: &Unfolded, node: &str) -> Vec<SpanSet> {
        if self.placement == Placement::Ring {
            return Some(side.layout.held_by(node)).into_iter().filter(|s| !s.is_empty()).collect();
        }
        let own = side.parts.iter().filter(|part| part.holders.iter().any(|name| **name == *node));
        own.map(|part| part.span.into()).collect()
    }
}
