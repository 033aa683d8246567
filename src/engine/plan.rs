//! The difference of two layouts: what moves, and what would lose its last copy.

use std::fmt;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Span, SpanSet,
    arrangement::Arrangement,
    digest,
    layout::{Holders, Segments},
    prose,
};

/// The most holders that a move names on either side.
const NAMED_HOLDERS: usize = 16;

/// What it takes to get from one layout to another.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The ranges whose holders change, in order. Where neither layout has owners, shards stand in
    /// for nodes.
    pub moves: Vec<Move>,
    /// How many positions of the old layout change holders.
    pub moved: u128,
    /// How many positions the old layout covers.
    pub covered: u128,
    /// The positions that lose their last copy, or already have.
    pub discarded: SpanSet,
}

/// A range whose holders change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Move {
    /// Its first position.
    pub start: i64,
    /// Its last position, included.
    pub end: i64,
    /// Up to 16 of the nodes that held it before, or of the shards in a map without nodes. Empty if
    /// the range is new.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<String>,
    /// Up to 16 of the nodes, or shards, that hold it afterwards. Empty if the range is discarded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub to: Vec<String>,
}

impl Plan {
    /// The plan from `old` to `new`.
    pub fn between(old: &Arrangement, new: &Arrangement) -> Self {
        Self::abridged(old, new, usize::MAX).0
    }

    /// The same with no more than the first `listed` moves, and how many there are in all.
    pub(crate) fn abridged(old: &Arrangement, new: &Arrangement, listed: usize) -> (Self, usize) {
        let ownerless = old.nodes().is_empty() && new.nodes().is_empty();
        let segments = if ownerless { Segments::of_shard_ids } else { Segments::of };

        let (mut moves, mut count, mut moved, mut covered) = (Vec::<Move>::new(), 0, 0, 0);
        let mut discarded = old.lost().spans().to_vec();
        let mut last: Option<(i64, Holders, Holders)> = None;
        for (span, from, to) in segments(old).beside(segments(new)) {
            covered += if from.is_some() { span.size() } else { 0 };
            let (mut from, mut to) = (from.unwrap_or_default(), to.unwrap_or_default());
            if are_same(&from, &to) {
                continue;
            }
            moved += if from.is_empty() { 0 } else { span.size() };
            discarded.extend(to.is_empty().then_some(span));
            from.truncate(NAMED_HOLDERS);
            to.truncate(NAMED_HOLDERS);
            let goes_on = |(end, was_from, was_to): (i64, Holders, Holders)| {
                end + 1 == span.start && was_from == from && was_to == to
            };
            count += usize::from(!last.is_some_and(goes_on));
            if let Some(same) = moves.get_mut(count - 1) {
                same.end = span.end;
            } else if count <= listed {
                let (from, to) = (named(&from), named(&to));
                moves.push(Move { start: span.start, end: span.end, from, to });
            }
            last = Some((span.end, from, to));
        }
        (Self { moves, moved, covered, discarded: discarded.into_iter().collect() }, count)
    }

    /// The id that approves a change between the layouts with these digests.
    ///
    /// It starts with a letter, so that YAML never reads it as a number.
    pub fn id(old_digest: &str, new_digest: &str) -> String {
        format!("plan-{}", &digest::of(&(old_digest, new_digest))[..12])
    }

    /// The part of the old layout's positions that change holders, as a percentage for people.
    pub fn percent_moved(&self) -> String {
        prose::percent(self.moved, self.covered)
    }
}

impl Move {
    /// Its positions.
    pub fn span(&self) -> Span {
        Span::new(self.start, self.end)
    }
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (span, from, to) = (self.span(), prose::listed(&self.from), prose::listed(&self.to));
        match (self.from.is_empty(), self.to.is_empty()) {
            (true, _) => write!(f, "{span} is new on {to}"),
            (_, true) => write!(f, "{span} is discarded from {from}"),
            _ => write!(f, "{span} moves from {from} to {to}"),
        }
    }
}

/// In any order.
fn are_same(ours: &Holders, theirs: &Holders) -> bool {
    ours.len() == theirs.len()
        && (ours == theirs || ours.iter().sorted_unstable().eq(theirs.iter().sorted_unstable()))
}

fn named(holders: &Holders) -> Vec<String> {
    holders.iter().map(|holder| holder.to_string()).collect()
}
