//! Where a position lives under a status.

use itertools::Itertools;
use serde::Serialize;

use super::{
    SpanSet,
    layout::Layout,
    status::{Side, Status},
};

/// The shards over a position, and the nodes that requests for it go to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Location {
    /// The position.
    pub position: i64,
    /// The shards that cover it for reads. A Ring map has none.
    pub shards: Vec<String>,
    /// The nodes that a read tries, in order.
    pub reads: Vec<String>,
    /// The nodes that must all take a write. During a migration they may be more.
    pub writes: Vec<String>,
}

/// Why a position lives nowhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Nowhere {
    /// It lies in a hole, or outside every shard.
    #[error("nothing covers position {0}")]
    Uncovered(i64),
    /// Its last holder was struck.
    #[error("the last copy of position {0} was on a lost store")]
    Lost(i64),
}

impl Status {
    /// Where `position` lives in the step under way.
    pub fn locate(&self, position: i64) -> Result<Location, Nowhere> {
        if self.arrangement().lost().contains(position) {
            return Err(Nowhere::Lost(position));
        }
        let (old, new) = self.arrangements();
        let [old, new] = [old, new].map(|arrangement| Layout::of(&arrangement));
        let holders = |side| {
            let layouts = [(&old, side != Side::New), (&new, side != Side::Old)];
            let used = layouts.into_iter().filter(|&(_, is_used)| is_used);
            let segments = used.filter_map(|(layout, _)| layout.at(position));
            segments.flat_map(|segment| &segment.holders).unique().map(|n| n.to_string()).collect()
        };
        let (reads, writes) =
            self.step().map(|step| (step.reads(), step.writes())).unwrap_or_default();
        let covering = self.shards.iter().filter(|shard| shard.span().contains(position));
        let location = Location {
            position,
            shards: covering.map(|shard| shard.id.clone()).collect(),
            reads: holders(reads),
            writes: holders(writes),
        };
        if location.shards.is_empty() && location.reads.is_empty() {
            return Err(Nowhere::Uncovered(position));
        }
        Ok(location)
    }

    /// The positions of `node` that no other is sure to hold whole, but for those that are `gone`.
    pub fn last_copies_on(&self, node: &str, gone: &[&str]) -> SpanSet {
        let (old, new) = self.arrangements();
        let whole = match self.step() {
            Some(step) if step.both_sides_are_whole() => vec![old, new],
            _ => vec![self.arrangement()],
        };
        let layouts = whole.iter().map(Layout::of).collect_vec();
        let segments = || layouts.iter().flat_map(Layout::segments);
        let here = segments().filter(|segment| segment.is_held_by(node));
        let is_other = |holder: &str| holder != node && !gone.contains(&holder);
        let elsewhere = segments().filter(|segment| segment.holders.iter().any(|h| is_other(h)));
        let here: SpanSet = here.map(|segment| segment.span).collect();
        here.difference(&elsewhere.map(|segment| segment.span).collect())
    }
}
