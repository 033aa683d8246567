//! One map's trouble is not another's.

use serde_json::json;

use super::{fixture::*, relay::Relay};
use crate::harness::eventually;

#[tokio::test]
async fn a_map_that_cannot_be_parsed_stops_no_other() {
    let mut test = Fixture::without_controller().await;
    let spec = json!({"shards": shards("a:0:9")});
    test.put("broken", &spec).await;
    let patch = json!({"status": {"migration": {"target": {"shards": ["nonsense"]}}}}).to_string();
    let args = ["patch", "shardmap/broken", "--subresource=status", "--type=merge", "-p", &patch];
    test.kubectl(&args).success();

    test.controller = Some(test.namespace.controller());
    assert!(test.warning("ReconcileFailed").await.contains("nonsense"));
    assert_eq!(placed(&test.settle(&spec).await), "a:0:9");
    assert!(test.process().metric(r#"shardmap_reconciles_total{result="error"}"#).await >= 1.0);
}

#[tokio::test]
async fn a_member_that_cannot_be_parsed_counts_as_silent() {
    let test = Fixture::new().await;
    test.put(MAP, &acknowledged("a:0:9:n0,n1")).await;
    test.report("n1", 1).await;
    test.status_where(MAP, |status| waiting_for(status) == ["n0"]).await;
    let patch = json!({"status": {"held": {"layout": {"shards": ["nonsense"]}}}}).to_string();
    let args = ["patch", "shardmember/events.n1", "--subresource=status", "--type=merge", "-p"];
    test.kubectl(&[&args[..], &[&patch]].concat()).success();

    test.process().logged("ShardMember events.n1 cannot be read").await;
    test.report("n0", 1).await;
    test.status_where(MAP, |status| waiting_for(status) == ["n1"]).await;
    test.kubectl(&["delete", "shardmember/events.n1"]).success();
    test.report_until_ready().await;
}

#[tokio::test]
async fn a_map_whose_write_hangs_holds_up_no_other() {
    let mut test = Fixture::without_controller().await;
    let relay = Relay::new(&test).await;
    relay.pass_only(|request| !request.contains("/shardmaps/slow/status"));
    test.controller = Some(relay.controller(&test, &[]));
    let spec = json!({"shards": shards("a:0:9")});
    test.put("slow", &spec).await;
    let was_read = || relay.take_requests().iter().any(|line| line.contains("/shardmaps/slow"));
    eventually("a pass over the slow map", async || was_read().then_some(())).await;

    test.settle(&spec).await;
    assert_eq!(test.status("slow").await, None);
}

#[tokio::test]
async fn a_confined_controller_asks_for_nothing_outside_its_namespace() {
    let mut test = Fixture::without_controller().await;
    let relay = Relay::new(&test).await;
    test.controller = Some(relay.controller(&test, &["--leader-elect"]));
    test.settle(&acknowledged("a:0:9:n0")).await;
    let (requests, inside) = (relay.take_requests(), format!("/namespaces/{}/", test.name));
    // Anyone may ask for the version, whose answer tells the API server's time.
    let is_allowed = |line: &String| line.contains(&inside) || line.starts_with("GET /version ");
    assert!(requests.len() > 8 && requests.iter().all(is_allowed), "{requests:#?}");
}

#[tokio::test]
async fn a_status_from_a_later_release_is_left_alone() {
    let test = Fixture::new().await;
    test.settle(&json!({"shards": shards("a:0:9")})).await;
    let patch = json!({"status": {"formatVersion": 1000}}).to_string();
    let args = ["patch", "shardmap/events", "--subresource=status", "--type=merge", "-p", &patch];
    test.kubectl(&args).success();
    let edit = test.put(MAP, &json!({"shards": shards("b:0:9")})).await;
    test.process().logged("a later release wrote").await;
    assert_eq!(test.map().await.status, edit.status);
}
