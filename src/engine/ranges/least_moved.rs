//! Rebalances so that as much data as possible stays where it is.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    convert::Infallible,
    ops::ControlFlow,
};

use super::{Error, Rebalanced, Rules, Shard, Span, cover::cover, occupancy::Occupancy, rebalance};
use crate::engine::SpanSet;

/// The outcome of [`least_moved`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeastMoved {
    /// The new shards.
    pub rebalanced: Rebalanced,
    /// The total size of the shards that lost a position.
    pub cost: u128,
    /// The same for [`rebalance`], never below `cost`.
    pub default_cost: u128,
}

/// Leaves whole the set of shards of the greatest total `size`, and trims the rest at either end.
///
/// The set is optimal for limit 1. Above that it is the best set of disjoint shards, taken `limit`
/// times, or the default's if that is better. The other shards, largest first, each keep their
/// longest run of positions with room. With `allow_split` they keep two, and the later one is
/// named `<id>-2`, or the next number that is free. Holes are then closed as in [`rebalance`].
pub fn least_moved(
    mut shards: Vec<Shard>,
    rules: &Rules,
    size: impl Fn(&Shard) -> u128,
    allow_split: bool,
) -> Result<LeastMoved, Error> {
    let default = rebalance(shards.clone(), rules)?;
    shards.sort_unstable_by(Shard::order);
    let sizes: Vec<u128> = shards.iter().map(size).collect();
    let cost_of = |outcome: &Rebalanced| {
        let kept: HashMap<_, _> = outcome.kept.iter().map(|kept| (&kept.id, kept.span)).collect();
        let is_whole = |shard: &Shard| {
            kept.get(&shard.id).and_then(|span| span.intersection(shard.span)) == Some(shard.span)
        };
        let cut = shards.iter().zip(&sizes).filter(|(shard, _)| !is_whole(shard));
        cut.fold(0, |sum: u128, (_, size)| sum.saturating_add(*size))
    };
    let default_cost = cost_of(&default);
    let placed = place(&shards, &claim_order(&shards, &sizes, rules), rules, allow_split);
    let rebalanced =
        placed.ok().filter(|placed| cost_of(placed) <= default_cost).unwrap_or(default);
    Ok(LeastMoved { cost: cost_of(&rebalanced), default_cost, rebalanced })
}

/// The indexes of the shards to leave whole, then of the others from largest to smallest.
fn claim_order(shards: &[Shard], sizes: &[u128], rules: &Rules) -> Vec<usize> {
    let fits_alone = |&index: &usize| rules.load_limit.is_none_or(|cap| shards[index].load <= cap);
    let (mut rest, too_heavy): (Vec<_>, Vec<_>) = (0..shards.len()).partition(fits_alone);
    rest.sort_by_key(|&index| shards[index].span.end);
    let mut order = Vec::with_capacity(shards.len());
    for _ in 0..rules.limit {
        if rest.is_empty() {
            break;
        }
        let mut chosen = largest_disjoint_set(&rest, shards, sizes).into_iter();
        order.extend(rest.extract_if(.., |_| chosen.next() == Some(true)));
    }
    rest.sort_by_key(|&index| (Reverse(sizes[index]), index));
    [order, rest, too_heavy].concat()
}

/// Weighted interval scheduling: says for each of `by_end` whether it is in the set.
fn largest_disjoint_set(by_end: &[usize], shards: &[Shard], sizes: &[u128]) -> Vec<bool> {
    let ends: Vec<i64> = by_end.iter().map(|&index| shards[index].span.end).collect();
    let ended_before = |index: usize| ends.partition_point(|&end| end < shards[index].span.start);
    // The best total size among the first n, then the most shards, so that a size of 0 counts too.
    let mut best = vec![(0_u128, 0_usize)];
    for (n, &index) in by_end.iter().enumerate() {
        let (size, count) = best[ended_before(index)];
        best.push(best[n].max((size.saturating_add(sizes[index]), count + 1)));
    }
    let mut chosen = vec![false; by_end.len()];
    let mut n = by_end.len();
    while n > 0 {
        chosen[n - 1] = best[n] > best[n - 1];
        n = if chosen[n - 1] { ended_before(by_end[n - 1]) } else { n - 1 };
    }
    chosen
}

fn place(
    shards: &[Shard],
    order: &[usize],
    rules: &Rules,
    allow_split: bool,
) -> Result<Rebalanced, Error> {
    let mut occupancy = Occupancy::new(shards.iter().map(|shard| shard.span), rules);
    let mut ids: HashSet<String> = shards.iter().map(|shard| shard.id.clone()).collect();
    let (mut kept, mut dropped) = (Vec::new(), Vec::new());
    for shard in order.iter().map(|&index| &shards[index]) {
        let mut runs = free_runs(&occupancy, shard);
        runs.sort_by_key(|run| Reverse(run.size()));
        runs.truncate(if allow_split { 2 } else { 1 });
        runs.sort_unstable();
        if runs.is_empty() {
            dropped.push(shard.clone());
        }
        let spare_ids = (2_u64..).map(|number| format!("{}-{number}", shard.id));
        let names =
            [shard.id.clone()].into_iter().chain(spare_ids.filter(|id| ids.insert(id.clone())));
        for (span, id) in runs.into_iter().zip(names) {
            occupancy.claim(span, shard.load);
            kept.push(Shard { id, span, load: shard.load });
        }
    }
    kept.sort_unstable_by(Shard::order);
    dropped.sort_unstable_by(Shard::order);
    cover(&mut kept, rules)?;
    Ok(Rebalanced { kept, dropped, load_limit: rules.load_limit })
}

fn free_runs(occupancy: &Occupancy, shard: &Shard) -> Vec<Span> {
    let mut full = Vec::new();
    let ControlFlow::Continue(()) = occupancy.each_full(shard.span, shard.load, |cell| {
        full.push(cell);
        ControlFlow::<Infallible>::Continue(())
    });
    SpanSet::from(shard.span).difference(&full.into_iter().collect()).spans().to_vec()
}
