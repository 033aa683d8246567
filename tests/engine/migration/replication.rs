//! Who is left out and when, what `Degraded` says, and the switch.

use serde_json::json;
use shardmap::engine::{
    migration::Proposal,
    protocol::Unroutable,
    status::{Condition, Step},
};

use super::map::{Map, pinned};

pub fn replicated(owners: &[&str]) -> Map {
    let mut map = Map::settled(owners);
    map.edit(json!({"replication": {}})).run().assert_ready();
    map
}

impl Map {
    /// The node stops, and all the others find it silent.
    pub fn fail(&mut self, node: &str) -> &mut Self {
        self.set_up(node, false).accuse("abcd", node).accuse(node, "").run()
    }

    /// The node says that it is stopping, and does.
    fn stop(&mut self, node: &'static str) -> &mut Self {
        self.report(node);
        self.members.get_mut(node).unwrap().report.failure = Some("it is stopping".to_owned());
        self.set_up(node, false)
    }

    pub fn revive(&mut self, node: &str) -> &mut Self {
        self.set_up(node, true).accuse("abcd", "").run()
    }

    fn out_of_sync(&self) -> String {
        self.status.out_of_sync.iter().map(|listed| &*listed.node).collect()
    }

    fn degraded(&self) -> &str {
        &self.status.condition(Condition::DEGRADED).unwrap().message
    }

    fn min_in_sync(&self) -> Option<u32> {
        self.status.replication.map(|replication| replication.min_in_sync)
    }
}

#[test]
fn without_replication_a_silent_node_is_named_and_nothing_else_changes() {
    let mut map = Map::settled(&["ab"]);
    let sequence = map.status.sequence;
    map.fail("b").assert_ready();
    assert_eq!(map.degraded(), r#"b is silent: a's probe says "timed out"."#);
    assert_eq!(
        (map.status.sequence, map.status.format_version, map.announced("NodeSilent")),
        (sequence, 1, 1)
    );
    assert!(!map.revive("b").status.is(Condition::DEGRADED));
}

#[test]
fn the_node_with_most_accusers_leaves_and_one_that_cannot_be_spared_takes_no_other_with_it() {
    let mut map = replicated(&["ab", "bc", "cd", "da"]);
    map.accuse("acd", "b").accuse("b", "acd").run();
    assert_eq!(map.out_of_sync(), "b");

    map.accuse("ad", "bc").accuse("c", "abd").run();
    assert_eq!(map.out_of_sync(), "b");
    assert!(
        map.degraded().starts_with("c is silent, and writes still need it: "),
        "{}",
        map.degraded()
    );
}

#[test]
fn of_two_that_stop_together_the_first_one_back_stays_in_sync() {
    for (first, other) in [("a", "b"), ("b", "a")] {
        for is_killed in [false, true] {
            let mut map = replicated(&["ab"]);
            map.accuse("b", "a").stop("b");
            _ = if is_killed { map.set_up("a", false) } else { map.accuse("a", "b").stop("a") };
            assert_eq!(map.run().out_of_sync(), "");

            map.set_up(first, true).accuse(first, "").run();
            assert_eq!(map.out_of_sync(), "", "it has not looked for the other yet");
            assert_eq!(map.accuse(first, other).run().out_of_sync(), other);
        }
    }
}

/// It may be cut off, and answers reads with no lease from a node that it takes for left out.
#[test]
fn a_node_cannot_return_while_a_peer_that_is_still_needed_is_silent() {
    let mut map = replicated(&["abc"]);
    map.fail("a").set_up("b", false).set_up("a", true).accuse("ac", "b").run();
    assert!(map.degraded().ends_with("a is out of sync, and cannot return without b."));

    map.strike("b").run().wait(1).run();
    assert_eq!(map.degraded(), "b has lost its store, and has yet to rejoin.");
    map.wipe("b").revive("b").assert_ready();
    assert_eq!(map.degraded(), "");
}

#[test]
fn a_node_that_shares_no_position_with_its_accuser_is_named_and_stays() {
    let mut map = replicated(&["ab", "cd"]);
    assert_eq!(map.accuse("a", "c").run().out_of_sync(), "");
    assert!(map.degraded().starts_with("c is silent"));
}

#[test]
fn a_node_stays_out_while_it_cannot_reach_a_peer() {
    let mut map = replicated(&["ab"]);
    map.fail("b").accuse("b", "a").accuse("a", "").set_up("b", true).run();
    assert_eq!(map.status.out_of_sync[0].returning_sequence, None);
    assert_eq!(map.revive("b").out_of_sync(), "");
}

#[test]
fn a_node_that_flaps_waits_twice_as_long_each_time_until_it_has_stayed() {
    let mut map = replicated(&["ab"]);
    let mut wait_after = |seconds_up| {
        map.wait(seconds_up).fail("b").revive("b");
        (0..)
            .find(|_| map.out_of_sync().is_empty() || !map.wait(1).run().ready().is_true())
            .unwrap()
    };
    assert_eq!(
        [0, 1, 1, 1, 1, 1, 1, 1, 14, 15].map(&mut wait_after),
        [0, 1, 2, 4, 8, 16, 32, 60, 60, 0]
    );
}

#[test]
fn the_default_follows_the_fewest_holders_and_rises_only_once_they_have_the_data() {
    let mut map = replicated(&["abc", "ab"]);
    assert_eq!(map.min_in_sync(), Some(1));
    map.edit(pinned(&["abc", "abd"])).run_to(Step::SourcesReleased);
    assert_eq!(map.min_in_sync(), Some(1));
    assert_eq!(map.run().assert_ready().min_in_sync(), Some(2));

    map.edit(json!({"replication": {"minInSync": 4}})).run().assert_stalled("InvalidSpec");
    assert!(
        map.ready()
            .message
            .contains("spec.replication.minInSync: it is 4, but some positions have only 3")
    );
    assert_eq!(map.fail("a").out_of_sync(), "a");

    map.edit(json!({"replication": {"minInSync": 3}})).run().assert_ready();
    assert!(map.status.summary.iter().any(|line| line.starts_with("minInSync stays 2 until")));
}

#[test]
fn it_stays_off_until_every_node_supports_it() {
    let mut map = Map::settled(&["ab"]);
    map.set_up("b", false).members.get_mut("b").unwrap().report.format_version = 2;
    map.edit(json!({"replication": {}})).run().assert_ready();
    assert_eq!(map.min_in_sync(), None);
    assert!(map.status.summary[1].ends_with("upgrade b."), "{:?}", map.status.summary);
    assert_eq!(map.revive("b").min_in_sync(), Some(1));
}

#[test]
fn a_layout_that_relies_on_stale_nodes_waits_for_them() {
    let mut map = replicated(&["ab", "cd"]);
    map.set_up("b", false).set_up("d", false).accuse("ac", "bd").run();
    assert_eq!(map.out_of_sync(), "bd");
    map.edit(pinned(&["ab", "cd", "bd"])).run().assert_reconciling("AwaitingInSync");
    map.accuse("ac", "d").set_up("b", true).run().assert_ready();
}

#[test]
fn a_strike_that_leaves_too_few_copies_stops_writes_and_not_reads() {
    let mut map = Map::settled(&["ab"]);
    map.edit(json!({"replication": {"minInSync": 2}})).run().strike("b");
    let view = map.view();
    assert_eq!(view.primary(0), Err(Unroutable::TooFewInSync(0)));
    assert_eq!(view.readers(0).unwrap()[..], ["a"]);
}

#[test]
fn a_strike_in_mid_migration_prefers_a_whole_target_to_a_stale_source() {
    let mut map = replicated(&["ab"]);
    map.fail("b").edit(pinned(&["cd"])).run_to(Step::TargetFiltersUpdated).strike("a");
    assert_eq!(map.holders(0), ["cd", "cd"]);
    map.run().assert_ready();
}

#[test]
fn a_recovery_of_the_last_copy_in_sync_takes_the_stale_one_too() {
    let mut map = replicated(&["ab"]);
    map.fail("b").wipe("a").revive("b").wait(60).run().assert_stalled("StoreMissing");
    assert_eq!(map.status.out_of_sync[0].returning_sequence, None);
    let proposal = Proposal::of(&map.observation(), &["a".to_owned()]).unwrap();
    assert_eq!(proposal.request.stores.keys().collect::<Vec<_>>(), ["a", "b"]);
}

#[test]
fn an_adoption_without_a_store_that_could_have_left_another_out_needs_a_person() {
    let mut map = replicated(&["ab"]);
    map.set_up("a", false).recreate().run().declare_lost("a").run().wait(60).run();
    map.assert_stalled("InSyncCopyLost");
}
