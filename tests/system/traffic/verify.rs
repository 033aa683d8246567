//! What shows in a map without `replication`: `Degraded`, and `shardmap verify`.

use nix::sys::signal::Signal;
use shardmap::engine::spec::Placement;

use super::workload::{Positions, Workload};
use super::*;
use crate::harness::{deployment::holds, run};

#[tokio::test]
async fn a_silent_node_is_named_although_it_shares_no_position() {
    let mut store = Deployment::empty().await;
    store.apply(&ring_map(2, 1));
    store.add_node(StoreKind::Folder, &[]).await;
    store.add_node(StoreKind::Folder, &[]).await;
    let before = store.settled().await;
    assert!(!holds(&before, "Degraded"));
    let verify = run(&mut store.namespace.shardmap(&["verify", MAP]), "").failure();
    assert!(verify.contains("no position of store has two holders"), "{verify}");

    store.nodes[1].daemon.process().signal(Signal::SIGSTOP);
    let status = store.status_when("Degraded", |status| holds(status, "Degraded")).await;
    assert!(
        status["summary"][1]
            .as_str()
            .unwrap()
            .starts_with("store-1 is silent: store-0's probe says"),
        "{status}"
    );
    assert!(holds(&status, "Ready") && status["sequence"] == before["sequence"]);
    let row = store.namespace.kubectl(&["get", "shardmaps", "--no-headers"]).success();
    assert_eq!(row.matches(" True ").count(), 2, "{row}");
    let series = format!(
        r#"shardmap_map_condition{{namespace="{}",name="store",condition="Degraded"}}"#,
        store.namespace.name
    );
    let controller = store.controller.as_ref().unwrap();
    eventually("the metric", async || (controller.metric(&series).await == 1.0).then_some(()))
        .await;

    store.nodes[1].daemon.process().signal(Signal::SIGCONT);
    store.status_when("its return", |status| !holds(status, "Degraded")).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn verify_names_and_mends_what_differs_and_takes_no_write_under_way_for_that() {
    let store = Deployment::start(StoreKind::Valkey, 2, &ring_map(2, 2)).await;
    let client = store.routers[0].client().await;
    fill(&client, 3000).await;
    let workload = Workload::start(&store, Positions::FromKey).await;
    let verify = |flags: &[&str]| {
        run(&mut store.namespace.shardmap(&[&["verify", MAP], flags].concat()), "")
    };
    assert!(verify(&[]).success().contains("no difference"));

    let later = jiff::Timestamp::now().as_microsecond().cast_unsigned() + 1_000_000;
    // Three writes that reached one holder: a value, a delete, and a key that the other has never had.
    for (node, key, value) in
        [(0, "key-1", Some("new")), (1, "key-2", None), (1, "un\x1bseen", Some("1"))]
    {
        let (mut node, fence) = node_client(&store, node).await;
        let record = proto::Record {
            position: Placement::Ring.position_of(key.as_bytes()).unwrap().unwrap(),
            key: key.into(),
            version: Some(proto::Version { time: later, writer: 0 }),
            value: value.map(Into::into),
            expires_at: None,
        };
        let request =
            proto::Request { fence: Some(fence), writes: vec![record], ..Default::default() };
        let mut replies = node.exchange(tokio_stream::once(request)).await.unwrap().into_inner();
        assert_eq!(replies.message().await.unwrap().unwrap().failure, None);
    }
    assert!(verify(&[]).failure().contains("mend them with --repair"));
    let found = verify(&["--repair", "-o", "json"]).success();
    let found: Value = serde_json::from_str(&found).unwrap();
    assert_eq!((&found["differingKeys"], &found["repairedKeys"]), (&json!(3), &json!(3)));
    assert!(found["differing"].to_string().contains(r"un\\x1bseen"), "{found}");
    assert!(verify(&[]).success().contains("no difference"));
    let values: Vec<Option<String>> =
        call_all(&client, ["key-1", "key-2", "un\x1bseen"].map(|key| format!("GET {key}"))).await;
    assert_eq!(values, [Some("new".to_owned()), None, Some("1".to_owned())]);
    workload.finish().await;
}
