//! Maps without members.

use serde_json::json;
use shardmap::engine::ring::Ring;
use shardmap::engine::status::{Status, Step};

use super::fixture::*;

#[tokio::test]
async fn shards_are_rebalanced_as_they_are_added_and_removed() {
    let test = Fixture::new().await;
    for (asked, expected) in [
        ("a:0:50 b:10:60 c:20:70", "a:0:50 b:10:60 c:51:70"),
        ("a:0:50 b:10:60 c:20:70 d:90:99", "a:0:50 b:10:60 c:51:89 d:90:99"),
        ("b:10:60 c:20:70 d:90:99", "b:10:60 c:20:89 d:90:99"),
        ("", ""),
    ] {
        let status = test.settle(&json!({"limit": 2, "shards": shards(asked)})).await;
        assert_eq!(placed(&status), expected);
    }
}

#[tokio::test]
async fn bounds_stay_exact_over_all_of_i64() {
    let test = Fixture::new().await;
    let shards = json!([
        {"id": "low", "start": i64::MIN.to_string(), "end": "9007199254740993"},
        {"id": "high", "start": 0, "end": i64::MAX.to_string()},
    ]);
    let status = test.settle(&json!({"shards": shards})).await;
    let expected = format!("low:{}:9007199254740993 high:9007199254740994:{}", i64::MIN, i64::MAX);
    assert_eq!(placed(&status), expected);
}

#[tokio::test]
async fn a_new_node_takes_only_the_shards_that_the_ring_gives_it() {
    let test = Fixture::new().await;
    let text: String = (0..40).map(|index| format!("s{index}:{index}:{index} ")).collect();
    let spec = |names| json!({"shards": shards(&text), "ring": {"nodes": nodes(names)}});
    let before = test.settle(&spec("n0 n1 n2")).await;
    let after = test.settle(&spec("n0 n1 n2 n3")).await;

    let ring = Ring::with_nodes(128, ["n0", "n1", "n2", "n3"]);
    for (was, is) in before.shards.iter().zip(&after.shards) {
        assert_eq!(is.owners, ring.owners(&is.id, 1).to_vec());
        assert_eq!(is.filter_version > was.filter_version, is.owners == ["n3"], "{is:?}");
    }
    assert!(after.node("n3").unwrap().shards > 0);
}

#[tokio::test]
async fn a_ring_map_versions_the_filters_of_its_nodes() {
    let test = Fixture::new().await;
    let spec = |names| json!({"placement": "Ring", "ring": {"nodes": nodes(names)}});
    let before = test.settle(&spec("a b")).await;
    let after = test.settle(&spec("a b c")).await;
    let version = |node| after.node(node).unwrap().filter_version.unwrap();
    assert!(before.sequence < version("c") && version("c") < version("a"), "{:?}", after.nodes);
    assert_eq!(version("a"), version("b"));
}

#[tokio::test]
async fn a_watch_sees_target_filters_then_routing_then_source_filters() {
    let test = Fixture::new().await;
    let before = test.settle(&json!({"shards": shards("a:0:49 b:50:99 c:100:199")})).await;
    let edit = test.put(MAP, &json!({"shards": shards("a:0:29 b:30:99 c:100:199")})).await;
    let after = test.ready(MAP).await;
    let history = test.history(&edit).await;
    assert_one_ordered_migration(&history);
    assert_eq!(history.len(), 8);

    let first = |check: &dyn Fn(&Status) -> bool| history.iter().position(check).unwrap();
    let done = |step: Step| first(&|status| status.is(step.name()));
    let switched = first(&|status| placed(status) == placed(&after));
    assert!(done(Step::TargetFiltersUpdated) < switched && switched < done(Step::SourcesReleased));

    let version = |status: &Status, index: usize| status.shards[index].filter_version;
    let sequence = |step| history[first(&|status| status.step() == Some(step))].sequence;
    assert_eq!(version(&history[switched], 1), sequence(Step::TargetFiltersUpdated), "b gains");
    let rebuilt = first(&|status| version(status, 0) != version(&before, 0));
    assert_eq!(rebuilt, done(Step::SourceFiltersRebuilt), "a loses");
    assert_eq!(version(&after, 0), sequence(Step::SourceFiltersRebuilt));
    assert_eq!(version(&after, 2), version(&before, 2), "c is untouched");
    assert_eq!(after.condition("DataCopied").unwrap().reason, "Unacknowledged");
}

#[tokio::test]
async fn each_step_is_an_event_and_a_dropped_shard_a_warning() {
    let test = Fixture::new().await;
    let status = test.settle(&json!({"shards": shards("wide:0:99 narrow:10:20")})).await;
    assert_eq!(status.dropped_shards[0].id, "narrow");
    let note = test.warning("ShardDropped").await;
    assert!(note.contains("narrow") && note.contains("wide"), "{note}");

    let events = test.events_through("Migrated").await;
    let reasons = events.iter().map(|event| event.reason.as_deref().unwrap());
    let steps: Vec<&str> = reasons.filter(|&reason| reason != "ShardDropped").collect();
    assert_eq!(steps[..7], Step::ALL.map(Step::name));
}

#[tokio::test]
async fn a_spec_that_cannot_be_carried_out_leaves_the_last_good_layout() {
    let test = Fixture::new().await;
    let good = json!({"limit": 2, "shards": shards("only:0:99")});
    let before = test.settle(&good).await;
    test.put(MAP, &json!({"limit": 2, "minDepth": 2, "shards": shards("only:0:49")})).await;
    let message = test.stalled("UnsatisfiableRanges").await;
    assert!(message.contains("49"), "{message}");
    assert_eq!(test.warning("UnsatisfiableRanges").await, message);
    assert_eq!(test.status(MAP).await.unwrap().shards, before.shards);
    assert_eq!(test.settle(&good).await.sequence, before.sequence);
}

#[tokio::test]
async fn a_time_map_warns_by_itself_when_its_coverage_nears_its_end() {
    let test = Fixture::new().await;
    let now = jiff::Timestamp::now().as_second();
    // The notice is as long as the last shard, so it falls due in a few seconds.
    let text = format!("now:0:{} last:{}:{}", now + 2, now + 3, now + 3600);
    test.settle(&json!({"placement": "TimeRange", "shards": shards(&text)})).await;
    assert!(test.warning("CoverageEnding").await.contains("shardmap roll"));
}
