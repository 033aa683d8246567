//! An Exclusive handover, as the controller leads it.

use serde_json::json;
use shardmap::engine::{
    Span, SpanSet,
    layout::Layout,
    migration::{Proposal, Unrecoverable},
    protocol::Duty,
    status::{FORMAT_VERSION, Origin, Quarantine, Side, Step},
};

use super::map::{Map, pinned, ring};

const FREEZE: Step = Step::TargetFiltersUpdated;
const ACTIVATE: Step = Step::RoutingSwitched;

fn exclusive(spec: serde_json::Value) -> Map {
    let mut map = Map::acknowledged(spec);
    map.steer(json!({"handover": "Exclusive"})).run().assert_ready();
    map
}

/// 0..9 is on its way from `a` to `c`, and `b` has no part in that.
fn moving(step: Step) -> Map {
    let mut map = exclusive(pinned(&["a", "b"]));
    map.edit(pinned(&["c", "b"])).run_to(step);
    map
}

#[test]
fn it_takes_the_same_seven_steps_and_never_writes_to_both_sides() {
    let mut map = moving(Step::Planned);
    assert_eq!(map.run().assert_ready().steps(), Step::ALL);
    for status in &map.writes {
        assert!(status.migration.as_ref().is_none_or(|it| it.writes != Side::Both));
        assert_eq!(
            (status.locate(5).unwrap().writes.len(), status.format_version),
            (1, FORMAT_VERSION)
        );
    }
}

#[test]
fn a_node_with_no_part_in_it_keeps_nothing_frozen() {
    let mut map = moving(FREEZE);
    let reported = map.status.reported_sequence;
    map.set_up("b", false).run();
    assert_eq!(
        (map.status.step(), map.status.reported_sequence),
        (Some(Step::SourcesReleased), reported)
    );
}

#[test]
fn a_target_that_is_down_holds_it_where_it_can_go_back() {
    let mut map = moving(FREEZE);
    assert_eq!(map.set_up("c", false).run().status.step(), Some(FREEZE));
    assert!(map.status.summary.concat().contains("run shardmap pause"));
    map.edit(pinned(&["a", "b"])).run().assert_ready();
    assert_eq!(map.steps(), [Step::TargetsReleased]);
}

#[test]
fn a_pause_or_a_stall_takes_the_freeze_back_and_keeps_the_copy() {
    let (mut paused, mut stalled) = (moving(FREEZE), moving(FREEZE));
    paused.steer(json!({"paused": true})).run().assert_reconciling("Paused");
    stalled.wipe("b").report("b");
    stalled.run().assert_stalled("StoreMissing");
    for map in [&paused, &stalled] {
        assert_eq!((map.status.step(), map.announced("Thawed")), (Some(Step::DataCopied), 1));
        assert!(map.status.is("DataCopied") && !map.status.is(FREEZE.name()));
    }
    paused.steer(json!({"paused": false})).run().assert_ready();
    assert_eq!(paused.steps()[0], FREEZE);
}

#[test]
fn once_targets_activate_neither_a_pause_nor_a_revert_stops_them() {
    let mut map = moving(ACTIVATE);
    map.edit(pinned(&["a", "b"])).steer(json!({"paused": true})).run();
    assert!(map.status.is(ACTIVATE.name()));
    map.steer(json!({"paused": false})).run().assert_ready();
    assert_eq!((map.announced("Migrated"), map.announced("RollingBack")), (2, 0));
}

#[test]
fn a_range_is_lost_with_whichever_node_may_have_its_last_writes() {
    for (step, struck, has_activated, holders) in [
        (FREEZE, "a", false, "lost"),
        (FREEZE, "c", false, "a"),
        (ACTIVATE, "a", false, "lost"),
        (ACTIVATE, "a", true, "c"),
        (ACTIVATE, "c", false, "lost"),
    ] {
        let mut map = moving(step);
        if has_activated {
            map.report("c");
        }
        assert_eq!(map.strike(struck).holders(5)[1], holders, "{step} {struck}");
    }
}

#[test]
fn a_source_on_the_wrong_store_is_waited_for_until_its_target_has_activated() {
    let mut map = moving(ACTIVATE);
    map.set_up("c", false).wipe("a").run().wait(60).run().assert_stalled("StoreMissing");
}

#[test]
fn a_recovery_never_gives_one_range_to_two_stores() {
    let mut map = exclusive(pinned(&["a", "b", "a"]));
    let mut origin = Origin::default();
    (origin.node, origin.layout) = ("a".to_owned(), map.status.arrangement());
    map.edit(pinned(&["c", "b", "a"])).run_to(ACTIVATE).set_up("c", false).strike("a");
    map.set_up("c", true).run().assert_stalled("DataLost");
    let mut found = Quarantine::default();
    found.origin = Some(origin);
    map.members.get_mut("a").unwrap().report.quarantine = Some(found);

    let propose = |nodes: &[&str]| {
        Proposal::of(&map.observation(), &nodes.iter().map(|&it| it.to_owned()).collect::<Vec<_>>())
    };
    assert_eq!(
        propose(&["a", "c"]),
        Err(Unrecoverable::Unmergeable("c".into(), Span::new(0, 9).into()))
    );
    assert_eq!(propose(&["c"]).unwrap().merged, Span::new(0, 9).into());
}

#[test]
fn a_stateless_ring_has_no_hole_when_a_node_is_lost_and_no_range_that_needs_discarding() {
    let mut spec = ring("abc");
    spec["placement"] = "Ring".into();
    let mut map = exclusive(spec);
    map.steer(json!({"stateless": true, "paused": true})).strike("b").run();
    let layout = Layout::of(&map.status.arrangement());
    assert_eq!(layout.held_by("a").union(&layout.held_by("c")), Span::HASHES.into());
    map.edit(ring("ac")).steer(json!({"paused": false})).run().assert_ready();

    let mut map = exclusive(pinned(&["a", "b"]));
    map.edit(pinned(&["a"])).run().assert_stalled("WouldDiscardData");
    map.steer(json!({"stateless": true})).run().assert_ready();
}

#[test]
fn a_calendar_rolls() {
    let mut spec = ring("ab");
    (spec["placement"], spec["partitions"]) =
        ("TimeRange".into(), json!({"every": "1d", "keep": 1}));
    let mut map = Map::acknowledged(spec);
    let first = map.steer(json!({"handover": "Exclusive"})).run().status.clone();
    let later = &map.wait(24 * 60 * 60).run().status;
    assert!(first.is("Ready") && later.is("Ready"), "{:?}", later.summary);
    assert!(later.shards.last().unwrap().end > first.shards.last().unwrap().end);
}

#[test]
fn a_map_that_is_made_again_with_another_layout_adopts_the_old_one_and_migrates() {
    let mut map = moving(Step::DataCopied);
    map.report_all();
    map.recreate().run().assert_ready();
    assert_eq!(["Adopted", "RolledBack", "Migrated"].map(|it| map.announced(it)), [1, 1, 1]);
}

#[test]
fn no_status_is_written_in_the_first_seconds_of_a_freeze_but_the_one_that_ends_it() {
    let mut map = moving(FREEZE);
    assert!(map.report("c") && !map.reconcile());
    assert!(map.wait(3).reconcile());
    assert_eq!(map.status.migration.unwrap().waiting_for, ["a"]);
}

#[test]
fn an_adoption_before_the_switch_has_the_targets_drop_their_copies() {
    let mut map = exclusive(pinned(&["a", "b"]));
    map.edit(pinned(&["b", "b"])).run_to(FREEZE).report_all();
    map.edit(pinned(&["a", "b"])).recreate().run_to(Step::TargetsReleased);
    assert_eq!(map.view().duty("b"), Duty::Clear(Span::new(0, 9).into()));
    map.run().assert_ready();
}

#[test]
fn a_range_that_is_no_longer_discarded_stays_even_when_the_rest_cannot_go_back() {
    let mut map = exclusive(pinned(&["a", "b"]));
    let steering = json!({"discardRanges": [{"start": 10, "end": 19}], "holdSourcesSeconds": 60});
    map.edit(pinned(&["c"])).steer(steering).run().assert_reconciling("HoldingSources");
    let reverted = json!({"discardRanges": null, "holdSourcesSeconds": null});
    map.edit(pinned(&["a", "b"])).steer(reverted).run_to(Step::SourcesReleased);
    assert_eq!(
        (map.view().duty("b"), map.holders(15)),
        (Duty::Nothing, ["b", "b"].map(String::from))
    );
    map.run().assert_ready();
}

#[test]
fn a_target_whose_source_has_yet_to_release_is_recovered_only_by_name() {
    let mut map = moving(ACTIVATE);
    map.wipe("c").run().assert_stalled("StoreMissing");
    let moved = SpanSet::from(Span::new(0, 9));
    let unnamed = Proposal::of(&map.observation(), &[]);
    assert_eq!(unnamed, Err(Unrecoverable::Unreleased("c".into(), moved.clone())));
    assert_eq!(Proposal::of(&map.observation(), &["c".into()]).unwrap().unreleased, moved);
}

#[test]
fn nobody_is_sent_back_to_a_source_that_may_have_released() {
    for (step, is_sent_back) in [(ACTIVATE, true), (Step::SourcesReleased, false)] {
        let mut map = moving(step);
        map.set_up("b", false).report("a");
        map.wipe("c").run().assert_stalled("StoreMissing");
        assert_eq!(map.status.summary.concat().contains("still on its old holder"), is_sent_back);
        assert_eq!(Proposal::of(&map.observation(), &[]).is_err(), is_sent_back);
    }
}

#[test]
fn a_range_that_is_no_longer_discarded_stays_even_if_the_edit_has_a_mistake() {
    let mut map = exclusive(pinned(&["a", "b"]));
    let steering = json!({"discardRanges": [{"start": 10, "end": 19}]});
    map.edit(pinned(&["c"])).steer(steering).run_to(ACTIVATE);
    let mut mistaken = pinned(&["c", "b"]);
    mistaken["shards"][1]["end"] = 0.into();
    map.edit(mistaken).steer(json!({"discardRanges": null})).run();
    assert!(map.status.is("Stalled"));
    assert_eq!(map.holders(15), ["b", "b"].map(String::from));
}

#[test]
fn a_target_can_be_recovered_as_soon_as_its_source_is_lost() {
    let mut map = moving(ACTIVATE);
    map.strike("a");
    let proposal = Proposal::of(&map.observation(), &["c".into()]).unwrap();
    assert_eq!(
        (proposal.merged, proposal.still_lost),
        (Span::new(0, 9).into(), SpanSet::default())
    );
}
