//! Moves each shard's start past the positions that earlier shards have filled.

use std::{cmp::Reverse, collections::BinaryHeap, mem};

use super::{Error, Rules, Shard, occupancy::Occupancy};

/// Checks and trims `shards`, which are sorted and stay so, and takes out those with nothing left.
///
/// It is all one pass, as a pass over a large map costs more than the work done in it.
pub(super) fn trim(shards: &mut Vec<Shard>, rules: &Rules) -> Result<Vec<Shard>, Error> {
    let mut claims = Claims::new(shards.iter(), rules);
    let (mut kept, mut ties) = (0, Vec::new());
    let mut dropped = Vec::with_capacity(shards.len() / 4);
    for index in 0..shards.len() {
        let shard = &mut shards[index];
        rules.check_shard(shard)?;
        let Some(start) = claims.admit(shard) else {
            dropped.push(Shard { id: mem::take(&mut shard.id), ..*shard });
            continue;
        };
        shard.span.start = start;
        shards.swap(kept, index);
        if kept > 0 && shards[kept - 1].span.start == start {
            ties.push(kept - 1);
        }
        kept += 1;
    }
    shards.truncate(kept);
    match claims {
        // Trimmed starts never fall here, so only ties can be out of order.
        Claims::ByCount { .. } => {
            for run in ties.chunk_by(|a, b| a + 1 == *b) {
                shards[run[0]..=run[0] + run.len()].sort_unstable_by(Shard::order);
            }
        }
        Claims::ByLoad(_) => shards.sort_unstable_by(Shard::order),
    }
    Ok(dropped)
}

/// What the shards so far have claimed. They must come in order.
pub(super) enum Claims {
    /// The `limit` largest ends. Every position from the next shard's start up to the smallest of
    /// them already has `limit` shards, and every later position has room.
    ByCount { ends: BinaryHeap<Reverse<i64>>, limit: usize },
    /// A light shard may fit where a heavy one did not, so each position's load is tracked.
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
