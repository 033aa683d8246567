//! A person goes on from stores as they are.

use super::*;

/// The stopped stores of `from` under new nodes in another namespace, which have no map yet.
async fn staging(from: &mut Deployment, kind: Kind, nodes: usize) -> Deployment {
    from.stop_nodes().await;
    let mut staging = Deployment::unstarted(kind, nodes).await;
    for index in 0..from.nodes.len().min(nodes) {
        mirror(from.volume(index), staging.volume(index));
    }
    staging.start_nodes().await;
    staging
}

#[tokio::test]
async fn replicas_that_each_lack_other_writes_end_up_equal_with_the_newest() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(RDB), 2, 2).await;
    for (index, line) in ["SET only-in-1 yes", "SET in-neither yes"].into_iter().enumerate() {
        deployment.nodes[index].valkey.as_ref().unwrap().call::<()>(&["SAVE"]).await;
        call::<()>(&client, line).await.unwrap();
    }
    deployment.kill_nodes();
    deployment.start_nodes().await;
    deployment.all_are_quarantined().await;
    deployment.stalled("StoreMissing").await;
    assert_eq!(count_errors(&deployment.hasty_client().await).await, KEYS);

    let refused = deployment.cli(&["recover", MAP], "no\n");
    assert_says(&refused.stdout, "store-1  may lack its last writes  this map, at sequence 8");
    assert_says(&refused.stdout, "Writes that none of them has are missing");
    assert_says(&refused.failure(), "nothing was changed");
    assert_says(&deployment.cli(&["recover", MAP, "store-0"], "").failure(), "store-1 is missing");
    assert_says(&deployment.cli(&["recover", MAP, "x"], "").failure(), "has no node \"x\"");
    assert_eq!(deployment.status().await.sequence, 8);

    deployment.cli(&["recover", MAP], "yes\n").success();
    deployment.namespace.ready(MAP).await;
    assert_says(&deployment.cli(&["recover", MAP], "").failure(), "no node doubts its store");
    let check = async || {
        assert_filled(&client, KEYS).await;
        assert_eq!(call(&client, "EXISTS only-in-1").await, Ok(1));
        assert_eq!(call(&client, "EXISTS in-neither").await, Ok(0));
    };
    deployment.with_each_node_down(check).await;
}

#[tokio::test]
async fn an_old_copy_brings_back_no_key_that_a_trusted_holder_has_deleted() {
    let mut deployment = Deployment::unstarted(Kind::Folder, 2).await;
    deployment.apply(&json!({"shards": [
        {"id": "own", "start": 0, "end": 9, "owners": ["store-0"]},
        {"id": "shared", "start": 10, "end": 19, "owners": ["store-0", "store-1"]},
    ]}));
    deployment.nodes[1].daemon.args.push("--tombstone-grace-seconds=1".into());
    deployment.start_nodes().await;
    deployment.settled().await;
    let client = deployment.patient_client().await;
    call::<()>(&client, "MSET 1 old 11 old 12 old").await.unwrap();
    deployment.back_up(0, "old");
    call_all::<()>(&client, ["DEL 11", "SET 12 new"].map(String::from)).await;
    let purged = async || deployment.nodes[1].daemon.process().metric("shardmap_node_purged").await;
    eventually("the tombstone to go", async || (purged().await > 0.0).then_some(())).await;

    deployment.stop_node(0).await;
    deployment.restore(0, "old");
    deployment.start_node(0).await;
    deployment.stalled("StoreMissing").await;
    assert_says(&deployment.recover(&[]).await, "Positions 10..19 have a trusted holder");
    deployment.nodes[1].daemon.process = None;
    let found: Vec<Option<String>> = call(&client, "MGET 1 11 12").await.unwrap();
    assert_eq!(found, [Some("old".into()), None, Some("new".into())]);
}

#[tokio::test]
async fn a_backup_from_before_a_migration_is_put_where_its_keys_now_belong() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(RDB), 3, 2).await;
    deployment.stop_nodes().await;
    (0..3).for_each(|index| deployment.back_up(index, "old"));
    deployment.start_nodes().await;
    let mut reshuffled = ring_map(3, 2);
    reshuffled["ring"]["vnodes"] = 7.into();
    deployment.migrate(&reshuffled).await;

    deployment.stop_nodes().await;
    (0..3).for_each(|index| deployment.restore(index, "old"));
    deployment.start_nodes().await;
    deployment.all_are_quarantined().await;
    deployment.recover(&[]).await;
    deployment.with_each_node_down(async || assert_filled(&client, KEYS).await).await;

    let mut records = 0;
    for node in &deployment.nodes {
        records += node.valkey.as_ref().unwrap().stored_keys().await;
    }
    assert_eq!(records, 2 * KEYS);
}

#[tokio::test]
async fn a_new_cluster_over_restored_dumps_deletes_nothing() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(RDB), 2, 1).await;
    for node in &deployment.nodes {
        node.valkey.as_ref().unwrap().call::<()>(&["SAVE"]).await;
    }
    deployment.kill_nodes();
    deployment.namespace.kubectl(&["delete", "shardmaps,shardmembers", "--all"]).success();
    deployment.apply(&ring_map(2, 1));
    deployment.start_nodes().await;
    deployment.all_are_quarantined().await;

    assert_says(&deployment.stalled("UnclaimedData").await, "shardmap recover");
    assert_eq!(count_errors(&deployment.hasty_client().await).await, KEYS);
    assert_says(&deployment.recover(&[]).await, "an earlier map of this name");
    assert_filled(&client, KEYS).await;
}

async fn another_maps_data_is_taken_over_under_another_layout(kind: Kind) {
    let (mut production, _) = Deployment::filled(kind, 2, 1).await;
    let mut staging = staging(&mut production, kind, 3).await;
    staging.apply(&ring_map(3, 2));
    staging.stalled("UnclaimedData").await;
    for index in 0..3 {
        staging.report_where(index, |it| it.quarantine.is_some() || it.sequence == 1).await;
    }

    let owner = format!("{}/{MAP}/store-1", production.namespace.name);
    assert_says(&staging.recover(&[]).await, &owner);
    let client = staging.patient_client().await;
    staging.with_each_node_down(async || assert_filled(&client, KEYS).await).await;
    assert!(staging.status().await.is(Condition::READY));
}

#[tokio::test]
async fn another_maps_folders_are_taken_over() {
    another_maps_data_is_taken_over_under_another_layout(Kind::Folder).await;
}

#[tokio::test]
async fn another_maps_dumps_are_taken_over() {
    another_maps_data_is_taken_over_under_another_layout(Kind::Valkey(RDB)).await;
}

#[tokio::test]
async fn what_the_stores_cannot_give_is_refused_or_named() {
    let (mut production, _) = Deployment::filled(Kind::Folder, 2, 1).await;
    let staging = staging(&mut production, Kind::Folder, 1).await;
    let shard = json!({"id": "all", "start": 0, "end": 99, "owners": ["store-0"]});
    let refusal = async |spec: Value| {
        staging.namespace.kubectl(&["delete", "shardmaps,shardmembers", "--all"]).success();
        staging.apply(&spec);
        staging.stalled("UnclaimedData").await;
        staging.cli(&["recover", MAP], "")
    };
    assert_says(&refusal(json!({"shards": [shard]})).await.failure(), "placed by Ring");
    assert_says(&refusal(ring_map(1, 1)).await.stdout, "are in none of these stores");
}

#[tokio::test]
async fn a_server_that_other_maps_share_holds_no_new_map_up() {
    let (mut first, _) = Deployment::filled(Kind::Valkey(&[]), 1, 1).await;
    let url = first.nodes[0].store.clone();
    let beside_it = async |flags: &[&str]| {
        let mut other = Deployment::unstarted(Kind::Folder, 1).await;
        let node = &mut other.nodes[0];
        node.daemon.args.iter_mut().find(|arg| **arg == node.store).unwrap().clone_from(&url);
        node.daemon.args.extend(flags.iter().map(ToString::to_string));
        other.apply(&ring_map(1, 1));
        other.start_nodes().await;
        other
    };
    beside_it(&[]).await.settled().await;

    first.nodes[0].daemon.process = None;
    beside_it(&["--own-store-only"]).await.settled().await;
    let wary = beside_it(&[]).await;
    assert_says(&wary.stalled("UnclaimedData").await, "--own-store-only");
    first.start_node(0).await;
    wary.settled().await;
}

#[tokio::test]
async fn a_store_that_was_declared_lost_brings_its_range_back() {
    let (mut deployment, client) = Deployment::filled(Kind::Folder, 2, 1).await;
    deployment.stop_node(0).await;
    deployment.cli(&["declare-lost", MAP, "store-0", "--accept-data-loss"], "").success();
    let advice = deployment.stalled("DataLost").await;
    assert!(advice.find("shardmap recover").unwrap() < advice.find("discardRanges").unwrap());

    deployment.start_node(0).await;
    deployment.report_where(0, |report| report.quarantine.is_some()).await;
    deployment.recover(&[]).await;
    assert_filled(&client, KEYS).await;
}

#[tokio::test]
async fn a_crash_in_mid_copy_is_recovered_and_the_migration_done_again() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(RDB), 1, 1).await;
    deployment.add_node(StoreKind::Folder, &[]).await;
    let mut slow = ring_map(2, 1);
    slow["migration"] = json!({"maxBytesPerSecond": 1});
    deployment.apply(&slow);
    deployment.namespace.status_where(MAP, |status| status.is("DoubleWritesEnabled")).await;
    deployment.report_where(0, |report| report.sequence == 11).await;
    deployment.nodes[0].valkey.as_ref().unwrap().call::<()>(&["SAVE"]).await;
    deployment.kill_nodes();
    deployment.start_nodes().await;
    deployment.stalled("StoreMissing").await;

    deployment.apply(&ring_map(2, 1));
    deployment.recover(&[]).await;
    assert_filled(&client, KEYS).await;
}

#[tokio::test]
async fn a_backup_keeps_what_belongs_on_another_node_until_that_has_answered() {
    let (mut deployment, client) = Deployment::filled(Kind::Folder, 1, 1).await;
    deployment.back_up(0, "old");
    deployment.add_node(StoreKind::Folder, &[]).await;
    deployment.migrate(&ring_map(2, 1)).await;
    deployment.kill_nodes();
    deployment.restore(0, "old");
    deployment.empty_volume(1);
    deployment.start_node(0).await;
    deployment.stalled("StoreMissing").await;
    deployment.cli(&["recover", MAP, "--yes"], "").success();
    deployment.report_where(0, waits_for("store-1")).await;

    deployment.start_node(1).await;
    deployment.stalled("StoreMissing").await;
    deployment.recover(&[]).await;
    assert_filled(&client, KEYS).await;
}

#[tokio::test]
async fn the_store_of_a_node_that_is_down_is_not_taken_for_a_backup() {
    let (mut deployment, _) = Deployment::filled(Kind::Folder, 2, 1).await;
    deployment.stop_nodes().await;
    mirror(deployment.volume(1), deployment.volume(0));
    deployment.start_node(0).await;
    deployment.stalled("StoreMissing").await;
    let refusal = deployment.cli(&["recover", MAP, "--yes"], "").failure();
    assert_says(&refusal, "store-0 has the store of store-1");
}

#[tokio::test]
async fn an_earlier_maps_dump_is_merged_into_a_map_that_is_in_use() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(RDB), 2, 2).await;
    deployment.stop_nodes().await;
    deployment.back_up(0, "old");
    (0..2).for_each(|index| deployment.empty_volume(index));
    deployment.namespace.kubectl(&["delete", "shardmaps,shardmembers", "--all"]).success();
    deployment.start_nodes().await;
    deployment.migrate(&ring_map(2, 2)).await;
    call::<()>(&client, "SET late 1").await.unwrap();

    deployment.stop_node(0).await;
    deployment.restore(0, "old");
    deployment.start_node(0).await;
    deployment.stalled("ForeignData").await;
    assert_says(&deployment.cli(&["recover", MAP, "--yes"], "").failure(), "name the nodes");
    deployment.recover(&["store-0"]).await;
    let check = async || {
        assert_filled(&client, KEYS).await;
        assert_eq!(call(&client, "GET late").await, Ok(1));
    };
    deployment.with_each_node_down(check).await;
}

#[tokio::test]
async fn replicas_that_are_full_and_equal_are_recovered() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(RDB), 2, 2).await;
    for node in &deployment.nodes {
        node.valkey.as_ref().unwrap().call::<()>(&["SAVE"]).await;
    }
    deployment.kill_nodes();
    for node in &mut deployment.nodes {
        let valkey = node.valkey.as_mut().unwrap();
        valkey.restart().await;
        valkey.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    }
    deployment.start_nodes().await;
    deployment.all_are_quarantined().await;
    deployment.recover(&[]).await;
    assert_filled(&client, KEYS).await;
}
