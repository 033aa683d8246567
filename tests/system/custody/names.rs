//! Nodes that run under a name which is not theirs to use.

use std::process::Command;

use redis::AsyncTypedCommands;
use serde_json::json;

use crate::harness::deployment::{Deployment, MAP, StoreKind, ring};
use crate::harness::{Process, eventually, run};

async fn one_node() -> Deployment {
    Deployment::start(StoreKind::Folder, 1, &json!({"placement": "Ring", "ring": ring([0], 1)}))
        .await
}

fn another(store: &Deployment, name: &str) -> Process {
    let folder = store.path("another").display().to_string();
    let args = ["node", "--map", MAP, "--name", name, "--store", &folder, "--listen=127.0.0.1:0"];
    store.namespace.daemon(&args)
}

#[tokio::test]
async fn a_second_process_under_one_name_yields_to_the_one_with_the_data_and_says_why() {
    let mut store = one_node().await;
    let mut client = store.routers[0].client().await;
    client.set("key", "value").await.unwrap();
    let before = store.settled().await;

    let mut second = another(&store, "store-0");
    assert!(!second.exit().await.success());
    let (log, first) = (second.log(), &mut store.nodes[0].daemon);
    let cause = format!(r#"another process, at "127.0.0.1:{}""#, first.port);
    assert!(log.contains(&cause) && log.contains("correct --name"), "{log}");
    // Each of these lines stands for one write.
    assert!(log.matches("another process has reported").count() <= 10, "{log}");
    assert!(first.process.as_mut().unwrap().is_running());

    assert_eq!(store.settled().await["nodes"], before["nodes"]);
    assert_eq!(client.get("key").await.unwrap().as_deref(), Some("value"));
}

#[tokio::test]
async fn a_process_on_a_copy_of_the_store_never_reports_while_the_original_serves() {
    let mut store = one_node().await;
    store.routers[0].client().await.set("key", "value").await.unwrap();
    run(Command::new("cp").arg("-r").args(["store-0", "another"].map(|it| store.path(it))), "")
        .success();

    let mut twin = another(&store, "store-0");
    assert!(!twin.exit().await.success());
    assert!(twin.log().contains("another process, at"), "{}", twin.log());
    assert!(!store.nodes[0].daemon.process().log().contains("another process"));

    store.nodes[0].daemon.process = None;
    let _successor = another(&store, "store-0");
    let mut client = store.routers[0].client().await;
    assert_eq!(
        eventually("the copy to serve", async || client.get("key").await.ok()).await.unwrap(),
        "value"
    );
}

#[tokio::test]
async fn a_node_warns_that_its_name_is_not_in_the_map_and_is_unready_once_it_is_declared_lost() {
    let store = one_node().await;
    let warning = another(&store, "stroe-0").logged("has no node of this name").await;
    assert!(["WARN", "stroe-0", "store-0"].iter().all(|it| warning.contains(it)), "{warning}");

    let node = &store.nodes[0].daemon;
    assert!(!node.process().log().contains("has no node of this name"));
    store.routers[0].client().await.set("key", "value").await.unwrap();
    node.ready().await;
    let declare = ["declare-lost", MAP, "store-0", "--accept-data-loss"];
    run(&mut store.namespace.shardmap(&declare), "").success();
    node.process().logged("so it serves nothing").await;
    let unready = async || Some(node.process().page("/readyz").await).filter(|page| page.0 == 503);
    assert!(eventually("the node to be unready", unready).await.1.contains("declared lost"));
    assert_eq!(node.process().page("/healthz").await.0, 200);
}
