//! Inclusive ranges of positions, and sets of them. Exact over all of `i64`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The positions from `start` to `end`, both included.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Span {
    /// First position.
    pub start: i64,
    /// Last position, included.
    pub end: i64,
}

impl Span {
    /// Every position.
    pub const ALL: Self = Self::new(i64::MIN, i64::MAX);
    /// The positions that the ring hash can take.
    pub const HASHES: Self = Self::new(0, u32::MAX as i64);

    /// The span from `start` to `end`. It is empty if `start` is above `end`.
    pub const fn new(start: i64, end: i64) -> Self {
        Self { start, end }
    }

    /// How many positions it holds. [`Span::ALL`] holds more than a `u64` can count.
    pub fn size(self) -> u128 {
        u128::try_from(i128::from(self.end) - i128::from(self.start) + 1).unwrap_or(0)
    }

    /// Whether it holds `position`.
    pub fn contains(self, position: i64) -> bool {
        self.start <= position && position <= self.end
    }

    /// Itself in this many parts of about one size, or fewer if it has fewer positions.
    #[doc(hidden)]
    pub fn divide(self, parts: u128) -> impl Iterator<Item = Self> {
        let parts = parts.min(self.size()).min(u32::MAX.into());
        let bound = move |part| i128::from(self.start) + (self.size() * part / parts) as i128;
        (0..parts).map(move |part| Self::new(bound(part) as i64, (bound(part + 1) - 1) as i64))
    }

    /// The positions in both spans, if there are any.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let shared = Self::new(self.start.max(other.start), self.end.min(other.end));
        (shared.start <= shared.end).then_some(shared)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.start, self.end)
    }
}

/// A set of positions, kept as sorted spans that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpanSet(Vec<Span>);

impl SpanSet {
    /// The spans, in order.
    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    /// Whether it holds no position.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many positions it holds.
    pub fn size(&self) -> u128 {
        self.0.iter().map(|span| span.size()).sum()
    }

    /// Whether it holds `position`.
    pub fn contains(&self, position: i64) -> bool {
        self.overlaps(Span::new(position, position))
    }

    /// Whether it holds any position of `span`.
    pub fn overlaps(&self, span: Span) -> bool {
        self.within(span).next().is_some()
    }

    /// Whether it holds every position of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|&span| self.covers_span(span))
    }

    pub(crate) fn covers_span(&self, span: Span) -> bool {
        self.within(span).next() == Some(span)
    }

    /// The parts of the set that lie inside `span`.
    pub fn within(&self, span: Span) -> impl Iterator<Item = Span> + '_ {
        let first = self.0.partition_point(|held| held.end < span.start);
        self.0[first..].iter().map_while(move |held| held.intersection(span))
    }

    /// The positions in either set.
    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).copied().collect()
    }

    /// The positions in both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.iter().flat_map(|&span| other.within(span)).collect())
    }

    /// The positions in this set and not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        self.intersection(&other.complement())
    }

    /// The positions that are not in the set.
    pub fn complement(&self) -> Self {
        let mut holes = Vec::with_capacity(self.0.len() + 1);
        let mut next = Some(i64::MIN);
        for span in &self.0 {
            if let Some(start) = next.filter(|&start| start < span.start) {
                holes.push(Span::new(start, span.start - 1));
            }
            next = span.end.checked_add(1);
        }
        holes.extend(next.map(|start| Span::new(start, i64::MAX)));
        Self(holes)
    }
}

impl FromIterator<Span> for SpanSet {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<Span> = spans.into_iter().filter(|span| span.size() > 0).collect();
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end.saturating_add(1);
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(spans)
    }
}

impl From<Span> for SpanSet {
    fn from(span: Span) -> Self {
        Self::from_iter([span])
    }
}

/// The first few spans, for messages.
impl fmt::Display for SpanSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::prose::listed(&self.0).fmt(f)
    }
}
