//! `spec.partitions`. The map's clock starts at midnight on 2030-01-01.

use std::{collections::HashMap, time::Duration};

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};
use shardmap::engine::{
    clock::OtherClocks,
    migration::{FILTER_LEASE, advance},
    status::{Condition, Outcome, Status, Step},
};

use super::map::{Map, ring};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

fn calendar(partitions: Value) -> Map {
    let spec = json!({"placement": "TimeRange", "partitions": partitions, "ring": {"replicas": 2, "maxLoadPercent": 100}});
    let mut map = Map::acknowledged(spec);
    map.edit(ring("abc")).run().assert_settled();
    map
}

/// Two days ahead and three kept, on 2030-01-06.
fn daily() -> Map {
    let mut map = calendar(json!({"every": "1d", "ahead": 2, "keep": 3}));
    (0..5).for_each(|_| _ = map.wait(DAY).run());
    assert_eq!(map.days(), "03 04 05 06 07 08");
    map.edit(json!({}));
    map
}

impl Map {
    #[track_caller]
    fn assert_settled(&mut self) -> &mut Self {
        assert!(
            self.ready().is_true() && !self.status.is(Condition::DEGRADED),
            "{:?}",
            self.status.summary
        );
        self
    }

    fn ids(&self) -> Vec<&str> {
        self.status.shards.iter().map(|shard| &*shard.id).collect()
    }

    fn days(&self) -> String {
        self.ids().iter().map(|id| id.trim_start_matches("day-2030-01-")).join(" ")
    }

    fn owners(&self) -> HashMap<String, Vec<String>> {
        self.status.shards.iter().map(|shard| (shard.id.clone(), shard.owners.clone())).collect()
    }
}

#[test]
fn a_year_of_days_keeps_its_window_moves_nothing_and_follows_summer_time() {
    let mut map =
        calendar(json!({"every": "1d", "ahead": 7, "keep": 30, "timeZone": "Europe/Berlin"}));
    let mut hours = HashMap::new();
    for day in 1..=365 {
        let before = map.owners();
        // The controller is woken only when it has asked to be.
        let rolled_before = map.status.sequence;
        while map.status.sequence == rolled_before {
            map.now = map.next().recheck_at.unwrap();
            map.edit(json!({})).run().assert_settled();
        }
        assert_eq!((map.steps(), map.announced("Rolling")), (Step::ALL.to_vec(), 1));
        assert!(
            map.owners().iter().all(|(id, owners)| before.get(id).is_none_or(|was| was == owners))
        );

        let shards = &map.status.shards;
        assert_eq!(shards.len(), day.min(30) + 8);
        assert_eq!(shards[day.min(30)].start, map.now.as_second());
        assert!(shards.iter().tuple_windows().all(|(a, b)| a.end + 1 == b.start));
        hours.extend(shards.iter().map(|it| (it.id.clone(), it.span().size() / u128::from(HOUR))));
    }
    let odd = hours
        .iter()
        .filter(|(_, hours)| **hours != 24)
        .sorted()
        .map(|(id, hours)| format!("{id} {hours}"));
    assert_eq!(odd.collect_vec(), ["day-2030-03-31 23", "day-2030-10-27 25"]);
    let owned = map.status.nodes.iter().map(|node| node.shards).minmax().into_option().unwrap();
    assert!(owned.1 - owned.0 <= 2, "{owned:?}");
}

#[test]
fn hours_weeks_and_months_start_where_a_calendar_has_them() {
    for (every, ids) in [
        ("6h", ["hour-2030-01-01-00", "hour-2030-01-01-06"]),
        ("1w", ["week-2029-12-31", "week-2030-01-07"]),
        ("3mo", ["month-2030-01", "month-2030-04"]),
    ] {
        assert_eq!(calendar(json!({"every": every, "ahead": 1})).ids(), ids);
    }
}

#[test]
fn hours_stay_covered_when_clocks_change_in_any_zone() {
    for (zone, start) in [
        ("America/Santiago", "2030-04-06"),
        ("Australia/Lord_Howe", "2030-10-05"),
        ("Europe/London", "2030-03-30"),
    ] {
        let mut map = calendar(json!({"every": "1h", "ahead": 1, "keep": 2, "timeZone": zone}));
        map.now = format!("{start}T00:00:00Z").parse().unwrap();
        for _ in 0..96 {
            map.wait(HOUR / 2).run().assert_settled();
            assert_eq!(
                map.holders(map.now.as_second() + 1700)[0].len(),
                2,
                "{zone} at {}",
                map.now
            );
        }
    }
}

#[test]
fn without_keep_nothing_is_retired() {
    let mut map = calendar(json!({"every": "1d", "ahead": 1}));
    (0..40).for_each(|_| _ = map.wait(DAY).run());
    assert_eq!((map.ids().len(), map.ids()[0]), (42, "day-2030-01-01"));
}

#[test]
fn a_roll_waits_for_the_migration_under_way_and_does_not_disturb_the_next() {
    let mut map = daily();
    map.edit(ring("abcd")).run_to(Step::DataCopied).set_up("d", false);
    let plan = map.status.migration.clone().unwrap().plan;
    assert_eq!(map.wait(DAY).run().status.migration.as_ref().unwrap().plan, plan);
    assert_eq!(map.days(), "03 04 05 06 07 08");

    map.set_up("d", true).run().assert_settled();
    assert_eq!(map.days(), "04 05 06 07 08 09");
    assert!(map.steps().iter().all(|step| !step.is_rollback()));

    map.wait(DAY).run_to(Step::DoubleWritesEnabled).wait(2 * DAY).run().assert_settled();
    assert_eq!(map.days(), "07 08 09 10 11 12");
    let outcomes = map.writes.iter().filter_map(|status| status.last_migration.as_ref());
    assert!(outcomes.map(|last| last.outcome).all(|outcome| outcome == Outcome::Completed));
}

#[test]
fn a_roll_needs_no_approval_but_a_change_of_ring_does() {
    let mut map = daily();
    map.steer(json!({"approval": "Manual"})).wait(DAY).run().assert_settled();
    assert_eq!(map.days(), "04 05 06 07 08 09");
    let plan = map.edit(ring("abcd")).run().status.plan_awaiting_approval.clone();
    assert_eq!(map.wait(DAY).run().status.plan_awaiting_approval, plan);
    map.steer(json!({"approvedPlan": plan.unwrap()})).run().assert_settled();
    assert_eq!(map.days(), "05 06 07 08 09 10");
}

#[test]
fn coverage_that_runs_out_is_degraded_until_the_roll_gets_through() {
    let mut map = daily();
    map.steer(json!({"paused": true})).wait(DAY).run();
    assert!(!map.status.is(Condition::DEGRADED));
    let degraded = map.wait(DAY).run().status.condition(Condition::DEGRADED).unwrap();
    assert_eq!((degraded.is_true(), &*degraded.reason), (true, "CoverageEnding"));
    assert!(degraded.message.contains("From 2030-01-09T00:00:00Z"), "{}", degraded.message);
    map.steer(json!({"paused": false})).run().assert_settled();
}

#[test]
fn a_jump_of_the_controllers_clock_retires_nothing() {
    let year = Duration::from_secs(365 * DAY);
    // Its own clock alone, and then the API server's with it, as on one host.
    for api_server_jumps in [false, true] {
        let mut map = daily();
        let right = map.now;
        map.now += year;
        map.other_clocks =
            Some(OtherClocks::new(if api_server_jumps { map.now } else { right }, right));
        assert!(map.run().days().starts_with("03 04 05 06 07 08"), "{}", map.days());

        (map.now, map.other_clocks) = (right, None);
        assert!(
            map.wait(DAY).run().assert_settled().days().starts_with("04 05 06 07 08 09"),
            "{}",
            map.days()
        );
    }
}

#[test]
fn nothing_is_retired_before_the_api_server_has_told_its_time() {
    let mut map = daily();
    let mut seen = map.wait(DAY).observation();
    seen.other_clocks = None;
    let migration = advance(&seen).status.migration.unwrap();
    assert_eq!((migration.discards, migration.move_count), (Vec::new(), 1));
}

#[test]
fn a_map_with_shards_changes_over_and_back_with_nothing_moved() {
    let noon = "2030-01-01T12:00:00Z".parse::<Timestamp>().unwrap().as_second();
    let shards = json!([
        {"id": "old", "start": 0, "end": noon - 86_401, "owners": ["c"]},
        {"id": "recent", "start": noon - 86_400, "end": noon - 1},
    ]);
    let mut map = Map::acknowledged(json!({"placement": "TimeRange", "shards": shards}));
    let before = map.edit(ring("abc")).run().owners();
    map.edit(json!({"shards": null, "partitions": {"every": "1d", "ahead": 1, "keep": 2}}));
    assert_eq!(map.run().assert_settled().days(), "old recent 01 02");
    assert!(before.iter().all(|(id, owners)| map.owners()[id] == *owners), "{:?}", map.owners());
    assert_eq!(map.status.shards[2].start, noon);
    (0..3).for_each(|_| _ = map.wait(DAY).run());
    assert_eq!(map.days(), "02 03 04 05");

    let listed = json!(
        map.status
            .shards
            .iter()
            .map(|it| json!({"id": it.id, "start": it.start, "end": it.end, "owners": it.owners}))
            .collect_vec()
    );
    map.edit(json!({"shards": listed, "partitions": null})).run().assert_ready();
    assert_eq!((map.steps(), &map.status.calendar), (Vec::new(), &None));
}

#[test]
fn a_shard_without_an_end_stalls_the_changeover_however_late_it_starts() {
    for start in [0, 2_000_000_000] {
        let shards = json!([{"id": "rest", "start": start, "end": i64::MAX.to_string()}]);
        let mut map = Map::acknowledged(json!({"placement": "TimeRange", "shards": shards}));
        map.edit(ring("a")).run().edit(json!({"shards": null, "partitions": {"every": "1d"}}));
        assert_eq!(map.run().assert_stalled("EndlessShard").ids(), ["rest"]);
    }
}

#[test]
fn an_immediate_map_without_a_ring_keeps_its_pins_in_the_changeover() {
    let shards = json!([{"id": "old", "start": 0, "end": 99, "owners": ["db0"]}]);
    let mut map = Map::new(json!({"placement": "TimeRange", "shards": shards}));
    map.run().edit(json!({"shards": null, "partitions": {"every": "1d"}})).run().assert_settled();
    assert_eq!(map.owners()["old"], ["db0"]);
}

#[test]
fn a_stored_time_that_is_ahead_of_every_clock_retires_nothing() {
    let mut map = daily();
    map.status.calendar.as_mut().unwrap().retired_as_of = Some(Timestamp::MAX);
    assert_eq!(map.run().assert_settled().days(), "03 04 05 06 07 08");
}

#[test]
fn a_controller_that_is_a_year_ahead_rolls_by_an_api_server_whose_readings_jitter() {
    let mut map = daily();
    let right = map.now;
    map.wait(365 * DAY);
    for seconds in [DAY + 1, DAY - 1, DAY + 5, 2 * DAY] {
        let told = right + Duration::from_secs(seconds);
        map.other_clocks = Some(OtherClocks::new(told, told));
        map.run().assert_settled();
    }
    assert_eq!(map.days(), "05 06 07 08 09 10");
}

#[test]
fn under_manual_approval_a_map_made_again_with_a_lower_keep_asks_before_it_deletes() {
    let mut map = daily();
    map.steer(json!({"approval": "Manual"})).recreate().edit(json!({"partitions": {"keep": 1}}));
    assert_eq!(map.run().assert_reconciling("AwaitingApproval").days(), "03 04 05 06 07 08");
    let plan = map.status.plan_awaiting_approval.clone();
    assert_eq!(map.steer(json!({"approvedPlan": plan})).run().days(), "05 06 07 08");
}

#[test]
fn a_shorter_period_retires_nothing_at_once_and_a_lower_keep_does() {
    let mut map = daily();
    map.edit(json!({"partitions": {"every": "1h"}})).run().assert_settled();
    assert_eq!(map.days(), "03 04 05 06 07 08");
    map.edit(json!({"partitions": {"every": "1d", "keep": 1}})).run().assert_settled();
    assert_eq!(map.days(), "05 06 07 08");
    assert!(map.events.iter().any(|it| it.note == "Retiring day-2030-01-03, day-2030-01-04."));
}

#[test]
fn taking_the_calendar_away_by_mistake_deletes_nothing() {
    let mut map = daily();
    map.edit(json!({"partitions": null})).run();
    assert!(map.status.is(Condition::STALLED));
    map.edit(json!({"partitions": {"every": "1d", "ahead": 2, "keep": 3}})).run().assert_settled();
    assert_eq!((map.days(), map.steps()), ("03 04 05 06 07 08".to_owned(), Vec::new()));
}

#[test]
fn a_map_made_again_adopts_the_partitions_of_its_nodes_and_rolls_on() {
    let mut map = daily();
    let before = map.owners();
    map.recreate().wait(DAY).run().assert_settled();
    assert_eq!((map.days(), map.announced("Adopted")), ("04 05 06 07 08 09".to_owned(), 1));
    assert!(map.owners().iter().all(|(id, owners)| before.get(id).is_none_or(|was| was == owners)));
}

#[test]
fn a_restored_status_catches_up_with_the_rolls_that_its_nodes_have_seen() {
    let mut map = daily();
    let backup = map.clone();
    let after = map.wait(DAY).run().owners();
    assert_eq!(map.restore(&backup).run().assert_settled().owners(), after);
}

#[test]
fn a_lost_store_is_filled_again_with_the_same_partitions() {
    let mut map = daily();
    let before = map.owners();
    map.wipe("a").run().wait(FILTER_LEASE.as_secs()).run().assert_settled();
    assert_eq!(map.owners(), before);
    assert!(map.writes.iter().filter_map(Status::step).contains(&Step::DataCopied));
}
