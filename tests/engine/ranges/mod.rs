mod collections;
mod least_moved;
mod model;
mod text;

use itertools::Itertools;
use proptest::{prelude::*, sample::select};
use serde_json::Value;
use shardmap::engine::{
    Span,
    ranges::{Error, GapPolicy, Rules, Shard, parse_shards, rebalance},
};

use crate::seeded;

fn shards(text: &str) -> Vec<Shard> {
    parse_shards(text).unwrap()
}

fn kept(shards: Vec<Shard>, rules: &Rules) -> String {
    rebalance(shards, rules).unwrap().kept.iter().join(" ")
}

fn reasons(shards: Vec<Shard>, rules: &Rules) -> Vec<String> {
    let dropped = rebalance(shards, rules).unwrap().dropped();
    dropped.iter().map(|dropped| format!("{}: {dropped}", dropped.id)).collect()
}

fn limit(limit: u32) -> Rules {
    Rules::new(limit, GapPolicy::ExtendPrevious)
}

#[test]
fn every_reference_case_holds_under_every_gap_policy() {
    let cases: Vec<Value> =
        serde_json::from_str(include_str!("../../fixtures/cases/ranges.json")).unwrap();
    assert!(!cases.is_empty());
    let text = |list: &Value| list.as_array().unwrap().iter().filter_map(Value::as_str).join(" ");
    for (case, policy) in cases.iter().cartesian_product(model::POLICIES) {
        // A load limit that never binds takes the other algorithm to the same answer.
        for load_limit in [None, Some(1)] {
            let mut rules = Rules::new(case["limit"].as_u64().unwrap() as u32, policy);
            rules.load_limit = load_limit;
            let found = kept(shards(&text(&case["shards"])), &rules);
            assert_eq!(found, text(&case[format!("{policy:?}")]), "{} {rules:?}", case["name"]);
        }
    }
}

#[test]
fn a_dropped_shard_names_the_shards_that_cover_it() {
    assert_eq!(
        reasons(shards("a:0:10 b:1:30 c:2:20 d:40:50 e:40:50 f:45:46"), &limit(1)),
        [
            "c: 2..20 is already covered by a, b",
            "e: 40..50 is already covered by d",
            "f: 45..46 is already covered by d"
        ]
    );
    assert_eq!(
        reasons(shards("a:0:9 b:0:9 c:0:9 d:0:9 e:0:9 f:0:9"), &limit(5)),
        ["f: 0..9 is already covered by a, b, c and 2 more"]
    );
}

#[test]
fn a_light_shard_fits_where_a_heavy_one_yields() {
    let mut rules = limit(3);
    rules.load_limit = Some(10);
    let loads = shards("a:0:10 b:2:20 c:4:30 d:5:6").into_iter().zip([6, 6, 4, 11]);
    let loaded = loads.map(|(shard, load)| shard.with_load(load)).collect_vec();
    assert_eq!(kept(loaded.clone(), &rules), "a:0:10 c:4:30 b:11:20");
    assert_eq!(reasons(loaded, &rules), ["d: its load of 11 is above the load limit of 10"]);
}

#[test]
fn the_largest_loads_do_not_overflow() {
    let mut rules = limit(3);
    rules.load_limit = Some(u64::MAX);
    let loaded = shards("a:0:10 b:5:20").into_iter().map(|shard| shard.with_load(u64::MAX));
    assert_eq!(kept(loaded.collect(), &rules), "a:0:10 b:11:20");
}

#[test]
fn a_minimum_depth_grows_the_nearest_neighbours() {
    let tiles = shards("a:0:9 b:10:19 c:20:29 d:30:39");
    let mut rules = limit(2);
    rules.min_depth = 2;
    assert_eq!(kept(tiles.clone(), &rules), "a:0:19 b:0:29 c:20:39 d:30:39");
    rules.gap_policy = GapPolicy::ExtendNext;
    assert_eq!(kept(tiles, &rules), "a:0:9 b:0:19 c:10:39 d:20:39");
    let alone = rebalance(shards("a:0:9"), &rules);
    assert_eq!(alone, Err(Error::TooShallow { span: Span::new(0, 9), depth: 2 }));
}

#[test]
fn impossible_input_is_refused_with_its_cause() {
    let refusal = |shard, rules| rebalance(vec![shard], &rules).unwrap_err().to_string();
    let shard = |start, end| Shard::new("a", Span::new(start, end));
    assert_eq!(refusal(shard(0, 9), limit(0)), "limit must be at least 1");
    assert_eq!(refusal(shard(9, 0), limit(1)), r#"shard "a" (9..0) starts above its end"#);
    let mut rules = limit(1);
    rules.domain = Some(Span::new(0, 5));
    assert_eq!(refusal(shard(0, 9), rules), r#"shard "a" (0..9) reaches outside the domain 0..5"#);
    rules.domain = Some(Span::new(5, 0));
    assert_eq!(refusal(shard(0, 9), rules), "domain 5..0 starts above its end");
    rules.min_depth = 2;
    assert_eq!(refusal(shard(0, 9), rules), "minDepth 2 is above limit 1");
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn rebalancing_matches_the_model(shards in model::shards(12), rules in model::rules(1)) {
        let outcome = rebalance(shards.clone(), &rules).ok();
        prop_assert_eq!(outcome.map(|outcome| outcome.kept), model::rebalance(&shards, &rules));
    }

    #[test]
    fn every_shard_is_kept_or_explained(shards in model::shards(12), rules in model::rules(4)) {
        let Ok(outcome) = rebalance(shards.clone(), &rules) else { return Ok(()) };
        let dropped = outcome.dropped();
        let ids = outcome.kept.iter().map(|kept| &kept.id).chain(dropped.iter().map(|d| &d.id));
        prop_assert!(ids.sorted().eq(shards.iter().map(|shard| &shard.id).sorted()));
        for dropped in dropped.iter().filter(|dropped| !dropped.to_string().contains("load")) {
            let over = outcome.kept.iter().filter(|k| k.span.intersection(dropped.span).is_some());
            let names = over.map(|kept| &kept.id).take(3).join(", ");
            let names_them = dropped.to_string().contains(&format!("covered by {names}"));
            prop_assert!(!names.is_empty() && names_them, "{dropped}");
        }
    }

    #[test]
    fn a_minimum_depth_is_met_by_growing_alone(
        shards in model::shards(12),
        rules in model::rules(4),
    ) {
        let trimmed = model::trim(&shards, &rules);
        let (positions, depth) = model::demand(&trimmed, &rules);
        match rebalance(shards, &rules) {
            Ok(outcome) => {
                prop_assert!(model::within_limits(&outcome.kept, &rules));
                prop_assert_eq!(&model::demand(&outcome.kept, &rules).0, &positions);
                for position in positions {
                    let needed = model::usage(&trimmed, position).0.max(depth);
                    prop_assert_eq!(model::usage(&outcome.kept, position).0, needed);
                }
                for before in trimmed {
                    let after = outcome.kept.iter().find(|kept| kept.id == before.id).unwrap();
                    prop_assert_eq!(after.span.intersection(before.span), Some(before.span));
                }
            }
            Err(Error::TooShallow { span, .. }) => {
                prop_assert!(trimmed.len() < depth as usize || rules.load_limit.is_some());
                prop_assert!((span.start..=span.end).all(|at| model::usage(&trimmed, at).0 < depth));
            }
            Err(other) => prop_assert!(false, "{other}"),
        }
    }

    #[test]
    fn rebalancing_twice_changes_nothing(shards in model::shards(12), rules in model::rules(4)) {
        let Ok(once) = rebalance(shards, &rules) else { return Ok(()) };
        prop_assert_eq!(rebalance(once.kept.clone(), &rules).unwrap().kept, once.kept);
    }

    #[test]
    fn the_edges_of_i64_behave_like_its_middle(
        shards in model::shards(12),
        rules in model::rules(4),
        offset in select(&[i64::MIN, i64::MAX - model::WINDOW.end]),
    ) {
        let slide = |span: Span| Span::new(span.start + offset, span.end + offset);
        let slide_all = |mut shards: Vec<Shard>| {
            shards.iter_mut().for_each(|shard| shard.span = slide(shard.span));
            shards
        };
        let mut slid_rules = rules;
        slid_rules.domain = rules.domain.map(slide);
        prop_assert_eq!(
            rebalance(slide_all(shards.clone()), &slid_rules).ok().map(|outcome| outcome.kept),
            rebalance(shards, &rules).ok().map(|outcome| slide_all(outcome.kept))
        );
    }
}
