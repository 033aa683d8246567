use itertools::Itertools;
use proptest::prelude::*;
use shardmap::engine::ranges::{GapPolicy, Rules, Shard, least_moved, rebalance};

use super::{limit, model, shards};
use crate::seeded;

/// Sizes that have little to do with length, and may be 0.
fn size(shard: &Shard) -> u128 {
    shard.load.into()
}

#[test]
fn the_largest_shard_stays_and_its_neighbours_yield_at_either_end() {
    let length = |shard: &Shard| shard.span.size();
    let outcome = least_moved(shards("a:0:9 b:5:104 c:100:119"), &limit(1), length, false).unwrap();
    assert_eq!(outcome.rebalanced.kept, shards("a:0:4 b:5:104 c:105:119"));
    assert_eq!((outcome.cost, outcome.default_cost), (30, 120));
}

#[test]
fn a_split_keeps_both_sides_under_an_unused_id() {
    let nested = shards("a:0:99 hot:40:49 a-2:100:109");
    let size = |shard: &Shard| if shard.id == "hot" { 1000 } else { 1 };
    let rules = Rules::new(1, GapPolicy::Allow);
    let kept = |split| least_moved(nested.clone(), &rules, size, split).unwrap().rebalanced.kept;
    assert_eq!(kept(false), shards("hot:40:49 a:50:99 a-2:100:109"));
    assert_eq!(kept(true), shards("a:0:39 hot:40:49 a-3:50:99 a-2:100:109"));
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn no_subset_moves_less_at_limit_one(shards in model::shards(8), split: bool) {
        let legal = shards.iter().powerset().filter(|set| {
            let mut pairs = set.iter().array_combinations();
            pairs.all(|[a, b]| a.span.intersection(b.span).is_none())
        });
        let best: u128 = legal.map(|set| set.into_iter().map(size).sum()).max().unwrap();
        let total: u128 = shards.iter().map(size).sum();
        prop_assert_eq!(least_moved(shards, &limit(1), size, split).unwrap().cost, total - best);
    }

    #[test]
    fn the_result_obeys_the_rules_and_never_costs_more_than_the_default(
        shards in model::shards(10),
        rules in model::rules(3),
        split: bool,
    ) {
        let Ok(outcome) = least_moved(shards.clone(), &rules, size, split) else {
            prop_assert!(rebalance(shards, &rules).is_err());
            return Ok(());
        };
        let kept = outcome.rebalanced.kept;
        prop_assert!(outcome.cost <= outcome.default_cost);
        prop_assert!(model::within_limits(&kept, &rules));
        prop_assert!(kept.iter().map(|shard| &shard.id).all_unique());
        prop_assert!(split || kept.iter().all(|kept| shards.iter().any(|s| s.id == kept.id)));
        prop_assert_eq!(rebalance(kept.clone(), &rules).unwrap().kept, kept);
    }
}
