//! Moves each shard's start past the positions that earlier shards have filled.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{Rules, Shard, occupancy::Occupancy, sort_ties};

/// Trims `shards`, which are sorted and stay so, and takes out those with nothing left.
pub(super) fn trim(shards: &mut Vec<Shard>, rules: &Rules) -> Vec<Shard> {
    let mut claims = Claims::new(shards.iter(), rules);
    let dropped = shards
        .extract_if(.., |shard| claims.admit(shard).map(|start| shard.span.start = start).is_none())
        .collect();
    match claims {
        // Trimmed starts never fall here, so only new ties can be out of order.
        Claims::ByCount { .. } => sort_ties(shards),
        Claims::ByLoad(_) => shards.sort_unstable_by(Shard::order),
    }
    dropped
}

/// What the shards so far have claimed. They must come in order.
pub(super) enum Claims {
    /// The `limit` largest ends. From the next shard's start to the smallest of them every
    /// position is full, and none is beyond it.
    ByCount { ends: BinaryHeap<Reverse<i64>>, limit: usize },
    /// A light shard may fit where a heavy one did not, so one frontier is not enough.
    ByLoad(Occupancy),
}

impl Claims {
    /// Nothing claimed yet. Only `shards` may be admitted later.
    pub(super) fn new<'a>(shards: impl Iterator<Item = &'a Shard>, rules: &Rules) -> Self {
        match rules.load_limit {
            None => Self::ByCount { ends: BinaryHeap::new(), limit: rules.limit as usize },
            Some(_) => Self::ByLoad(Occupancy::new(shards.map(|shard| shard.span), rules)),
        }
    }

    /// Claims what is left for `shard` and returns its start, if anything is.
    #[inline(always)]
    pub(super) fn admit(&mut self, shard: &Shard) -> Option<i64> {
        let span = shard.span;
        match self {
            Self::ByCount { ends, limit } if ends.len() < *limit => {
                ends.push(Reverse(span.end));
                Some(span.start)
            }
            Self::ByCount { ends, .. } => {
                let mut frontier = ends.peek_mut().filter(|frontier| frontier.0 < span.end)?;
                let start = span.start.max(frontier.0 + 1);
                frontier.0 = span.end;
                Some(start)
            }
            Self::ByLoad(occupancy) => {
                let tail = occupancy.free_tail(span, shard.load)?;
                occupancy.claim(tail, shard.load);
                Some(tail.start)
            }
        }
    }
}
