//! A node and its Valkey both restart, so neither remembers how far the other had come.

use shardmap::engine::status::Cause;

use super::*;

#[tokio::test]
async fn a_clean_stop_keeps_the_store_whichever_stops_first() {
    for settings in [AOF, RDB] {
        let (mut deployment, client) = Deployment::filled(Kind::Valkey(settings), 2, 1).await;
        let before = deployment.store_ids().await;
        for round in 0..2 {
            deployment.stop_node(round).await;
            let other = &mut deployment.nodes[1 - round];
            other.valkey.as_mut().unwrap().stop().await;
            other.daemon.process.take().unwrap().terminate().await;

            deployment.start_nodes().await;
            assert_filled(&client, KEYS).await;
            fill(&client, KEYS).await;
        }
        assert_eq!((deployment.store_ids().await, deployment.status().await.sequence), (before, 8));
    }
}

#[tokio::test]
async fn a_clean_stop_that_the_api_server_did_not_hear_of_keeps_the_store() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(RDB), 1, 1).await;
    let running = deployment.report_where(0, |report| report.sequence == 8).await;
    deployment.stop_nodes().await;
    let patch = json!([{"op": "add", "path": "/status", "value": running}]).to_string();
    let member = ["patch", "shardmember", "store.store-0", "--subresource=status", "--type=json"];
    deployment.namespace.kubectl(&[&member[..], &["-p", &patch]].concat()).success();

    deployment.start_nodes().await;
    assert_filled(&client, KEYS).await;
}

#[tokio::test]
async fn the_snapshot_of_an_earlier_clean_stop_does_not_pass_for_a_clean_one() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(RDB), 1, 1).await;
    deployment.stop_nodes().await;
    deployment.start_nodes().await;
    call::<()>(&client, "SET late 1").await.unwrap();
    deployment.kill_nodes();
    deployment.start_nodes().await;

    deployment.stalled("StoreMissing").await;
    call::<Option<u8>>(&deployment.hasty_client().await, "GET late").await.unwrap_err();
    assert_says(&deployment.recover(&[]).await, "is an older copy");
    assert_filled(&client, KEYS).await;
}

#[tokio::test]
async fn a_promoted_replica_is_noticed_after_its_backlog_is_gone() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(Valkey::DURABLE), 1, 1).await;
    let settings = [Valkey::DURABLE, &["--repl-backlog-ttl", "1"]].concat();
    let (replica, primary) =
        (Valkey::start(&settings).await, deployment.nodes[0].valkey.as_ref().unwrap());
    primary.call::<()>(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]).await;
    replica.call::<()>(&["REPLICAOF", "127.0.0.1", &primary.port.to_string()]).await;
    let says = async |text| replica.call::<String>(&["INFO"]).await.contains(text).then_some(());
    eventually("the replica to sync", async || says("master_link_status:up").await).await;
    replica.call::<()>(&["REPLICAOF", "NO", "ONE"]).await;
    call::<()>(&client, "SET late 1").await.unwrap();

    deployment.kill_nodes();
    eventually("the backlog to go", async || says("second_repl_offset:-1").await).await;
    let node = &mut deployment.nodes[0];
    *node.daemon.args.iter_mut().find(|arg| **arg == node.store).unwrap() = replica.url();
    node.daemon.restart(&deployment.namespace);
    let report = deployment.report_where(0, |report| report.quarantine.is_some()).await;
    assert_eq!(report.quarantine.unwrap().cause, Cause::Unverified);
    deployment.stalled("StoreMissing").await;
}

#[tokio::test]
async fn a_deleted_index_is_rebuilt_and_costs_no_record() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(&[]), 1, 1).await;
    let index = format!("shardmap:{}/{MAP}/store-0:index", deployment.namespace.name);
    deployment.nodes[0].valkey.as_ref().unwrap().call::<()>(&["DEL", &index]).await;
    call::<()>(&client, "SET late 1").await.unwrap();

    deployment.add_node(StoreKind::Folder, &[]).await;
    let elsewhere = json!({"placement": "Ring", "ring": {"nodes": [{"name": "store-1"}]}});
    deployment.migrate(&elsewhere).await;
    assert_filled(&client, KEYS).await;
}

#[tokio::test]
async fn a_clean_stop_does_not_wait_for_a_server_that_is_busy_saving() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(RDB), 1, 1).await;
    let node = &mut deployment.nodes[0];
    let valkey = node.valkey.as_mut().unwrap();
    valkey.call::<()>(&["CONFIG", "SET", "rdb-key-save-delay", "2500000"]).await;
    let stop_the_node = async {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        let blocked = call::<()>(&client, "GET key-0");
        _ = tokio::time::timeout(std::time::Duration::from_millis(200), blocked).await;
        node.daemon.process.take().unwrap().terminate().await;
    };
    tokio::join!(valkey.stop(), stop_the_node);

    deployment.start_nodes().await;
    assert_filled(&deployment.patient_client().await, KEYS).await;
}
