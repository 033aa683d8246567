//! A store is lost.

use serde_json::json;
use shardmap::engine::{
    migration::{FILTER_LEASE, advance},
    protocol::{Duty, Refusal, Standing, Unroutable, View},
    status::Step::{self, *},
};

use super::map::{Map, pinned, ring};

const LEASE: u64 = FILTER_LEASE.as_secs();

/// The range moves from a to b, and back again in the steps of a rollback.
fn in_step(step: Step) -> Map {
    if !step.is_rollback() {
        return Map::migrating(&["a", "c"], &["b", "c"], step);
    }
    let mut map = in_step(RoutingSwitched);
    map.edit(pinned(&["a", "c"])).run_to(step);
    map
}

#[test]
fn a_wiped_replica_is_struck_after_one_lease_and_filled_again() {
    let mut map = Map::settled(&["ab"]);
    map.wipe("a").run().assert_reconciling("StoreLost");
    assert_eq!(map.standing("a"), Standing::WrongStore);
    assert_eq!(map.next().recheck_at, Some(map.now + FILTER_LEASE));
    assert_eq!(map.wait(LEASE - 1).run().holders(5), ["ab", "ab"]);

    map.wait(1).run_to(DataCopied);
    assert_eq!(map.holders(5), ["b", "ab"]);
    map.run().assert_ready();
    assert_eq!((map.status.store_id("a"), map.announced("StoreLost")), (Some("a-store+"), 1));
}

#[test]
fn a_cached_report_strikes_nobody() {
    let mut map = Map::settled(&["ab"]);
    map.wipe("a").report("a");
    let mut seen = map.observation();
    seen.members_are_fresh = false;
    let next = advance(&seen);
    assert!(next.needs_fresh_members);
    assert_eq!(next.status, map.status);
}

#[test]
fn a_controller_that_has_just_started_waits_a_lease_on_its_own_clock() {
    let mut map = Map::settled(&["ab"]);
    map.wipe("a").run().wait(100);
    let mut seen = map.observation();
    seen.watching_since = map.now;
    assert_eq!(advance(&seen).status.shards[0].owners, ["a", "b"]);
}

#[test]
fn a_declaration_about_another_store_or_one_taken_back_in_time_strikes_nobody() {
    let mut map = Map::settled(&["ab"]);
    map.declare_lost("a").run().assert_reconciling("StoreLost");
    map.members.get_mut("a").unwrap().lost_store_id = Some("another".to_owned());
    map.wait(LEASE).run().assert_ready();
    assert_eq!(map.status.sequence, 8);
}

#[test]
fn a_struck_node_rejoins_only_with_another_store() {
    let mut map = Map::settled(&["ab"]);
    map.strike("a").set_up("a", true).run().assert_reconciling("Migrating");
    assert_eq!((map.status.step(), map.standing("a")), (Some(Planned), Standing::WrongStore));
    map.wipe("a").run().assert_ready();
}

#[test]
fn losing_the_source_loses_the_range_unless_the_target_is_whole() {
    let outcomes = [
        (Planned, ["lost", "lost"]),
        (DoubleWritesEnabled, ["lost", "lost"]),
        (DataCopied, ["lost", "lost"]),
        (TargetFiltersUpdated, ["b", "b"]),
        (RoutingSwitched, ["b", "b"]),
        (SourcesReleased, ["", "b"]),
        (SourceFiltersRebuilt, ["", "b"]),
        (RoutingRestored, ["b", "b"]),
        (TargetsReleased, ["lost", "lost"]),
    ];
    for (step, holders) in outcomes {
        assert_strike(step, "a", holders);
    }
}

#[test]
fn losing_the_target_leaves_the_range_with_its_source_until_that_is_released() {
    let outcomes = [
        (DoubleWritesEnabled, ["a", "a"]),
        (DataCopied, ["a", "a"]),
        (TargetFiltersUpdated, ["a", "a"]),
        (RoutingSwitched, ["a", "a"]),
        (SourcesReleased, ["a", "lost"]),
        (SourceFiltersRebuilt, ["a", "lost"]),
        (RoutingRestored, ["a", "a"]),
        (TargetsReleased, ["a", "a"]),
    ];
    for (step, holders) in outcomes {
        assert_strike(step, "b", holders);
    }
}

fn assert_strike(step: Step, node: &str, holders: [&str; 2]) {
    let mut map = in_step(step);
    let sequence = map.status.sequence;
    map.strike(node);
    assert_eq!(map.holders(5), holders, "in {step}");
    assert_eq!((map.status.step(), map.status.sequence), (Some(step), sequence + 1));
    for survivor in ["a", "b", "c"] {
        assert_eq!(map.view().duty(survivor), Duty::Nothing, "{survivor} in {step}");
    }

    map.wipe(node).set_up(node, true).run();
    match holders.contains(&"lost") {
        true => map.assert_stalled("DataLost"),
        false => map.assert_ready(),
    };
}

#[test]
fn a_target_that_is_wiped_before_its_store_is_recorded_has_lost_nothing() {
    let mut map = in_step(Planned);
    map.report("b");
    map.reconcile();
    map.wipe("b").run().assert_ready();
    assert_eq!(map.announced("StoreLost"), 0);
}

#[test]
fn a_copy_that_is_done_but_paused_stands_in_for_its_source() {
    let mut map = in_step(DataCopied);
    map.steer(json!({"paused": true})).run().strike("a");
    assert_eq!(map.holders(5), ["b", "b"]);
    assert!(map.status.is(DataCopied.name()));
}

#[test]
fn a_node_that_is_cut_off_takes_writes_until_they_leave_out_a_store_that_has_served_reads() {
    let steps = [DoubleWritesEnabled, DataCopied, TargetFiltersUpdated, RoutingSwitched];
    let steps = steps.into_iter().chain([SourcesReleased, RoutingRestored, TargetsReleased]);
    let cases = itertools::iproduct!(steps, [("a", "b"), ("b", "a")], [false, true]);
    let mut refused = Vec::new();
    for (step, (cut_off, other), is_reverted) in cases {
        let mut map = in_step(step);
        let own = map.view();
        let admit = |later: View| {
            let writers = later.all_writers([5]);
            let is_sent = writers.iter().any(|node| node == cut_off);
            is_sent.then(|| own.admit_write(later.sequence(), [5], &writers))
        };
        map.report(cut_off);
        if is_reverted {
            map.edit(pinned(&["a", "c"]));
        }
        let later = map.set_up(cut_off, false).run().view();
        assert!(admit(later.clone()).is_none_or(|it| it.is_ok()), "{step} {cut_off}");

        if later.readers(5).unwrap().contains(&other)
            && let Some(answer) = admit(map.strike(other).view())
        {
            assert_eq!(answer, Err(Refusal::HolderLeftOut), "{step} {cut_off}");
            refused.push((step, cut_off));
        }
    }
    // In these the cut-off node's own status has it serve the reads itself.
    assert!(refused.contains(&(TargetFiltersUpdated, "a")));
    assert!(refused.contains(&(RoutingSwitched, "b")));
}

#[test]
fn a_lost_range_fails_requests_until_the_spec_discards_it() {
    let mut map = Map::settled(&["a", "b"]);
    map.strike("a").wipe("a").set_up("a", true).run().assert_stalled("DataLost");
    assert_eq!(map.view().readers(5), Err(Unroutable::Lost(5)));
    assert_eq!(map.view().writers(5), Err(Unroutable::Lost(5)));
    assert_eq!(map.view().readers(15).unwrap().concat(), "b");

    map.edit(pinned(&["c", "b"])).run().assert_stalled("DataLost");
    map.steer(json!({"discardRanges": [{"start": 0, "end": 9}]})).run().assert_ready();
}

#[test]
fn a_struck_node_of_a_ring_hands_its_keys_to_nobody() {
    let mut map = Map::acknowledged(json!({"placement": "Ring"}));
    let before = map.edit(ring("abc")).run().view();
    let after = map.strike("a").assert_stalled("DataLost").view();
    for position in (0..i64::from(u32::MAX)).step_by(1 << 24) {
        let owners = before.readers(position).unwrap();
        let expected = if owners[0] == "a" { Err(Unroutable::Lost(position)) } else { Ok(owners) };
        assert_eq!(after.readers(position), expected);
    }
}
