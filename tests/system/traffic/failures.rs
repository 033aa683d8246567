//! What clients see when a node or the control plane is gone.

use shardmap::api::ShardMember;

use super::*;
use crate::harness::{free_port, run};

const KEYS: usize = 300;

#[tokio::test]
async fn reads_survive_a_dead_replica_and_declaring_it_lost_brings_writes_back() {
    let mut deployment = Deployment::start(StoreKind::Folder, 2, &ring_map(2, 2)).await;
    let client = deployment.routers[0].client().await;
    fill(&client, KEYS).await;

    deployment.nodes[1].daemon.process = None;
    assert_filled(&client, KEYS).await;
    let refusal = call::<()>(&client, "SET late 1").await.unwrap_err().to_string();
    assert!(refusal.contains("store-1"), "{refusal}");

    run(&mut deployment.namespace.shardmap(&["declare-lost", MAP, "store-1"]), "").success();
    eventually("writes to work", async || call::<()>(&client, "SET late 2").await.ok()).await;
    let other = deployment.routers[1].client().await;
    assert_eq!(call(&other, "GET late").await, Ok(2));
    assert_filled(&other, KEYS).await;
}

#[tokio::test]
async fn a_restarted_valkey_is_filled_again_from_its_replica() {
    let mut deployment = Deployment::start(StoreKind::Valkey, 2, &ring_map(2, 2)).await;
    let client = deployment.routers[0].client().await;
    fill(&client, KEYS).await;

    deployment.nodes[1].valkey.as_mut().unwrap().restart().await;
    assert_filled(&client, KEYS).await;
    let copied = |status: &Value| status["lastMigration"]["bytesCopied"].as_u64() > Some(0);
    deployment.status_when("the copy", copied).await;
    deployment.settled().await;

    deployment.nodes[0].daemon.process = None;
    assert_filled(&client, KEYS).await;
}

#[tokio::test]
async fn the_only_holder_being_down_is_an_error_and_its_restart_loses_nothing() {
    let mut deployment = Deployment::start(StoreKind::Folder, 1, &ring_map(1, 1)).await;
    let client = deployment.routers[0].client().await;
    fill(&client, KEYS).await;

    deployment.controller = None;
    deployment.nodes[0].daemon.process = None;
    call::<Option<u64>>(&client, "GET key-1").await.unwrap_err();

    deployment.nodes[0].daemon.restart(&deployment.namespace);
    eventually("reads to work", async || call::<()>(&client, "GET key-1").await.ok()).await;
    assert_filled(&client, KEYS).await;
}

#[tokio::test]
async fn a_member_that_is_unreadable_or_an_impostor_misleads_no_router() {
    let mut deployment = Deployment::start(StoreKind::Folder, 1, &ring_map(1, 1)).await;
    fill(&deployment.routers[0].client().await, KEYS).await;
    // The controller would remove them.
    deployment.controller = None;
    for (name, status) in [
        ("unreadable", json!({"held": {"layout": {"shards": ["nonsense"]}}})),
        ("zz-impostor", json!({"address": format!("127.0.0.1:{}", free_port())})),
    ] {
        let mut member = json!(ShardMember::of(MAP, "store-0"));
        (member["metadata"]["name"], member["status"]) = (name.into(), status);
        deployment.namespace.apply(&member.to_string());
        let patch = ["patch", "shardmember", name, "--subresource=status", "--type=merge", "-p"];
        deployment.namespace.kubectl(&[&patch[..], &[&member.to_string()]].concat()).success();
    }
    assert_filled(&deployment.add_router(&[]).await.client().await, KEYS).await;
}
