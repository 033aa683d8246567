//! A migration that nothing disturbs.

use std::time::Duration;

use serde_json::json;
use shardmap::engine::{
    Span,
    clock::Now,
    migration::settle,
    protocol::{Duty, expiry::Horizon},
    record::Record,
    status::{Outcome, Status, Step},
};

use super::map::{Map, pinned, ring};

fn steps_done(status: &Status) -> usize {
    let done = Step::ALL.iter().take_while(|step| status.is(step.name())).count();
    assert!(Step::ALL[done..].iter().all(|step| !status.is(step.name())), "out of order");
    done
}

#[test]
fn an_immediate_migration_takes_eight_writes_and_turns_one_step_true_in_each() {
    let mut map = Map::new(pinned(&["a", "b"]));
    map.run().edit(pinned(&["b", "b"])).run().assert_ready();

    assert_eq!(map.writes.iter().map(steps_done).collect::<Vec<_>>(), [0, 1, 2, 3, 4, 5, 6, 7]);
    let owners: Vec<_> = map.writes.iter().map(|status| &status.shards[0].owners[0]).collect();
    assert_eq!(owners, ["a", "a", "a", "a", "a", "b", "b", "b"]);
    assert_eq!(map.status.sequence, 16);
    for step in Step::ALL {
        assert_eq!(map.status.condition(step.name()).unwrap().reason, "Unacknowledged");
        assert_eq!(map.announced(step.name()), 1);
    }
}

#[test]
fn a_new_map_is_not_ready_before_its_last_write() {
    let mut map = Map::new(json!({}));
    map.run().assert_ready();
    let ready: Vec<_> = map.writes.iter().map(|status| status.is("Ready")).collect();
    assert_eq!(ready, [false, false, false, false, false, false, false, true]);
}

#[test]
fn each_step_waits_for_the_old_and_the_new_holder_however_long_it_takes() {
    for (done, step) in Step::ALL.into_iter().enumerate() {
        for late in ["a", "b"] {
            let mut map = Map::migrating(&["a"], &["b"], step);
            map.set_up(late, false).run().wait(1_000_000).run().assert_reconciling("Migrating");

            assert_eq!((map.status.step(), steps_done(&map.status)), (Some(step), done));
            assert_eq!(map.status.migration.as_ref().unwrap().waiting_for, [late]);
            map.set_up(late, true).run().assert_ready();
        }
    }
}

#[test]
fn a_report_counts_only_for_this_map_and_this_sequence() {
    let mut map = Map::migrating(&["a"], &["b"], Step::DataCopied);
    map.report_all();
    assert_eq!(map.next().status.step(), Some(Step::TargetFiltersUpdated));

    let good = map.members["b"].report.clone();
    let mut bad = [good.clone(), good.clone(), good.clone(), good];
    bad[0].sequence -= 1;
    bad[1].sequence += 1;
    bad[2].shard_map_uid = "another".to_owned();
    bad[3].store_id.clear();
    for report in bad {
        map.members.get_mut("b").unwrap().report = report;
        assert_eq!(map.next().status.step(), Some(Step::DataCopied));
    }
}

#[test]
fn reads_writes_and_duties_follow_the_table_of_steps() {
    let range = Span::new(0, 9);
    let (none, clear) = (|| Duty::Nothing, || Duty::Clear(range.into()));
    let copy = Duty::Copy(vec![(range, ["a".into()].into_iter().collect())]);
    let table = [
        // Step, reads, writes, who has a filter, and the duties of a and b.
        (Step::Planned, "a", "a", "a", [none(), clear()]),
        (Step::DoubleWritesEnabled, "a", "ab", "a", [none(), none()]),
        (Step::DataCopied, "a", "ab", "a", [none(), copy]),
        (Step::TargetFiltersUpdated, "a", "ab", "ab", [none(), none()]),
        (Step::RoutingSwitched, "b", "ab", "ab", [none(), none()]),
        (Step::SourcesReleased, "b", "b", "ab", [clear(), none()]),
        (Step::SourceFiltersRebuilt, "b", "b", "b", [none(), none()]),
    ];
    for (step, reads, writes, filters, duties) in table {
        let view = Map::migrating(&["a"], &["b"], step).view();
        assert_eq!(view.readers(5).unwrap().concat(), reads, "{step}");
        assert_eq!(view.writers(5).unwrap().concat(), writes, "{step}");
        let with_filter = ["a", "b"].into_iter().filter(|node| !view.filters(node).is_empty());
        assert_eq!(with_filter.collect::<String>(), filters, "{step}");
        assert_eq!(["a", "b"].map(|node| view.duty(node)), duties, "{step}");
        assert_eq!(view.duty("c"), Duty::Nothing, "{step}");
        assert!(!view.may_purge());
    }
}

#[test]
fn a_range_that_passes_between_two_shards_of_one_node_is_neither_copied_nor_deleted() {
    let mut map = Map::settled(&["a", "a"]);
    map.edit(json!({"shards": [
        {"id": "s0", "start": 0, "end": 4, "owners": ["a"]},
        {"id": "s1", "start": 5, "end": 19, "owners": ["a"]},
    ]}));
    for step in Step::ALL {
        assert_eq!(map.run_to(step).view().duty("a"), Duty::Nothing);
    }
}

#[test]
fn a_filter_version_is_the_sequence_that_last_published_the_filter() {
    let mut map = Map::settled(&["a", "b", "c", "a"]);
    map.edit(json!({"shards": [
        {"id": "s0", "start": 0, "end": 14, "owners": ["a"]},
        {"id": "s1", "start": 15, "end": 19, "owners": ["b"]},
        {"id": "s2", "start": 20, "end": 29, "owners": ["c"]},
        {"id": "s3", "start": 30, "end": 39, "owners": ["a", "b"]},
    ]}));
    let versions =
        |map: &Map| map.status.shards.iter().map(|s| s.filter_version).collect::<Vec<_>>();

    let grown = map.run_to(Step::TargetFiltersUpdated).status.sequence;
    assert_eq!(versions(&map), [4, 4, 4, 4]);
    let shrunk = map.run_to(Step::SourceFiltersRebuilt).status.sequence;
    assert_eq!(versions(&map), [grown, 4, 4, grown]);
    assert_eq!(versions(map.run()), [grown, shrunk, 4, grown]);
}

#[test]
fn in_a_ring_map_the_nodes_have_the_filter_versions() {
    let mut map = Map::acknowledged(json!({"placement": "Ring"}));
    map.edit(ring("a")).run().edit(ring("ab")).run().assert_ready();
    let versions: Vec<_> = map.status.nodes.iter().map(|node| node.filter_version).collect();
    assert_eq!(versions, [Some(15), Some(12)]);
}

#[test]
fn the_last_migration_says_what_moved_and_how_long_it_took() {
    let mut map = Map::migrating(&["a", "b"], &["c", "b"], Step::DataCopied);
    let last = map.wait(42).run().status.last_migration.clone().unwrap();

    assert_eq!((last.outcome, last.duration_seconds, last.move_count), (Outcome::Completed, 42, 1));
    assert_eq!(last.moves[0].to_string(), "0..9 moves from a to c");
    assert!(last.share_moved.unwrap().starts_with("50"));
    assert!(map.status.node("a").is_none(), "a node that holds nothing is forgotten");
}

#[test]
fn a_settled_map_causes_no_write_and_sets_no_timer() {
    let mut map = Map::settled(&["a", "b"]);
    assert!(!map.wait(1_000_000).reconcile());
    assert_eq!(map.next().recheck_at, None);
}

#[test]
fn an_edit_that_keeps_the_layout_starts_no_migration() {
    let mut map = Map::settled(&["a", "b"]);
    map.edit(json!({"limit": 3})).run().assert_ready();
    assert_eq!((map.writes.len(), map.status.sequence), (1, 8));
    assert!(map.status.conditions.iter().all(|condition| condition.observed_generation == 2));
}

#[test]
fn a_dropped_shard_is_listed_and_announced_once() {
    let mut map = Map::new(json!({"shards": [
        {"id": "wide", "start": 0, "end": 100},
        {"id": "inner", "start": 10, "end": 20},
    ]}));
    map.run().assert_ready();
    assert_eq!((&*map.status.dropped_shards[0].id, map.announced("ShardDropped")), ("inner", 1));
}

#[test]
fn settle_foresees_the_shards_that_a_migration_ends_on() {
    let mut map = Map::settled(&["a", "b"]);
    map.edit(pinned(&["c", "b", "ab"]));
    let foreseen = settle(&map.spec, &map.status, map.now);
    map.run();
    assert_eq!((foreseen.shards, foreseen.sequence), (map.status.shards, map.status.sequence));
}

#[test]
fn a_migration_keeps_tombstones_only_where_it_changes_the_holders() {
    let view = Map::migrating(&["a", "ab", "b"], &["b", "ba", "b"], Step::DataCopied).view();
    let horizon = Horizon::new(Now::exactly(u64::MAX), Duration::ZERO, false);
    let is_spent = |position| {
        let (key, version) = Default::default();
        horizon.is_spent(&view, &Record { position, key, version, value: None, expires_at: None })
    };
    assert_eq!([5, 15, 25].map(is_spent), [false, true, true]);
}
