//! Sorted segments of positions with their holders: the one form that every placement reduces to.

mod segments;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use smallvec::SmallVec;

pub(crate) use self::segments::Segments;
use super::{Span, SpanSet, arrangement::Arrangement, ring::Ring};

/// The name of a node, shared by all of its segments.
pub type Name = Arc<str>;

/// The nodes that hold a position, in the order that reads try them.
pub type Holders = SmallVec<[Name; 3]>;

/// Which nodes hold each position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    segments: Vec<Segment>,
}

/// Positions with the same holders.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Segment {
    /// The positions.
    pub span: Span,
    /// Who holds them. Nobody does if their last copy was lost.
    pub holders: Holders,
}

impl Segment {
    /// Whether `node` is one of its holders.
    pub fn is_held_by(&self, node: &str) -> bool {
        self.holders.iter().any(|holder| **holder == *node)
    }
}

impl Layout {
    /// The layout of an arrangement. A shard without owners covers nothing.
    pub fn of(arrangement: &Arrangement) -> Self {
        Self { segments: Segments::of(arrangement).collect() }
    }

    /// The same, for a caller that has built the arrangement's ring.
    pub(crate) fn with_ring(arrangement: &Arrangement, built: Option<&Ring>) -> Self {
        Self { segments: Segments::with_ring(arrangement, built.map(Cow::Borrowed)).collect() }
    }

    /// The segments, in order. Positions in none of them are uncovered.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The segment that covers `position`.
    pub fn at(&self, position: i64) -> Option<&Segment> {
        let index = self.segments.partition_point(|segment| segment.span.end < position);
        self.segments.get(index).filter(|segment| segment.span.start <= position)
    }

    /// The covered parts of `span`, each with its holders.
    pub fn within(&self, span: Span) -> impl Iterator<Item = (Span, &Holders)> {
        let first = self.segments.partition_point(|segment| segment.span.end < span.start);
        (self.segments[first..].iter())
            .map_while(move |segment| Some((segment.span.intersection(span)?, &segment.holders)))
    }

    /// The positions that it covers, lost ones included.
    pub fn covered(&self) -> SpanSet {
        self.select(|_| true)
    }

    /// The positions that some node holds.
    pub fn held(&self) -> SpanSet {
        self.select(|segment| !segment.holders.is_empty())
    }

    /// The positions that `node` holds.
    pub fn held_by(&self, node: &str) -> SpanSet {
        self.select(|segment| segment.is_held_by(node))
    }

    /// The positions that have a holder which is `wanted`.
    pub(crate) fn held_by_any(&self, wanted: impl Fn(&str) -> bool) -> SpanSet {
        self.select(|segment| segment.holders.iter().any(|holder| wanted(holder)))
    }

    /// The positions whose last copy was lost.
    pub fn lost(&self) -> SpanSet {
        self.select(|segment| segment.holders.is_empty())
    }

    /// How many positions each node holds.
    pub fn sizes(&self) -> BTreeMap<&str, u128> {
        let mut sizes = BTreeMap::new();
        for segment in &self.segments {
            for holder in &segment.holders {
                *sizes.entry(&**holder).or_default() += segment.span.size();
            }
        }
        sizes
    }

    /// Cuts both layouts at every bound of either, and gives each piece's holders in each.
    pub(crate) fn zip<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (Span, Option<&'a Holders>, Option<&'a Holders>)> {
        let spans = |layout: &'a Self| layout.segments.iter().map(|segment| segment.span);
        let holders = |layout: &'a Self, span: Span| Some(&layout.at(span.start)?.holders);
        pieces(spans(self).chain(spans(other)))
            .map(move |span| (span, holders(self, span), holders(other, span)))
            .filter(|(_, ours, theirs)| ours.is_some() || theirs.is_some())
    }

    fn select(&self, wanted: impl Fn(&Segment) -> bool) -> SpanSet {
        self.segments.iter().filter(|segment| wanted(segment)).map(|segment| segment.span).collect()
    }
}

/// The spans between consecutive bounds of `spans`, in order. None straddles a bound.
pub(crate) fn pieces(spans: impl Iterator<Item = Span>) -> impl Iterator<Item = Span> {
    let mut cuts: Vec<i128> = spans
        .filter(|span| span.size() > 0)
        .flat_map(|span| [i128::from(span.start), i128::from(span.end) + 1])
        .collect();
    cuts.sort_unstable();
    cuts.dedup();
    // Only the last cut can lie past i64, and it is used less one.
    (1..cuts.len()).map(move |index| Span::new(cuts[index - 1] as i64, (cuts[index] - 1) as i64))
}
