//! Says why a shard was dropped. It is worked out on demand, so a rebalance does not pay for it.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
    fmt,
};

use super::{Rebalanced, Span};

/// How many covering shards a reason names. The rest are counted.
const NAMED: usize = 3;

/// A shard that was trimmed to nothing. It displays as the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dropped {
    /// The shard's id.
    pub id: String,
    /// The range that it asked for.
    pub span: Span,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Cause {
    Covered { by: Vec<String>, more: usize },
    TooHeavy { load: u64, limit: u64 },
}

impl fmt::Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = self.span;
        match &self.cause {
            Cause::Covered { by, more: 0 } => {
                write!(f, "{span} is already covered by {}", by.join(", "))
            }
            Cause::Covered { by, more } => {
                write!(f, "{span} is already covered by {} and {more} more", by.join(", "))
            }
            Cause::TooHeavy { load, limit } => {
                write!(f, "its load of {load} is above the load limit of {limit}")
            }
        }
    }
}

/// Sweeps the kept and the dropped shards together.
pub(super) fn explain(Rebalanced { kept, dropped, load_limit }: &Rebalanced) -> Vec<Dropped> {
    // The kept shards on the current dropped shard's start, and when each of them ends.
    let (mut open, mut closing) = (BTreeSet::new(), BinaryHeap::new());
    let mut next = 0;
    let explained = dropped.iter().map(|shard| {
        while let Some(opened) = kept.get(next).filter(|kept| kept.span.start <= shard.span.start) {
            open.insert(next);
            closing.push(Reverse((opened.span.end, next)));
            next += 1;
        }
        while let Some(&Reverse((end, closed))) = closing.peek()
            && end < shard.span.start
        {
            open.remove(&closed);
            closing.pop();
        }
        let inside = next..kept.partition_point(|kept| kept.span.start <= shard.span.end);
        let cause = match *load_limit {
            Some(limit) if shard.load > limit => Cause::TooHeavy { load: shard.load, limit },
            _ => {
                let more = (open.len() + inside.len()).saturating_sub(NAMED);
                let named = open.iter().copied().chain(inside).take(NAMED);
                Cause::Covered { by: named.map(|index| kept[index].id.clone()).collect(), more }
            }
        };
        Dropped { id: shard.id.clone(), span: shard.span, cause }
    });
    explained.collect()
}
