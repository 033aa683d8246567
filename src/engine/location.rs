//! Where a position lives under a status.

use itertools::Itertools;
use serde::Serialize;

use super::{
    SpanSet,
    layout::{Layout, Segment, Segments},
    status::{Side, Status, Step},
};

/// The shards over a position, and the nodes that requests for it go to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Location {
    /// The position.
    pub position: i64,
    /// The shards that cover it for reads. A Ring map has none.
    pub shards: Vec<String>,
    /// The nodes that a read tries, in order. With replication, the first is the primary.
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
    /// The last node that held it lost its store.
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
        let (reads, writes) = (self.step().map_or(Side::Old, Step::reads), self.writes());
        let covering = self.shards.iter().filter(|shard| shard.span().contains(position));
        let mut location = Location {
            position,
            shards: covering.map(|shard| shard.id.clone()).collect(),
            reads: holders(reads),
            writes: holders(writes),
        };
        if location.shards.is_empty() && location.reads.is_empty() {
            return Err(Nowhere::Uncovered(position));
        }
        location.reads.retain(|node| !self.is_out_of_sync(node));
        location.writes.retain(|node| !self.is_left_out(node));
        Ok(location)
    }

    /// The positions of `node` that no other is sure to hold whole, but for those that are `gone`.
    #[doc(hidden)]
    pub fn last_copies_on(&self, node: &str, gone: &[&str]) -> SpanSet {
        self.last_copies(|holder| holder == node, |holder| gone.contains(&holder))
    }

    /// The positions that `these` nodes hold, and no other that is whole and not `gone`.
    pub(crate) fn last_copies(
        &self,
        these: impl Fn(&str) -> bool,
        gone: impl Fn(&str) -> bool,
    ) -> SpanSet {
        let is_whole = |holder: &str| {
            !self.is_activating() && !self.is_merging(holder) && !self.is_out_of_sync(holder)
        };
        let is_other = |holder: &str| !these(holder) && !gone(holder) && is_whole(holder);
        let (mut here, mut elsewhere) = (Vec::new(), Vec::new());
        for Segment { span, holders } in self.whole().iter().flat_map(Segments::of) {
            here.extend(holders.iter().any(|holder| these(holder)).then_some(span));
            elsewhere.extend(holders.iter().any(|holder| is_other(holder)).then_some(span));
        }
        SpanSet::from_iter(here).difference(&SpanSet::from_iter(elsewhere))
    }
}
