//! What a person sees through kubectl.

use serde_json::json;
use shardmap::engine::status::Step;

use super::fixture::*;

const MANIFEST: &str = "
apiVersion: shardmap.dev/v1alpha1
kind: ShardMap
metadata: {name: events, labels: {team: storage}}
spec:
  shards: [{id: a, start: 0, end: 50}, {id: b, start: 10, end: 20}, {id: c, start: 51, end: 99}]
  ring: {nodes: [{name: n0}, {name: n1}, {name: n2}], replicas: 3}
";

fn words(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_fresh_map_is_not_healthy_until_a_controller_has_settled_it() {
    let mut test = Fixture::without_controller().await;
    test.kubectl_with(&["apply", "-f", "-"], MANIFEST).success();
    let status = test.map().await.status.unwrap();
    assert_eq!((status.observed_generation, status.conditions), (-1, vec![]));

    test.controller = Some(test.namespace.controller());
    test.kubectl(&["wait", "--for=condition=Ready", "--timeout=120s", "shardmap/events"]).success();
    let table = test.kubectl(&["get", "smap"]).success();
    let rows: Vec<String> = table.lines().map(words).collect();
    assert_eq!(rows[0], "NAME SHARDS DROPPED NODES STEP READY DEGRADED MESSAGE AGE");
    assert!(rows[1].starts_with("events 2 1 3 True 2 shards on 3 nodes."), "{table}");
}

#[tokio::test]
async fn status_writes_leave_the_users_fields_and_their_ownership_alone() {
    let mut test = Fixture::without_controller().await;
    test.apply(MANIFEST);
    let before = test.map().await;
    test.controller = Some(test.namespace.controller());
    test.ready(MAP).await;

    let after = test.map().await;
    assert_eq!((after.spec, after.metadata.labels), (before.spec, before.metadata.labels));
    let managers = after.metadata.managed_fields.unwrap();
    assert!(managers.contains(&before.metadata.managed_fields.unwrap()[0]), "{managers:?}");
}

#[tokio::test]
async fn describe_ends_with_what_moves_who_is_late_and_what_to_do() {
    let test = Fixture::new().await;
    test.settle(&acknowledged("a:0:99:old")).await;
    test.put(MAP, &acknowledged("a:0:99:new")).await;
    let sequence = test.report_until_step(Step::DataCopied).await.sequence;
    test.report("old", sequence).await;
    test.status_where(MAP, |status| waiting_for(status) == ["new"]).await;

    let text = test.kubectl(&["describe", "shardmap", MAP]).success();
    let (summary, events) = text.split_once("Summary:").unwrap().1.split_once("Events:").unwrap();
    assert!(summary.lines().skip(1).all(|line| line.starts_with("    ")), "{summary}");
    for phrase in ["DataCopied", "Waiting for new", "99", "old", "revert the spec"] {
        assert!(summary.contains(phrase), "no {phrase:?} in {summary}");
    }
    assert!(events.contains("DoubleWritesEnabled"), "{events}");

    let row = words(&test.kubectl(&["get", "shardmap", MAP, "--no-headers"]).success());
    assert!(row.starts_with("events 1 0 1 DataCopied False"), "{row}");
    let late = ["get", "shardmembers", "--no-headers", "--field-selector=spec.node=old"];
    let row = words(&test.kubectl(&late).success());
    assert!(row.starts_with(&format!("events.old events old {sequence} store-of-old")), "{row}");
}

#[tokio::test]
async fn a_member_cannot_be_handed_to_another_node() {
    let test = Fixture::new().await;
    test.put(MAP, &acknowledged("a:0:99:n0")).await;
    test.report("n0", 0).await;
    let patch = json!({"spec": {"node": "n1"}}).to_string();
    let refusal = test.kubectl(&["patch", "shardmember/events.n0", "--type=merge", "-p", &patch]);
    assert!(refusal.failure().contains("shardMap and node are immutable"));
}

#[tokio::test]
async fn a_settled_ring_is_short_to_describe_and_shows_no_count_of_shards() {
    let test = Fixture::new().await;
    for names in [["n0", "n1", "n2"], ["n0", "n1", "n3"]] {
        let ring = json!({"nodes": names.map(|name| json!({"name": name})), "replicas": 2});
        let spec =
            json!({"placement": "Ring", "ring": ring, "migration": {"mode": "Acknowledged"}});
        let status = test.settle(&spec).await;
        assert!(status.last_migration.unwrap().move_count > 20);

        let describe = ["describe", "shardmap", MAP, "--show-events=false"];
        let text = test.kubectl(&describe).success();
        // kubectl gives each condition six lines, and `kubectl wait` needs all eleven.
        assert!(text.lines().count() <= 11 * 6 + 90, "{text}");
        let row = words(&test.kubectl(&["get", "shardmap", MAP, "--no-headers"]).success());
        assert!(row.starts_with("events 0 3 True False A ring of 3 nodes."), "{row}");
    }
}
