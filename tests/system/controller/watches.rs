//! Lists and watches that are never answered, and what the probes say meanwhile.

use redis::AsyncTypedCommands;
use serde_json::{Value, json};
use shardmap::engine::status::Report;

use super::{fixture::*, relay::Relay};
use crate::harness::deployment::{Deployment, StoreKind, ring};
use crate::harness::{Process, eventually};

fn one_node() -> Value {
    json!({"placement": "Ring", "ring": ring([0], 1)})
}

async fn probes(daemon: &Process) -> (u16, u16) {
    (daemon.page("/healthz").await.0, daemon.page("/readyz").await.0)
}

async fn probes_become(daemon: &Process, wanted: (u16, u16)) {
    let what = format!("the probes to give {wanted:?}");
    eventually(&what, async || (probes(daemon).await == wanted).then_some(())).await;
}

#[tokio::test]
async fn every_daemon_gives_up_on_a_list_that_is_never_answered_and_lists_again() {
    let mut store = Deployment::empty().await;
    let relay = Relay::new(&store.namespace).await;
    // Each daemon's first list of each kind, and none of the later ones.
    let mut swallowed = 0;
    relay.pass_only(move |request| {
        let is_list = request.contains("limit=500");
        swallowed += usize::from(is_list);
        !is_list || swallowed > 3 + 2 + 2
    });
    store.controller = Some(relay.controller(&store.namespace, &[]));
    store.apply(&one_node());
    store.add_node(StoreKind::Folder, &[&relay.flag()]).await;
    let node = store.nodes[0].daemon.process();
    node.logged("opened the store").await;
    assert_eq!(probes(node).await, (200, 503));

    let mut client = store.add_router(&[&relay.flag()]).await.client().await;
    store.settled().await;
    client.set("key", "value").await.unwrap();
    for daemon in [store.controller.as_ref().unwrap(), store.nodes[0].daemon.process()] {
        assert!(daemon.log().contains("no answer from the API server"));
        probes_become(daemon, (200, 200)).await;
    }
}

#[tokio::test]
async fn a_dead_watch_misses_no_change_and_fails_a_probe_but_an_outage_restarts_nobody() {
    let mut store = Deployment::empty().await;
    let relay = Relay::new(&store.namespace).await;
    store.controller = Some(relay.controller(&store.namespace, &[]));
    store.apply(&one_node());
    store.add_node(StoreKind::Folder, &[&relay.flag()]).await;
    store.settled().await;
    let mut client = store.add_router(&[&relay.flag()]).await.client().await;
    client.set("key", "value").await.unwrap();
    // The members of `events` come on the first page of a list, and these on later ones.
    add_bulky_members(&store.namespace, "later", 5).await;
    let (node, router) = (&store.nodes[0].daemon, &store.routers[0]);
    let test = Fixture { namespace: store.namespace.clone(), controller: None };
    test.settle(&acknowledged("a:0:9:n0")).await;

    relay.pass_only(|request| !request.contains("watch=true"));
    relay.cut();
    relay.mend();
    let controller = store.controller.as_ref().unwrap();
    controller.logged("cannot watch").await;
    let uid = test.map().await.metadata.uid.unwrap();
    test.send("n0", &Report::new(&uid, "an-empty-store", 0)).await;
    test.stalled("StoreMissing").await;
    probes_become(controller, (503, 503)).await;
    for daemon in [node.process(), router.process()] {
        probes_become(daemon, (503, 200)).await;
        assert!(daemon.page("/healthz").await.1.contains("is dead"));
    }

    relay.cut();
    for daemon in [node.process(), router.process()] {
        probes_become(daemon, (200, 200)).await;
    }
    assert_eq!(client.get("key").await.unwrap().as_deref(), Some("value"));
    relay.pass_only(|_| true);
    relay.mend();
    probes_become(controller, (200, 200)).await;
}

#[tokio::test]
async fn a_map_is_reconciled_now_and_then_though_nothing_has_changed() {
    let mut test = Fixture::without_controller().await;
    let args = ["controller", "--watch-namespace", &test.name, "--resync-seconds=1"];
    test.controller = Some(test.daemon(&args));
    test.settle(&json!({"shards": shards("a:0:9")})).await;
    let passes = async || test.process().metric("shardmap_reconciles_total").await;
    let (map, before) = (test.map().await, passes().await);
    eventually("more passes", async || (passes().await >= before + 5.0).then_some(())).await;
    assert_eq!(test.map().await, map);
}
