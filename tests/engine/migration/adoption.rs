//! The map is made again, or restored from a backup, over nodes that hold its data.

use serde_json::{Value, json};
use shardmap::engine::{
    migration::{FILTER_LEASE, advance},
    protocol::Standing,
    status::{Side, Step},
};

use super::map::{Map, pinned, ring};

/// Does what the `LayoutMismatch` message says.
fn apply_held_patch(map: &mut Map) -> &mut Map {
    let message = &map.assert_stalled("LayoutMismatch").ready().message;
    let node = message.trim_end_matches('.').rsplit(' ').next().unwrap().to_owned();
    let patch = map.members[&node].report.held.as_ref().unwrap().patch.as_ref().unwrap();
    let mut patch: Value = serde_json::from_str(patch).unwrap();
    map.edit(patch["spec"].take()).run()
}

#[test]
fn a_map_made_again_adopts_the_layout_that_its_nodes_hold() {
    let mut map = Map::settled(&["ab", "bc"]);
    map.recreate().reconcile();
    assert_eq!(map.standing("a"), Standing::Estranged);

    map.run().assert_ready();
    assert_eq!((map.steps(), map.announced("Adopted")), (vec![Step::Planned], 1));
    assert!(map.status.sequence > 8);
    assert_eq!((map.status.store_id("a"), map.standing("a")), (Some("a-store"), Standing::Current));
    map.edit(pinned(&["ad", "bc"])).run().assert_ready();
}

#[test]
fn adoption_waits_until_every_holder_has_stopped_and_reads_that_afresh() {
    let mut map = Map::settled(&["a", "b"]);
    map.set_up("b", false).recreate().run().assert_reconciling("Adopting");
    map.set_up("b", true).report("b");

    let mut seen = map.observation();
    seen.members_are_fresh = false;
    assert!(advance(&seen).needs_fresh_members);
    map.run().assert_ready();
}

#[test]
fn another_spec_stalls_until_the_patch_that_a_node_offers_is_applied() {
    let mut ranges = Map::acknowledged(json!({"shards": [
        {"id": "x", "start": i64::MIN.to_string(), "end": 50},
        {"id": "y", "start": 10, "end": i64::MAX.to_string()},
    ]}));
    let mut hashes = Map::acknowledged(json!({"placement": "Ring"}));
    for map in [&mut ranges, &mut hashes] {
        let digest = map.edit(ring("abc")).run().status.digest.clone();
        map.recreate().edit(ring("ad")).run();
        assert_eq!(apply_held_patch(map).assert_ready().status.digest, digest);
    }
}

#[test]
fn a_map_made_again_with_another_placement_adopts_nothing() {
    let mut map = Map::settled(&["a", "b"]);
    let placed_by = |placement| json!({"placement": placement});
    map.recreate().edit(placed_by("HashRange")).run().assert_stalled("PlacementMismatch");
    assert!(map.ready().message.contains("placement KeyRange"));
    map.recreate().edit(placed_by("KeyRange")).run().assert_ready();
    assert_eq!(map.announced("Adopted"), 1);
}

#[test]
fn a_map_made_again_in_mid_migration_adopts_the_layout_that_reads_used() {
    for step in Step::ALL {
        let mut map = Map::migrating(&["a"], &["b"], step);
        map.report_all();
        map.recreate().run();
        if step.reads() == Side::Old {
            assert_eq!(apply_held_patch(&mut map).holders(5), ["a", "a"], "in {step}");
            map.edit(pinned(&["b"])).run();
            assert_eq!(map.steps(), Step::ALL);
        }
        map.assert_ready();
    }
}

#[test]
fn a_node_that_has_handed_its_data_on_says_where_it_went() {
    let mut map = Map::settled(&["a"]);
    map.edit(pinned(&["b"])).run().recreate().edit(pinned(&["a"])).run();
    assert_eq!(apply_held_patch(&mut map).assert_ready().holders(5), ["b", "b"]);
}

#[test]
fn a_map_made_again_before_its_first_layout_was_in_use_starts_over() {
    for step in Step::ALL {
        let mut map = Map::acknowledged(json!({"placement": "Ring"}));
        map.edit(ring("ab")).run_to(step).report_all();
        map.recreate().run().assert_ready();
    }
}

#[test]
fn a_store_that_is_missing_in_the_new_cluster_is_awaited_as_it_may_be_the_newest() {
    let mut map = Map::settled(&["ab"]);
    let right = map.nodes["a"].clone();
    map.wipe("a").recreate().run().wait(FILTER_LEASE.as_secs()).run();
    assert!(map.status.adopting);
    map.assert_stalled("StoreMissing").nodes.insert("a", right);
    map.run().assert_ready();
}

#[test]
fn a_lost_range_is_still_lost_in_the_map_made_again() {
    let mut map = Map::settled(&["a", "b"]);
    map.strike("a").wipe("a").set_up("a", true).run().recreate().run().assert_stalled("DataLost");
    assert_eq!(map.holders(5), ["lost", "lost"]);
}

#[test]
fn a_restored_status_is_not_acted_on() {
    let mut map = Map::settled(&["a", "c"]);
    let backup = map.clone();
    let sequence = map.edit(pinned(&["b", "c"])).run().status.sequence;

    map.restore(&backup).run().assert_stalled("LayoutMismatch");
    assert_eq!(["a", "b", "c"].map(|node| map.standing(node)), [Standing::Estranged; 3]);
    map.edit(pinned(&["b", "c"])).run().assert_ready();
    assert!(map.status.sequence > sequence);
}

#[test]
fn a_report_ahead_of_the_status_keeps_the_controller_from_using_its_sequence_again() {
    let mut map = Map::migrating(&["a"], &["b"], Step::DataCopied);
    let backup = map.status.clone();
    map.run_to(Step::TargetFiltersUpdated).report_all();

    map.status = backup.clone();
    map.edit(pinned(&["a"])).reconcile();
    assert_eq!(map.assert_stalled("ReportAhead").status.sequence, backup.sequence);
    assert_eq!(map.run().assert_ready().announced("Adopted"), 1);
}

#[test]
fn a_backup_from_any_step_leads_to_the_layout_that_the_nodes_went_on_to() {
    for step in Step::ALL {
        let mut map = Map::migrating(&["a"], &["b"], step);
        let backup = map.clone();
        map.run().restore(&backup).run().assert_ready();
        assert_eq!(map.announced("Adopted"), 1, "from {step}");
    }
}

#[test]
fn a_sequence_that_a_restored_controller_uses_again_is_not_taken_for_the_first() {
    let mut map = Map::migrating(&["a"], &["b"], Step::RoutingSwitched);
    let backup = map.clone();
    map.run_to(Step::SourcesReleased).report_all();

    map.restore(&backup).edit(pinned(&["a"])).run_to(Step::RoutingRestored);
    assert_eq!(map.standing("a"), Standing::Estranged);
    assert_eq!(apply_held_patch(map.run()).holders(5), ["b", "b"]);
}

#[test]
fn a_node_with_another_maps_data_stalls_the_migration_and_stops_nobody() {
    let other = Map::settled(&["b"]);
    let mut map = Map::acknowledged(pinned(&["a"]));
    map.uid = "mine".to_owned();
    map.run().nodes.insert("b", other.nodes["b"].clone());

    map.edit(pinned(&["b"])).run().assert_stalled("ForeignData");
    assert_eq!(["a", "b"].map(|node| map.standing(node)), [Standing::Current, Standing::Estranged]);
    map.wipe("b").run().assert_ready();
}
