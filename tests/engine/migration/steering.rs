//! Pause, approval, hold, deadline, progress and the warning about time running out.

use std::time::Duration;

use serde_json::json;
use shardmap::engine::{
    arrangement::Arrangement,
    migration::FILTER_LEASE,
    plan::Plan,
    status::{Progress, Step},
};

use super::map::{Map, pinned};

#[test]
fn a_pause_lets_the_step_end_and_starts_no_other() {
    for &step in &Step::ALL[..6] {
        let mut map = Map::migrating(&["a"], &["b"], step);
        let sequence = map.status.sequence;
        map.steer(json!({"paused": true})).run().assert_reconciling("Paused");
        assert_eq!((map.status.step(), map.status.sequence), (Some(step), sequence));
        assert!(map.status.is(step.name()));
        map.steer(json!({"paused": false})).run().assert_ready();
    }
}

#[test]
fn a_paused_map_starts_no_migration_but_rolls_one_back() {
    let mut map = Map::migrating(&["a"], &["b"], Step::RoutingSwitched);
    map.steer(json!({"paused": true})).edit(pinned(&["c"])).run().assert_reconciling("Paused");
    assert_eq!(map.steps(), [Step::RoutingRestored, Step::TargetsReleased]);
    map.edit(pinned(&["a"])).run().assert_ready();
}

#[test]
fn an_approval_holds_for_one_pair_of_layouts() {
    let mut map = Map::acknowledged(pinned(&["a"]));
    map.steer(json!({"approval": "Manual"})).run().assert_ready();
    map.edit(pinned(&["b"])).run().assert_reconciling("AwaitingApproval");
    let plan = Plan::id(&map.status.digest, &Arrangement::of(&map.spec).unwrap().digest());
    assert_eq!(map.status.plan_awaiting_approval.as_ref(), Some(&plan));

    map.steer(json!({"approvedPlan": plan})).run().assert_ready();
    assert_eq!(map.status.plan_awaiting_approval, None);
    map.edit(pinned(&["a"])).run().assert_reconciling("AwaitingApproval");
}

#[test]
fn a_repair_needs_no_approval() {
    let mut map = Map::settled(&["ab"]);
    map.steer(json!({"approval": "Manual"})).wipe("a").run();
    map.wait(FILTER_LEASE.as_secs()).run().assert_ready();
}

#[test]
fn a_hold_keeps_double_writes_on_after_the_switch() {
    let mut map = Map::settled(&["a"]);
    map.steer(json!({"holdSourcesSeconds": 60})).edit(pinned(&["b"])).run();
    assert_eq!(map.next().recheck_at, Some(map.now + Duration::from_secs(60)));
    map.wait(59).run().assert_reconciling("HoldingSources");
    assert_eq!(map.view().readers(5).unwrap().concat(), "b");
    assert_eq!(map.view().writers(5).unwrap().concat(), "ab");

    let mut reverted = map.clone();
    reverted.edit(pinned(&["a"])).run().assert_ready();
    assert!(!reverted.steps().contains(&Step::DataCopied));
    map.wait(1).run().assert_ready();
}

#[test]
fn the_hold_is_skipped_when_nothing_moves() {
    let mut map = Map::settled(&["a"]);
    map.steer(json!({"holdSourcesSeconds": 60})).edit(pinned(&["a", "b"])).run().assert_ready();
}

#[test]
fn a_missed_deadline_stalls_the_map_and_skips_nothing() {
    let mut map = Map::migrating(&["a"], &["b"], Step::DataCopied);
    map.steer(json!({"progressDeadlineSeconds": 30})).set_up("b", false).run();
    assert_eq!(map.next().recheck_at, Some(map.now + Duration::from_secs(30)));
    map.wait(29).run().assert_reconciling("Migrating");

    map.wait(1).run().assert_stalled("ProgressDeadlineExceeded");
    assert!(map.ready().message.contains("DataCopied has made no progress for 30s, waiting for b"));
    assert_eq!(map.status.step(), Some(Step::DataCopied));
    map.set_up("b", true).run().assert_ready();
}

#[test]
fn a_copy_that_is_not_counted_yet_shows_no_share_and_no_time_left() {
    let mut map = Map::migrating(&["a"], &["b"], Step::DataCopied);
    map.set_up("b", false).run();
    let progress = Progress::new(map.status.sequence, 100, 100);
    map.members.get_mut("b").unwrap().report.progress = Some(progress);
    map.wait(20).run();

    assert_eq!(map.status.migration.unwrap().progress.unwrap().seconds_left, None);
    assert!(map.status.summary.contains(&"Copied 100 bytes so far.".to_owned()));
}

#[test]
fn copied_bytes_add_up_and_put_off_the_deadline() {
    let mut map = Map::migrating(&["a", "a"], &["b", "c"], Step::DataCopied);
    map.steer(json!({"progressDeadlineSeconds": 30})).set_up("b", false).set_up("c", false).run();
    for (node, done, total) in [("b", 100, 400), ("c", 500, 600)] {
        let progress = Progress::new(map.status.sequence, done, total);
        map.members.get_mut(node).unwrap().report.progress = Some(progress);
    }
    map.wait(20).run().wait(20).run().assert_reconciling("Migrating");

    let copy = map.status.migration.clone().unwrap().progress.unwrap();
    assert_eq!((copy.bytes_done, copy.bytes_total, copy.seconds_left), (600, 1000, Some(60)));
    assert!(!map.wait(1).reconcile(), "the estimate alone is no reason to write");
    map.set_up("b", true).set_up("c", true).run();
    assert_eq!(map.status.last_migration.unwrap().bytes_copied, 600);
}

#[test]
fn a_time_range_map_warns_one_shard_before_its_coverage_ends() {
    let mut map = Map::new(json!({"placement": "TimeRange"}));
    let (start, hour) = (map.now.as_second(), 3600);
    let hours = |count: i64| {
        let shard = |n| json!({"id": format!("h{n}"), "start": start + n * hour, "end": start + (n + 1) * hour - 1});
        json!({"shards": (0..count).map(shard).collect::<Vec<_>>()})
    };
    map.edit(hours(3)).run();
    assert_eq!(map.status.coverage_warning, None);
    assert_eq!(map.next().recheck_at, Some(map.now + Duration::from_secs(2 * 3600)));

    map.wait(2 * 3600).run().assert_ready();
    assert!(map.status.coverage_warning.as_ref().unwrap().contains("From 2030-01-01T03:00:00Z"));
    assert_eq!(map.wait(1).run().announced("CoverageEnding"), 1);
    map.wait(3600).run();
    assert!(map.status.coverage_warning.as_ref().unwrap().contains("No shard covers the present"));

    assert_eq!(map.edit(hours(6)).run().status.coverage_warning, None);
}
