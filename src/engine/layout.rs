//! Sorted segments of positions with their holders: the one form that every placement reduces to.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use smallvec::SmallVec;

use super::{
    Span, SpanSet,
    arrangement::{Arrangement, PlacedRing},
    ring::Ring,
};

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
        Self::with_ring(arrangement, arrangement.ring.as_ref().map(PlacedRing::build).as_ref())
    }

    /// The same, for a caller that has built the arrangement's ring.
    pub(crate) fn with_ring(arrangement: &Arrangement, built: Option<&Ring>) -> Self {
        let placed = match arrangement.ring.as_ref().zip(built) {
            Some((placed, ring)) => Self::of_ring(placed, ring),
            None => Self::of_claims(arrangement.shards.iter().map(|s| (s.span(), &s.owners[..]))),
        };
        if arrangement.exceptions.is_empty() {
            return placed;
        }
        let exceptions = || arrangement.exceptions.iter();
        let stand_ins = Self::of_claims(exceptions().map(|e| (e.span(), &e.holders[..])));
        let lost = arrangement.lost();
        let lost = Self::from_sorted(lost.spans().iter().map(|&span| (span, Holders::new())));
        placed.under(&stand_ins).under(&lost)
    }

    /// The layout in which shards stand for nodes, for maps that have no owners.
    pub(crate) fn of_shard_ids(arrangement: &Arrangement) -> Self {
        Self::of_claims(arrangement.shards.iter().map(|s| (s.span(), std::slice::from_ref(&s.id))))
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

    /// This layout wherever `over` covers nothing, and `over` elsewhere.
    fn under(&self, over: &Self) -> Self {
        Self::from_sorted(
            self.zip(over).filter_map(|(span, under, over)| Some((span, over.or(under)?.clone()))),
        )
    }

    fn of_ring(placed: &PlacedRing, ring: &Ring) -> Self {
        let sound = placed.nodes.iter().filter(|node| !node.struck);
        let names: HashSet<Name> = sound.map(|node| Name::from(&*node.name)).collect();
        let arcs = ring.arcs(placed.replicas as usize).into_iter().map(|(span, owners)| {
            (span, owners.into_iter().filter_map(|owner| names.get(owner).cloned()).collect())
        });
        Self::from_sorted(arcs.filter(|(_, holders): &(_, Holders)| !holders.is_empty()))
    }

    /// Sweeps over claims that may overlap. A node holds what any claim of its own covers.
    fn of_claims<'a>(claims: impl Iterator<Item = (Span, &'a [String])>) -> Self {
        let mut claims: Vec<_> = claims.collect();
        claims.sort_by_key(|(span, _)| span.start);
        let mut waiting = claims.iter().peekable();
        let mut names: HashSet<Name> = HashSet::new();
        // Each present holder, with the last position of its claims so far.
        let mut active: Vec<(Name, i64)> = Vec::new();

        Self::from_sorted(pieces(claims.iter().map(|(span, _)| *span)).filter_map(|piece| {
            active.retain(|(_, end)| *end >= piece.start);
            while let Some((span, owners)) = waiting.next_if(|(span, _)| span.start <= piece.start)
            {
                for owner in *owners {
                    match active.iter_mut().find(|(name, _)| **name == **owner) {
                        Some((_, end)) => *end = span.end.max(*end),
                        None => active.push((shared(&mut names, owner), span.end)),
                    }
                }
            }
            let holders: Holders = active.iter().map(|(name, _)| name.clone()).collect();
            (!holders.is_empty()).then_some((piece, holders))
        }))
    }

    fn from_sorted(pieces: impl Iterator<Item = (Span, Holders)>) -> Self {
        let mut segments: Vec<Segment> = Vec::new();
        for (span, holders) in pieces {
            match segments.last_mut() {
                Some(last) if last.span.end + 1 == span.start && last.holders == holders => {
                    last.span.end = span.end;
                }
                _ => segments.push(Segment { span, holders }),
            }
        }
        Self { segments }
    }
}

fn shared(names: &mut HashSet<Name>, name: &str) -> Name {
    names.get(name).cloned().unwrap_or_else(|| {
        let name = Name::from(name);
        names.insert(name.clone());
        name
    })
}

/// The spans between consecutive bounds of `spans`, in order. None straddles a bound.
fn pieces(spans: impl Iterator<Item = Span>) -> impl Iterator<Item = Span> {
    let mut cuts: Vec<i128> = spans
        .filter(|span| span.size() > 0)
        .flat_map(|span| [i128::from(span.start), i128::from(span.end) + 1])
        .collect();
    cuts.sort_unstable();
    cuts.dedup();
    // Only the last cut can lie past i64, and it is used less one.
    (1..cuts.len()).map(move |index| Span::new(cuts[index - 1] as i64, (cuts[index] - 1) as i64))
}
