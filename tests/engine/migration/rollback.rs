//! The spec changes again while a migration runs.

use shardmap::engine::{
    Span,
    protocol::Duty,
    status::{
        Outcome,
        Step::{self, *},
    },
};

use super::map::{Map, pinned};

#[test]
fn a_revert_rolls_back_until_the_sources_are_released() {
    let ways_back: [(Step, &[Step]); 5] = [
        (Planned, &[TargetsReleased]),
        (DoubleWritesEnabled, &[TargetsReleased]),
        (DataCopied, &[TargetsReleased]),
        (TargetFiltersUpdated, &[RoutingRestored, TargetsReleased]),
        (RoutingSwitched, &[RoutingRestored, TargetsReleased]),
    ];
    for (step, way_back) in ways_back {
        let mut map = Map::migrating(&["a"], &["b"], step);
        map.edit(pinned(&["a"])).run().assert_ready();

        assert_eq!(map.steps(), way_back, "from {step}");
        assert_eq!(map.status.last_migration.unwrap().outcome, Outcome::RolledBack);
        assert_eq!(map.status.shards[0].filter_version, 4);
    }
}

#[test]
fn a_revert_after_that_finishes_first_and_then_migrates_back() {
    for (step, rest) in
        [(SourcesReleased, &Step::ALL[5..]), (SourceFiltersRebuilt, &Step::ALL[6..])]
    {
        let mut map = Map::migrating(&["a"], &["b"], step);
        map.edit(pinned(&["a"])).run().assert_ready();
        assert_eq!(map.steps(), [rest, &Step::ALL].concat());
    }
}

#[test]
fn a_third_layout_is_planned_from_the_first() {
    let mut map = Map::migrating(&["a"], &["b"], RoutingSwitched);
    map.edit(pinned(&["c"])).run_to(Planned);
    assert_eq!(map.holders(5), ["a", "c"]);
    map.run().assert_ready();
}

#[test]
fn a_rollback_ends_even_if_the_spec_asks_for_its_target_again() {
    let mut map = Map::migrating(&["a"], &["b"], RoutingSwitched);
    map.edit(pinned(&["a"])).run_to(RoutingRestored).assert_reconciling("RollingBack");
    map.edit(pinned(&["b"])).run().assert_ready();
    assert_eq!(map.steps(), [&[RoutingRestored, TargetsReleased][..], &Step::ALL].concat());
}

#[test]
fn a_mistyped_node_does_not_block_the_way_back() {
    let mut map = Map::settled(&["a"]);
    map.edit(pinned(&["x"])).run().assert_reconciling("Migrating");
    assert!(map.status.summary.iter().any(|line| line.contains("x has never reported")));
    map.edit(pinned(&["a"])).run().assert_ready();
}

#[test]
fn the_target_is_written_to_until_it_has_stopped_serving_reads() {
    let mut map = Map::migrating(&["a"], &["b"], RoutingSwitched);
    let view = map.set_up("b", false).edit(pinned(&["a"])).run().view();
    assert_eq!(map.status.step(), Some(RoutingRestored));
    assert_eq!(view.readers(5).unwrap().concat(), "a");
    assert_eq!(view.writers(5).unwrap().concat(), "ab");

    let view = map.set_up("b", true).run_to(TargetsReleased).view();
    assert_eq!(view.writers(5).unwrap().concat(), "a");
    assert_eq!(view.duty("a"), Duty::Nothing);
    assert_eq!(view.duty("b"), Duty::Clear(Span::new(0, 9).into()));
}
