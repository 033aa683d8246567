//! What earlier releases stored must still open, and mean the same. Never edit these files: add
//! others when a format gains a version.

use std::fs;

use serde_json::{Value, json};
use shardmap::engine::{
    arrangement::Arrangement,
    plan::Plan,
    protocol::{Standing, State, agent::Ledger},
    status::Step,
};

use super::map::Map;

fn path(name: &str) -> String {
    format!("{}/tests/fixtures/status/v1/{name}.json", env!("CARGO_MANIFEST_DIR"))
}

fn read(name: &str) -> Value {
    serde_json::from_str(&fs::read_to_string(path(name)).unwrap()).unwrap()
}

/// Whether `now` has all that `stored` has. Later releases may add fields.
fn keeps(now: &Value, stored: &Value) -> bool {
    match (now, stored) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, value)| keeps(&now[key], value)),
        (Value::Array(now), Value::Array(stored)) => {
            now.len() == stored.len() && now.iter().zip(stored).all(|(a, b)| keeps(a, b))
        }
        _ => now == stored,
    }
}

/// The map in a fixture, with nodes that have the stores that it records.
fn open(name: &str) -> Map {
    let stored = read(name);
    let mut map = Map::new(stored["spec"].clone());
    map.status = serde_json::from_value(stored["status"].clone()).unwrap();
    assert!(keeps(&json!(map.status), &stored["status"]), "{name} loses a field");
    map
}

#[test]
fn a_status_stored_in_any_step_carries_on_from_that_step() {
    for step in Step::ALL.into_iter().chain([Step::RoutingRestored, Step::TargetsReleased]) {
        let mut map = open(step.name());
        map.run().assert_ready();
        let rest: Vec<_> = std::iter::successors(Some(step), |step| step.next()).collect();
        assert_eq!(map.steps(), rest);
    }
}

#[test]
fn a_stored_settled_status_starts_no_migration() {
    for name in ["settled", "ring", "adopted"] {
        let mut map = open(name);
        let sequence = map.status.sequence;
        assert_eq!(map.run().assert_ready().status.sequence, sequence, "{name}");
    }
}

#[test]
fn a_stored_lost_range_stays_lost() {
    assert_eq!(open("lost").run().assert_stalled("DataLost").holders(5), ["lost", "lost"]);
}

#[test]
fn a_node_goes_on_from_its_stored_state() {
    let stored = read("node-state");
    let state: State = serde_json::from_value(stored.clone()).unwrap();
    assert!(keeps(&json!(state), &stored));
    assert!(state.finished);

    let mut map = open("DataCopied");
    map.nodes.get_mut("c").unwrap().state = Some(state);
    assert_eq!(map.standing("c"), Standing::Current);
    map.run().assert_ready();
}

/// Nodes keep digests, and users keep plan ids in Git.
#[test]
fn digests_and_plan_ids_never_change() {
    let digest = |name| Arrangement::of(&open(name).spec).unwrap().digest();
    assert_eq!(digest("settled"), "6857e0c2aa5db9a7");
    assert_eq!(digest("ring"), "46fdc086248e9df3");
    assert_eq!(Plan::id(&digest("settled"), &digest("Planned")), "plan-96d933ca5087");
}

#[test]
fn a_recovery_stored_in_format_2_carries_on() {
    let (mut map, stored) = (open("../v2/recovering"), read("../v2/node-state"));
    let state: State = serde_json::from_value(stored.clone()).unwrap();
    assert!(keeps(&json!(state), &stored));
    assert_eq!(map.status.check(), Ok(()));

    map.wipe("a").wipe("b").nodes.get_mut("a").unwrap().state = Some(state);
    assert_eq!(map.standing("a"), Standing::Current);
    assert_eq!(map.run().assert_ready().announced("Recovered"), 1);
}

#[test]
fn a_node_that_is_out_of_sync_in_format_3_stays_so_until_it_has_caught_up() {
    let (mut map, stored) = (open("../v3/out-of-sync"), read("../v3/node-state"));
    let state: State = serde_json::from_value(stored.clone()).unwrap();
    assert!(keeps(&json!(state), &stored));
    assert_eq!(map.status.check(), Ok(()));

    map.nodes.get_mut("a").unwrap().state = Some(state);
    assert_eq!(map.standing("a"), Standing::Current);
    assert_eq!(map.fail("b").assert_ready().status.out_of_sync[0].node, "b");
    assert_eq!(map.revive("b").status.out_of_sync, []);
}

#[test]
fn an_exclusive_handover_in_format_4_carries_on_and_so_does_its_agent() {
    let (mut map, stored) = (open("../v4/activating"), read("../v4/agent-ledger"));
    let ledger: Ledger = serde_json::from_value(stored.clone()).unwrap();
    assert!(keeps(&json!(ledger), &stored));

    map.nodes.get_mut("a").unwrap().state = ledger.state;
    assert_eq!(map.standing("a"), Standing::Current);
    assert_eq!(map.run().assert_ready().announced("Migrated"), 1);
}
