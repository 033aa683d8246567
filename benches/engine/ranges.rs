//! Rebalancing against its floor: sorting the same shards.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use shardmap::engine::{
    Span,
    ranges::{GapPolicy, Rules, Shard, least_moved, rebalance},
};

use crate::measure::{self, best_of, seconds};

const RULES: Rules = Rules::new(3, GapPolicy::ExtendPrevious);

/// Random ranges whose mean depth is 1.5 times the limit, so that many are trimmed or dropped.
fn shards(count: usize, rng: &mut StdRng) -> Vec<Shard> {
    let shard = |number| {
        let start = rng.random_range(0..1000 * count as i64);
        let span = Span::new(start, start + rng.random_range(0..9000));
        Shard::new(format!("shard-{number}"), span).with_load(rng.random_range(1..10))
    };
    (0..count).map(shard).collect()
}

pub fn against_sorting() {
    let mut rng = StdRng::seed_from_u64(1);
    println!("| Shards | Sort, ns a shard | Rebalance, ns a shard | Ratio |\n|---|---|---|---|");
    for (count, rounds) in [(5000, 300), (1_000_000, 15)] {
        let [sort, ours] = best_of(rounds, || {
            let input = shards(count, &mut rng);
            let mut copy = input.clone();
            let by_start_and_id = |a: &Shard, b: &Shard| {
                a.span.start.cmp(&b.span.start).then_with(|| a.id.cmp(&b.id))
            };
            let sort = seconds(|| copy.sort_unstable_by(by_start_and_id));
            let copy = input.clone();
            [sort, seconds(|| rebalance(copy, &RULES).unwrap())].map(|s| s * 1e9 / count as f64)
        });
        println!("| {count} | {sort:.1} | {ours:.1} | {:.2} |", ours / sort);
    }
}

pub fn growth() {
    let (mut deep, mut loaded) = (RULES, RULES);
    deep.min_depth = 2;
    loaded.load_limit = Some(15);
    let input = |count| shards(count, &mut StdRng::seed_from_u64(1));
    for (work, rules) in [("Rebalance", RULES), ("with minDepth", deep), ("with loadLimit", loaded)]
    {
        measure::growth(&format!("{work}, shards"), 10_000, |count| {
            let shards = input(count);
            seconds(|| rebalance(shards, &rules).unwrap())
        });
    }
    measure::growth("Least moved, shards", 10_000, |count| {
        let shards = input(count);
        seconds(|| least_moved(shards, &RULES, |shard| shard.span.size(), true).unwrap())
    });
}
