//! Who is the primary of a position, who follows it, and who is left out.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::engine::{
    Span, SpanSet,
    layout::{Holders, Name},
    protocol::{Unroutable, View},
};

/// What a node is to do with the records of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    /// Store them. The map has no replication, so the caller sends them to every holder.
    Direct,
    /// As their primary, store and forward them under the versions that they have.
    Relay,
    /// As their primary, put each after its key's last write.
    Order,
    /// The same, unless an earlier try has taken effect.
    Retry,
}

impl View {
    /// Whether writes go through primaries.
    pub fn is_replicated(&self) -> bool {
        self.replication.is_some()
    }

    /// The sequence since which only nodes have left and returned, if the map has replication.
    pub fn duty_sequence(&self) -> Option<u64> {
        self.replication.map(|replication| replication.duty_sequence)
    }

    /// Whether `node` has every acknowledged write of its positions, so that it may answer for them.
    pub fn is_in_sync(&self, node: &str) -> bool {
        !self.out_of_sync.contains_key(node)
    }

    /// Whether `node` gets no writes. One that is neither this nor in sync is returning.
    pub fn is_left_out(&self, node: &str) -> bool {
        self.out_of_sync.get(node) == Some(&false)
    }

    /// Whether writes go on without `node`: it is left out, or has left the layouts since.
    pub fn does_without(&self, node: &str) -> bool {
        self.is_left_out(node) || self.fence(node).is_none()
    }

    /// How a write's first try goes. In a filtered map a key may lie at two positions, so no one
    /// primary can order its writes, and the router's versions stay.
    pub fn route(&self) -> Route {
        match self.replication {
            None => Route::Direct,
            Some(_) if self.placement.uses_filters() => Route::Relay,
            Some(_) => Route::Order,
        }
    }

    /// The node that takes the writes to `position`. The other [`writers`](Self::writers) follow it.
    pub fn primary(&self, position: i64) -> Result<&str, Unroutable> {
        let (writers, readers) = (self.writers(position)?, self.readers(position)?);
        let copies = writers.iter().filter(|node| self.is_in_sync(node)).count();
        let primary = readers.first().filter(|_| copies >= self.min_in_sync());
        primary.copied().ok_or(Unroutable::TooFewInSync(position))
    }

    /// The parts of `positions` that several nodes have whole, each with those nodes. The first is
    /// the one that reads try first.
    pub fn replicas(&self, positions: &SpanSet) -> Vec<(Span, Holders)> {
        let [old, new] = self.whole();
        let read = &self.read().layout;
        let other = if std::ptr::eq(read, old) { new } else { old };
        let pieces = read.zip(other).filter(|(span, ..)| positions.overlaps(*span));
        let pieces = pieces.filter_map(|(span, read, other)| {
            let holders =
                read?.iter().chain(other.into_iter().flatten()).unique().cloned().collect();
            Some((span, self.those_in_sync(&holders))).filter(|(_, holders)| holders.len() > 1)
        });
        joined(pieces.flat_map(|(span, holders)| {
            positions.within(span).map(move |it| (it, holders.clone()))
        }))
    }

    /// The nodes with data that share a position with `node`, in either layout.
    pub fn peers(&self, node: &str) -> BTreeSet<Name> {
        let (old, new) = (&self.old.layout, &self.new_side().layout);
        let mut peers = BTreeSet::new();
        for (one, other) in [(old, new), (new, old)] {
            for segment in one.segments().iter().filter(|segment| segment.is_held_by(node)) {
                let beside = other.within(segment.span).flat_map(|(_, holders)| holders);
                peers.extend(segment.holders.iter().chain(beside).cloned());
            }
        }
        peers.retain(|peer| **peer != *node && self.stores.contains_key(&**peer));
        peers
    }

    pub(in crate::engine::protocol) fn those_in_sync(&self, holders: &Holders) -> Holders {
        holders.iter().filter(|holder| self.is_in_sync(holder)).cloned().collect()
    }

    pub(super) fn min_in_sync(&self) -> usize {
        self.replication.map_or(0, |replication| replication.min_in_sync as usize)
    }
}

/// Makes one of neighbouring ranges that have the same nodes.
pub(in crate::engine::protocol) fn joined(
    ranges: impl IntoIterator<Item = (Span, Holders)>,
) -> Vec<(Span, Holders)> {
    let mut joined = Vec::<(Span, Holders)>::new();
    for (span, nodes) in ranges {
        match joined.last_mut() {
            Some((last, same)) if *same == nodes && last.end.checked_add(1) == Some(span.start) => {
                last.end = span.end;
            }
            _ => joined.push((span, nodes)),
        }
    }
    joined
}
