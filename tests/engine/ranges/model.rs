//! The rules for ranges, applied position by position, and inputs small enough for that.

use proptest::{collection::vec, option, prelude::*, sample::select};
use shardmap::engine::{
    Span,
    ranges::{GapPolicy, Rules, Shard},
};

pub const POLICIES: [GapPolicy; 3] =
    [GapPolicy::ExtendPrevious, GapPolicy::ExtendNext, GapPolicy::Allow];

/// Every generated shard lies in this window.
pub const WINDOW: Span = Span::new(0, 39);

pub fn shard() -> impl Strategy<Value = Shard> {
    (0..=WINDOW.end, prop_oneof![0..5_i64, 0..30_i64], 0..7_u64, "[a-cA]").prop_map(
        |(start, extra, load, id)| {
            Shard::new(id, Span::new(start, WINDOW.end.min(start + extra))).with_load(load)
        },
    )
}

/// Up to `most` shards with distinct ids, whose byte order is not their order in the list.
pub fn shards(most: usize) -> impl Strategy<Value = Vec<Shard>> {
    vec(shard(), 0..=most).prop_map(|mut shards| {
        shards.iter_mut().zip(0..).for_each(|(shard, n)| shard.id += &n.to_string());
        shards
    })
}

/// Any rules with a minimum depth of at most `deepest`.
pub fn rules(deepest: u32) -> impl Strategy<Value = Rules> {
    (1..=4_u32, select(&POLICIES), 0..=deepest, any::<bool>(), option::of(4..12_u64)).prop_map(
        |(limit, policy, min_depth, has_domain, load_limit)| {
            let mut rules = Rules::new(limit, policy);
            rules.min_depth = min_depth.min(limit);
            rules.domain = has_domain.then_some(WINDOW);
            rules.load_limit = load_limit;
            rules
        },
    )
}

pub fn sorted(mut shards: Vec<Shard>) -> Vec<Shard> {
    shards.sort_by_key(|shard| (shard.span.start, shard.id.clone()));
    shards
}

/// How many shards cover `position`, and their load.
pub fn usage(shards: &[Shard], position: i64) -> (u32, u64) {
    let covering = shards.iter().filter(|shard| shard.span.contains(position));
    covering.fold((0, 0), |(depth, load), shard| (depth + 1, load + shard.load))
}

pub fn within_limits(shards: &[Shard], rules: &Rules) -> bool {
    (WINDOW.start..=WINDOW.end).map(|position| usage(shards, position)).all(|(depth, load)| {
        depth <= rules.limit && rules.load_limit.is_none_or(|limit| load <= limit)
    })
}

/// The positions that the rules want covered, and how deeply.
pub fn demand(shards: &[Shard], rules: &Rules) -> (Vec<i64>, u32) {
    let start = shards.iter().map(|shard| shard.span.start).min().unwrap_or(0);
    let end = shards.iter().map(|shard| shard.span.end).max().unwrap_or(-1);
    let span = rules.domain.unwrap_or(Span::new(start, end));
    let depth = rules.min_depth.max(u32::from(rules.gap_policy != GapPolicy::Allow));
    ((span.start..=span.end).collect(), depth)
}

pub fn trim(shards: &[Shard], rules: &Rules) -> Vec<Shard> {
    let mut kept: Vec<Shard> = Vec::new();
    for mut shard in sorted(shards.to_vec()) {
        let last_full = (shard.span.start..=shard.span.end).rfind(|&position| {
            let (depth, load) = usage(&kept, position);
            depth >= rules.limit || rules.load_limit.is_some_and(|cap| load + shard.load > cap)
        });
        shard.span.start = last_full.map_or(shard.span.start, |full| full + 1);
        if shard.span.start <= shard.span.end {
            kept.push(shard);
        }
    }
    sorted(kept)
}

/// For a minimum depth of at most 1. `None` if there is a domain to cover and no shard.
pub fn rebalance(shards: &[Shard], rules: &Rules) -> Option<Vec<Shard>> {
    let trimmed = trim(shards, rules);
    let mut grown = trimmed.clone();
    let (positions, depth) = demand(&trimmed, rules);
    for position in positions.into_iter().filter(|&at| usage(&trimmed, at).0 < depth) {
        let span = |index: &usize| trimmed[*index].span;
        let before = (0..trimmed.len()).filter(|index| span(index).end < position);
        let previous = before.min_by_key(|index| -span(index).end);
        let next = (0..trimmed.len()).find(|index| span(index).start > position);
        let grows = match rules.gap_policy {
            GapPolicy::ExtendNext => next.or(previous)?,
            _ => previous.or(next)?,
        };
        let span = &mut grown[grows].span;
        *span = Span::new(span.start.min(position), span.end.max(position));
    }
    Some(sorted(grown))
}
