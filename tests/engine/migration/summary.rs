//! What a status says to people.

use serde_json::json;
use shardmap::engine::status::Step;

use super::map::{Map, pinned, ring};

fn summary(map: &Map) -> String {
    map.status.summary.join("\n")
}

fn replicated_ring() -> Map {
    let mut spec = ring("abc");
    spec["placement"] = json!("Ring");
    spec["ring"]["replicas"] = json!(2);
    Map::acknowledged(spec)
}

fn total_share(map: &Map) -> f64 {
    let shares = map.status.nodes.iter().map(|node| node.share.trim_end_matches('%'));
    shares.map(|share| share.parse::<f64>().unwrap()).sum::<f64>().round()
}

#[test]
fn a_first_layout_speaks_of_no_moves_and_of_no_way_back() {
    let mut map = replicated_ring();
    map.run_to(Step::Planned);
    assert_eq!(map.status.summary[1], "This is the first layout, so there is no data to move.");
    assert!(!summary(&map).contains("revert") && !summary(&map).contains("declare-lost"));
    assert!(summary(map.run()).ends_with("took 0s and had no data to move."));
}

#[test]
fn an_immediate_plan_says_that_no_data_is_copied() {
    let mut map = Map::new(pinned(&["a", "b"]));
    map.run().edit(pinned(&["c", "b"])).run_to(Step::DataCopied);
    let plan = "The plan reassigns 1 range, or 50% of the positions. No data is copied";
    assert!(summary(&map).contains(plan), "{}", summary(&map));
    assert!(summary(map.run()).ends_with("reassigned 50% of the positions."));
    assert!(map.writes.iter().all(|status| !status.summary.join(" ").contains("move")));
}

#[test]
fn shares_add_up_to_a_whole_even_if_an_earlier_release_wrote_them() {
    let mut map = replicated_ring();
    assert_eq!(total_share(map.run()), 100.0);
    let settled = map.status.clone();
    map.status.nodes.iter_mut().for_each(|node| node.share = "66.7%".to_owned());
    assert_eq!(map.run().status, settled);
}

#[test]
fn declare_lost_is_advised_only_while_there_is_a_store_to_declare() {
    let mut map = Map::migrating(&["ab"], &["abc"], Step::DataCopied);
    map.steer(json!({"progressDeadlineSeconds": 30}));
    assert!(summary(map.set_up("a", false).run()).contains("declare-lost"));

    map.strike("a").run().wait(60).run();
    let mut repairing = Map::settled(&["ab"]);
    repairing.steer(json!({"progressDeadlineSeconds": 30})).strike("a").run();
    assert!(!summary(&repairing).contains("revert"), "{}", summary(&repairing));
    repairing.wait(60).run().assert_stalled("ProgressDeadlineExceeded");
    for summary in [summary(&map), summary(&repairing)] {
        assert!(summary.contains("or take it out of the spec"), "{summary}");
        assert!(!summary.contains("declare-lost"), "{summary}");
    }
}
