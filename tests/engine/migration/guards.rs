//! Specs that must not be carried out.

use serde_json::{Value, json};
use shardmap::engine::{
    migration::{Stall, advance},
    protocol::Unroutable,
    status::{FORMAT_VERSION, Step},
};

use super::map::{Map, pinned};

fn discard(start: i64, end: i64) -> Value {
    json!({"discardRanges": [{"start": start, "end": end}]})
}

#[test]
fn a_range_loses_its_last_copy_only_if_the_spec_names_all_of_it() {
    let mut map = Map::settled(&["a", "b"]);
    map.edit(pinned(&["a"])).run().assert_stalled("WouldDiscardData");
    assert!(map.ready().message.contains("10..19"));
    assert_eq!(map.announced("WouldDiscardData"), 1);

    map.steer(discard(10, 18)).run().assert_stalled("WouldDiscardData");
    assert!(map.ready().message.contains("19..19"));
    assert_eq!(map.status.sequence, 8);

    map.steer(discard(10, 19)).run().assert_ready();
    assert_eq!(map.view().readers(15), Err(Unroutable::Uncovered(15)));
}

#[test]
fn taking_the_permission_back_rolls_the_discard_back() {
    let mut map = Map::settled(&["a", "b"]);
    map.edit(pinned(&["a"])).steer(discard(10, 19)).run_to(Step::RoutingSwitched);
    assert_eq!(map.view().writers(15), Err(Unroutable::InTransit(15)));

    map.steer(json!({"discardRanges": null})).run().assert_stalled("WouldDiscardData");
    assert_eq!(map.holders(15), ["b", "b"]);
}

#[test]
fn an_immediate_map_has_no_data_to_guard() {
    Map::new(pinned(&["a", "b"])).run().edit(pinned(&["a"])).run().assert_ready();
}

#[test]
fn a_spec_with_no_layout_leaves_the_last_good_one_in_place() {
    let mut map = Map::settled(&["a", "b"]);
    let shards = map.status.shards.clone();
    let broken = [
        ("InvalidSpec", json!({"limit": 0})),
        ("UnsatisfiableRanges", json!({"limit": 3, "minDepth": 3})),
        ("NoOwners", pinned(&["a", ""])),
    ];
    for (reason, patch) in broken {
        let spec = map.spec.clone();
        map.edit(patch).run().assert_stalled(reason);
        assert_eq!((&map.status.shards, map.status.sequence), (&shards, 8));
        map.spec = spec;
        map.run().assert_ready();
    }
}

#[test]
fn a_migration_under_way_outlives_a_broken_spec() {
    let mut map = Map::migrating(&["a"], &["b"], Step::DataCopied);
    map.edit(json!({"limit": 0})).run().assert_stalled("InvalidSpec");
    assert_eq!(map.holders(5), ["b", "b"]);
}

#[test]
fn an_obstacle_of_the_callers_keeps_a_migration_from_starting() {
    let mut map = Map::settled(&["a"]);
    let mut seen = map.edit(pinned(&["b"])).observation();
    seen.obstacle = Some(Stall::new("InTheWay", "Move it."));
    map.status = advance(&seen).status;
    assert_eq!(map.assert_stalled("InTheWay").status.step(), None);
}

#[test]
fn a_migration_starts_only_if_every_status_of_it_fits_in_etcd() {
    const ETCD_LIMIT: usize = 1536 << 10;
    let mut map = Map::settled(&["abc"; 300]);
    map.edit(pinned(&["bcd"; 300]));
    let with_overhead = |bytes| {
        let mut seen = map.observation();
        seen.overhead_bytes = bytes;
        advance(&seen).status
    };
    let overheads: Vec<usize> = (0..ETCD_LIMIT).step_by(1 << 10).collect();
    let refused = overheads.partition_point(|&bytes| with_overhead(bytes).step().is_some());
    assert_eq!(with_overhead(overheads[refused]).condition("Stalled").unwrap().reason, "TooLarge");

    let sizes = map.run().writes.iter().map(|status| json!(status).to_string().len());
    let at_most = overheads[refused - 1] + sizes.max().unwrap();
    assert!((ETCD_LIMIT - (40 << 10)..=ETCD_LIMIT).contains(&at_most), "{at_most}");
}

#[test]
fn a_status_of_a_later_release_is_left_alone() {
    let mut map = Map::settled(&["a"]);
    map.status.format_version = FORMAT_VERSION + 1;
    assert!(!map.edit(pinned(&["b"])).reconcile());
}
