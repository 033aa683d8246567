//! The segments of a layout, made one at a time. All of a large ring's would take hundreds of
//! megabytes, and the controller needs each only once.

use std::{borrow::Cow, collections::HashSet, iter};

use itertools::Itertools;

use super::{Holders, Name, Segment, pieces};
use crate::engine::{
    Span, SpanSet,
    arrangement::{Arrangement, PlacedRing},
    ring::Ring,
};

/// In order, and with no two neighbours that have the same holders.
pub(crate) struct Segments<'a>(Box<dyn Iterator<Item = Segment> + 'a>);

impl Iterator for Segments<'_> {
    type Item = Segment;

    fn next(&mut self) -> Option<Segment> {
        self.0.next()
    }
}

impl<'a> Segments<'a> {
    /// A shard without owners covers nothing.
    pub(crate) fn of(arrangement: &'a Arrangement) -> Self {
        Self::with_ring(arrangement, arrangement.ring.as_ref().map(|it| Cow::Owned(it.build())))
    }

    /// The same, for a caller that has built the arrangement's ring.
    pub(super) fn with_ring(arrangement: &'a Arrangement, built: Option<Cow<'a, Ring>>) -> Self {
        let placed = match arrangement.ring.as_ref().zip(built) {
            Some((placed, ring)) => Self::of_ring(placed, ring),
            None => Self::of_claims(arrangement.shards.iter().map(|s| (s.span(), &s.owners[..]))),
        };
        if arrangement.exceptions.is_empty() {
            return placed;
        }
        let exceptions = arrangement.exceptions.iter();
        let stand_ins = Self::of_claims(exceptions.map(|e| (e.span(), &e.holders[..])));
        let lost = arrangement.lost().spans().to_vec();
        let lost = Self::merged(lost.into_iter().map(|span| (span, Holders::new())));
        placed.under(stand_ins).under(lost)
    }

    /// With shards standing for nodes, for maps that have no owners.
    pub(crate) fn of_shard_ids(arrangement: &'a Arrangement) -> Self {
        Self::of_claims(arrangement.shards.iter().map(|s| (s.span(), std::slice::from_ref(&s.id))))
    }

    /// The positions that some node holds.
    pub(crate) fn held(self) -> SpanSet {
        self.filter(|segment| !segment.holders.is_empty()).map(|segment| segment.span).collect()
    }

    /// The covered parts of `positions`, each with its holders.
    pub(crate) fn within(self, positions: &'a SpanSet) -> impl Iterator<Item = (Span, Holders)> {
        let last = positions.spans().last().map(|span| span.end);
        self.take_while(move |segment| Some(segment.span.start) <= last).flat_map(|segment| {
            positions.within(segment.span).map(move |span| (span, segment.holders.clone()))
        })
    }

    /// Cuts both at every bound of either, and gives each piece's holders in each.
    pub(crate) fn beside(
        mut self,
        mut other: Self,
    ) -> impl Iterator<Item = (Span, Option<Holders>, Option<Holders>)> {
        let (mut ours, mut theirs) = (self.next(), other.next());
        iter::from_fn(move || {
            let spans = || ours.iter().chain(&theirs).map(|segment| segment.span);
            let start = spans().map(|span| span.start).min()?;
            let end =
                spans().map(|it| if it.start > start { it.start - 1 } else { it.end }).min()?;
            let piece = Span::new(start, end);
            Some((piece, self.cut(&mut ours, piece), other.cut(&mut theirs, piece)))
        })
    }

    /// Takes `piece` off the start of `first`, if it is there.
    fn cut(&mut self, first: &mut Option<Segment>, piece: Span) -> Option<Holders> {
        let segment = first.as_mut().filter(|segment| segment.span.start == piece.start)?;
        if segment.span.end == piece.end {
            return std::mem::replace(first, self.next()).map(|segment| segment.holders);
        }
        segment.span.start = piece.end + 1;
        Some(segment.holders.clone())
    }

    /// These wherever `over` covers nothing, and `over` elsewhere.
    fn under(self, over: Self) -> Self {
        Self::merged(
            self.beside(over).filter_map(|(span, under, over)| Some((span, over.or(under)?))),
        )
    }

    fn of_ring(placed: &PlacedRing, ring: Cow<'a, Ring>) -> Self {
        let sound = placed.nodes.iter().filter(|node| !node.struck);
        let sound: HashSet<&str> = sound.map(|node| &*node.name).collect();
        let name = |name: &str| sound.contains(name).then(|| Name::from(name));
        let names = ring.nodes().iter().map(|node| name(&node.name)).collect_vec();
        let arcs = Ring::lazy_arcs(ring, placed.replicas as usize).map(move |(span, owners)| {
            (span, owners.iter().filter_map(|&node| names[node as usize].clone()).collect())
        });
        Self::merged(arcs.filter(|(_, holders): &(_, Holders)| !holders.is_empty()))
    }

    /// Sweeps over claims that may overlap. A node holds what any claim of its own covers.
    fn of_claims(claims: impl Iterator<Item = (Span, &'a [String])>) -> Self {
        let claims = claims.sorted_by_key(|(span, _)| span.start).collect_vec();
        let pieces = pieces(claims.iter().map(|(span, _)| *span)).collect_vec();
        let mut waiting = claims.into_iter().peekable();
        let mut names: HashSet<Name> = HashSet::new();
        // Each present holder, with the last position of its claims so far.
        let mut active: Vec<(Name, i64)> = Vec::new();

        Self::merged(pieces.into_iter().filter_map(move |piece| {
            active.retain(|(_, end)| *end >= piece.start);
            while let Some((span, owners)) = waiting.next_if(|(span, _)| span.start <= piece.start)
            {
                for owner in owners {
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

    fn merged(pieces: impl Iterator<Item = (Span, Holders)> + 'a) -> Self {
        let mut segments = pieces.map(|(span, holders)| Segment { span, holders }).peekable();
        Self(Box::new(iter::from_fn(move || {
            let mut last = segments.next()?;
            while let Some(next) = segments.next_if(|next| {
                last.span.end + 1 == next.span.start && last.holders == next.holders
            }) {
                last.span.end = next.span.end;
            }
            Some(last)
        })))
    }
}

fn shared(names: &mut HashSet<Name>, name: &str) -> Name {
    names.get(name).cloned().unwrap_or_else(|| {
        let name = Name::from(name);
        names.insert(name.clone());
        name
    })
}
