//! Grows trimmed shards until enough of them cover every position.

use std::{cmp::Reverse, collections::BinaryHeap};

use itertools::Itertools;

use super::{Error, GapPolicy, Rules, Shard, Span};

/// Grows `shards`, which are sorted and stay so.
pub(super) fn cover(shards: &mut [Shard], rules: &Rules) -> Result<(), Error> {
    let depth = rules.min_depth.max(u32::from(rules.gap_policy != GapPolicy::Allow));
    match (depth, rules.domain) {
        (0, _) => Ok(()),
        (_, Some(span)) if shards.is_empty() => Err(Error::TooShallow { span, depth }),
        (_, None) if shards.is_empty() => Ok(()),
        (1, _) => {
            close_holes(shards, rules);
            Ok(())
        }
        _ => deepen(shards, rules),
    }
}

/// The usual case, in one scan. A hole holds no load, so any shard fits there.
fn close_holes(shards: &mut [Shard], rules: &Rules) {
    // The first of the shards so far that reach furthest.
    let (mut furthest, mut reach) = (0, shards[0].span.end);
    for next in 1..shards.len() {
        let Span { start, end } = shards[next].span;
        if start > reach.saturating_add(1) {
            match rules.gap_policy {
                GapPolicy::ExtendNext => shards[next].span.start = reach + 1,
                _ => shards[furthest].span.end = start - 1,
            }
        }
        furthest = if end > reach { next } else { furthest };
        reach = reach.max(end);
    }
    if let Some(domain) = rules.domain {
        shards[0].span.start = domain.start;
        shards[furthest].span.end = domain.end;
    }
}

/// Grows shards in the gap policy's direction, then in the other for the edge that is left.
fn deepen(shards: &mut [Shard], rules: &Rules) -> Result<(), Error> {
    let last = shards.iter().map(|shard| shard.span.end).fold(i64::MIN, i64::max);
    let domain = rules.domain.unwrap_or(Span::new(shards[0].span.start, last));
    let shallow = if rules.gap_policy == GapPolicy::ExtendNext {
        grow_starts(shards, domain, rules);
        grow_ends(shards, domain, rules)
    } else {
        grow_ends(shards, domain, rules);
        grow_starts(shards, domain, rules)
    };
    shards.sort_unstable_by(Shard::order);
    shallow.map_or(Ok(()), |span| Err(Error::TooShallow { span, depth: rules.min_depth }))
}

/// [`grow_ends`] on the reversed axis. `!x` reverses all of `i64`, where `-x` would overflow.
fn grow_starts(shards: &mut [Shard], domain: Span, rules: &Rules) -> Option<Span> {
    let mirrored = |span: Span| Span::new(!span.end, !span.start);
    shards.iter_mut().for_each(|shard| shard.span = mirrored(shard.span));
    let shallow = grow_ends(shards, mirrored(domain), rules);
    shards.iter_mut().for_each(|shard| shard.span = mirrored(shard.span));
    shallow.map(mirrored)
}

/// Sweeps the domain, and carries each shard on past its end for as long as it is needed and fits.
/// Returns the first run of positions that is still too shallow.
fn grow_ends(shards: &mut [Shard], domain: Span, rules: &Rules) -> Option<Span> {
    let load_cap = rules.load_limit.map_or(u128::MAX, u128::from);
    let load_of = |shard: &Shard| rules.load_limit.map_or(0, |_| u128::from(shard.load));
    let mut starts =
        shards.iter().map(|shard| (shard.span.start, load_of(shard))).sorted_unstable().peekable();
    let mut ends = shards.iter().map(|shard| shard.span.end).zip(0..).sorted_unstable().peekable();
    // The first to stop is on top: the heaviest, then the furthest from its own end, then the last.
    let mut carried = BinaryHeap::<(u128, Reverse<i64>, usize)>::new();
    let (mut depth, mut load) = (0, 0);
    let mut shallow: Option<Span> = None;
    let mut position = domain.start;
    loop {
        while let Some((_, more)) = starts.next_if(|&(start, _)| start <= position) {
            (depth, load) = (depth + 1, load + more);
        }
        while let Some((end, index)) = ends.next_if(|&(end, _)| end < position) {
            carried.push((load_of(&shards[index]), Reverse(end), index));
        }
        while (depth > rules.min_depth || load > load_cap)
            && let Some((less, _, index)) = carried.pop()
        {
            shards[index].span.end = position - 1;
            (depth, load) = (depth - 1, load - less);
        }
        let before_start = starts.peek().map_or(domain.end, |&(start, _)| start - 1);
        let until = ends.peek().map_or(domain.end, |&(end, _)| end).min(before_start);
        if depth < rules.min_depth {
            let run = shallow.get_or_insert(Span::new(position, until));
            if run.end.checked_add(1) == Some(position) {
                run.end = until;
            }
        }
        if until == domain.end {
            carried.into_iter().for_each(|(.., index)| shards[index].span.end = until);
            return shallow;
        }
        position = until + 1;
    }
}
