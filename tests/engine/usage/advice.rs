//! What advice keeps to, and when there is none.

use itertools::Itertools;
use serde_json::json;
use shardmap::engine::{
    advice::{Options, Unadvisable, advise},
    spec::limits::MAX_SHARDS,
    usage::{Measure, Transfer},
};

use super::{
    Map, Node,
    balance::{by, hot_range},
    dealt, record,
};

const KEYS: i64 = 20_000;

fn hot(spec: serde_json::Value) -> Map {
    Map::new(spec).with_keys(0..KEYS, hot_range)
}

#[test]
fn one_hot_key_is_reported_and_left_alone() {
    let heat = |number| if number == 777 { 3.0 * KEYS as f64 } else { 1.0 };
    let mut map = Map::new(dealt("KeyRange", KEYS, 4, 4, 1)).with_keys(0..KEYS, heat);
    for _ in 0..2 {
        let advice = map.advise(Options::default());
        assert!(advice.reasons[1].contains("at position 777 in s0"), "{:?}", advice.reasons);
        assert_eq!(map.follow(advice), None);
    }
}

#[test]
fn two_hot_keys_on_one_node_are_parted_once() {
    let heat = |number| if [5, 777].contains(&number) { KEYS as f64 } else { 1.0 };
    let mut map = Map::new(dealt("KeyRange", KEYS, 4, 4, 1)).with_keys(0..KEYS, heat);
    let rounds = std::iter::from_fn(|| map.take_advice(Options::default()));
    assert_eq!(rounds.take(3).count(), 1);
    assert!(map.imbalance(Measure::Load) < 1.15 * 4.0 / 3.0);
}

#[test]
fn keys_that_count_up_are_not_chased() {
    let map = Map::new(dealt("KeyRange", 1 << 40, 2, 2, 1));
    let (mut busy, mut idle) = (Node::new(&map), Node::new(&map));
    for number in 0..60_000 {
        let record = [record(number, number, 100)];
        busy.meter.handle_stored(&record);
        busy.meter.handle_writes(&record);
        if number % 10_000 == 9999 {
            busy.tick();
        }
    }
    let profile = map.profile([("n0", busy.summarizer.usage()), ("n1", idle.tick())].into_iter());
    let advice = advise(&map.spec, &map.status, &profile, Options::default()).unwrap();
    assert!(advice.reasons[1].starts_with("The newest keys of s0"), "{:?}", advice.reasons);
    assert_eq!(advice.spec, map.spec);
}

#[test]
fn it_copies_no_more_than_it_may_and_still_helps() {
    let mut map = hot(dealt("KeyRange", KEYS, 4, 4, 1));
    let (before, mut options) = (map.imbalance(Measure::Load), Options::default());
    options.max_move = Some(0);
    assert_eq!(map.advise(options).spec, map.spec);
    options.max_move = Some(50_000);
    let advice = map.advise(options);
    assert!((30_000..=50_000).contains(&map.follow(advice).unwrap()));
    assert!((1.15..before - 0.1).contains(&map.imbalance(Measure::Load)));
}

#[test]
fn cold_neighbours_are_merged_once_but_not_those_that_wait_for_keys() {
    let heat = |number| f64::from(number % (KEYS / 2) < KEYS / 4);
    let mut spec = dealt("KeyRange", KEYS, 16, 2, 1);
    let coming = [KEYS, 2 * KEYS].map(
        |start| json!({"id": format!("from-{start}"), "start": start, "end": start + KEYS - 1}),
    );
    spec["shards"].as_array_mut().unwrap().extend(coming);
    let mut map = Map::new(spec).with_keys(0..KEYS, heat);
    let advice = map.advise(Options::default());
    assert_eq!(map.follow(advice), Some(0));
    let ids = map.spec.shards.iter().map(|shard| &shard.id).join(" ");
    assert_eq!(ids, "s0 s1 s2 s3 s4 s8 s9 s10 s11 s12 from-20000 from-40000");
    assert_eq!(map.advise(Options::default()).spec, map.spec);
}

#[test]
fn an_even_map_is_left_as_it_is_however_many_shards_it_has() {
    for shards in [4, 500, MAX_SHARDS as i64] {
        let mut map =
            Map::new(dealt("HashRange", 1 << 32, shards, 4, 2)).with_keys(0..KEYS, |_| 1.0);
        assert_eq!(map.advise(Options::default()).spec, map.spec, "with {shards}");
    }
}

#[test]
fn a_map_with_the_most_shards_gets_no_more() {
    let mut map = hot(dealt("KeyRange", KEYS, MAX_SHARDS as i64, 4, 1));
    map.even_out(Measure::Load);
}

#[test]
fn shards_that_the_ring_placed_stay_put_unless_they_are_moved() {
    let mut spec = dealt("KeyRange", KEYS, 20, 4, 1);
    spec["shards"].as_array_mut().unwrap().iter_mut().for_each(|shard| shard["owners"] = json!([]));
    spec["ring"]["maxLoadPercent"] = 100.into();
    let mut map = hot(spec);
    let (old, profile) = (map.status.arrangement(), map.measure());
    let advice = advise(&map.spec, &map.status, &profile, Options::default()).unwrap();
    let copied = map.follow(advice).unwrap() as f64;
    let foretold = Transfer::between(&old, &map.status.arrangement(), &profile).total().bytes;
    assert!(
        (copied / foretold - 1.0).abs() < 0.02 && copied < 300_000.0,
        "{copied} and {foretold}"
    );
    assert!(map.spec.shards.iter().any(|shard| shard.owners.is_empty()));
}

#[test]
fn nothing_goes_to_a_node_that_is_drained_or_full_or_in_a_replicas_zone() {
    let mut spec = dealt("KeyRange", KEYS, 1, 6, 2);
    for (node, zone) in ["a", "b", "a", "b", "a", "b"].into_iter().enumerate() {
        spec["ring"]["nodes"][node]["zone"] = zone.into();
    }
    spec["ring"]["nodes"][4]["weight"] = 0.into();
    let mut map = hot(spec);
    map.rooms.insert("n5".into(), 1000);
    let advice = map.advise(by(Measure::Bytes));
    map.follow(advice).unwrap();
    assert_eq!(map.status.holders(), ["n0", "n1", "n2", "n3"]);
    let is_in_a = |owner: &&String| ["n0", "n2"].contains(&owner.as_str());
    assert!(map.status.shards.iter().all(|it| it.owners.iter().filter(is_in_a).count() == 1));
}

#[test]
fn a_node_of_twice_the_weight_is_given_twice_the_share() {
    let mut spec = dealt("KeyRange", KEYS, 1, 2, 1);
    spec["ring"]["nodes"][1]["weight"] = 200.into();
    let mut map = hot(spec);
    let advice = map.advise(by(Measure::Keys));
    let share = map.follow(advice).unwrap() as f64
        / map.keys.iter().map(|it| it.0.size() as f64).sum::<f64>();
    assert!((0.61..0.7).contains(&share), "{share}");
}

#[test]
fn there_is_no_advice_from_figures_that_do_not_describe_the_manifest() {
    let mut map = hot(dealt("KeyRange", KEYS, 4, 2, 1));
    let (profile, spec) = (map.measure(), map.spec.clone());
    let advice = advise(&spec, &map.status, &profile, Options::default()).unwrap();
    let refusal =
        |map: &Map, spec| advise(spec, &map.status, &profile, Options::default()).unwrap_err();
    assert_eq!(refusal(&map, &advice.spec), Unadvisable::OtherLayout);
    map.apply(advice.spec.clone());
    assert_eq!(refusal(&map, &advice.spec), Unadvisable::Unmeasured("n0, n1".into()));
}

#[test]
fn a_range_that_is_evenly_hot_is_not_cut_up_by_chance() {
    let mut map = Map::new(dealt("KeyRange", KEYS, 3, 3, 1)).with_keys(0..KEYS, hot_range);
    map.seconds = 5;
    let advice = map.advise(Options::default());
    assert!((5..=8).contains(&advice.spec.shards.len()), "{:#?}", advice.reasons);
}

#[test]
fn replicas_that_sliced_a_few_warm_keys_differently_get_no_shard_for_each() {
    let heat = |number| if (3000..3600).contains(&number) { 130.0 } else { 1.0 };
    let mut map = Map::new(dealt("KeyRange", KEYS, 6, 3, 2)).with_keys(0..KEYS, heat);
    (map.seconds, map.rate) = (5, 200);
    (0..3).for_each(|_| _ = map.take_advice(Options::default()));
    assert!(map.spec.shards.len() <= 14, "{:#?}", map.spec.shards);
    assert!(map.imbalance(Measure::Load) <= 1.2);
}
