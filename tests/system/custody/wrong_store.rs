//! A missed mount, swapped volumes and an older copy cost no key, and need no person.

use shardmap::engine::migration::FILTER_LEASE;
use shardmap::engine::status::Cause;

use super::*;

async fn a_missed_mount_stalls_until_the_volume_is_back(kind: Kind, replicas: usize) {
    let (mut deployment, client) = Deployment::filled(kind, 2, replicas).await;
    let (before, hasty) = (deployment.store_ids().await, deployment.hasty_client().await);
    deployment.stop_nodes().await;
    for index in 0..replicas {
        deployment.back_up(index, "right");
        deployment.empty_volume(index);
    }
    deployment.start_nodes().await;

    assert_says(&deployment.stalled("StoreMissing").await, "shardmap recover");
    tokio::time::sleep(FILTER_LEASE * 3 / 2).await;
    assert!(count_errors(&hasty).await > 0);
    assert_eq!(deployment.store_ids().await, before);

    for index in 0..replicas {
        deployment.stop_node(index).await;
        deployment.restore(index, "right");
    }
    deployment.start_nodes().await;
    deployment.namespace.ready(MAP).await;
    assert_filled(&client, KEYS).await;
    assert_eq!(deployment.store_ids().await, before);
}

#[tokio::test]
async fn the_only_copy_is_not_struck_for_an_empty_folder() {
    a_missed_mount_stalls_until_the_volume_is_back(Kind::Folder, 1).await;
}

#[tokio::test]
async fn no_replica_is_struck_when_all_have_an_empty_valkey() {
    a_missed_mount_stalls_until_the_volume_is_back(Kind::Valkey(RDB), 2).await;
}

#[tokio::test]
async fn a_running_node_goes_on_when_its_server_gets_its_volume_back() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(AOF), 1, 1).await;
    deployment.nodes[0].valkey.as_mut().unwrap().stop().await;
    deployment.back_up(0, "right");
    deployment.empty_volume(0);
    deployment.nodes[0].valkey.as_mut().unwrap().restart().await;
    deployment.stalled("StoreMissing").await;

    deployment.nodes[0].valkey.as_mut().unwrap().stop().await;
    deployment.restore(0, "right");
    deployment.nodes[0].valkey.as_mut().unwrap().restart().await;
    deployment.namespace.ready(MAP).await;
    assert_filled(&client, KEYS).await;
}

#[tokio::test]
async fn a_struck_store_that_returns_is_kept_until_its_replica_answers() {
    let (mut deployment, client) = Deployment::filled(Kind::Folder, 2, 2).await;
    let before = deployment.store_ids().await;
    deployment.stop_node(0).await;
    deployment.cli(&["declare-lost", MAP, "store-0"], "").success();
    deployment.namespace.status_where(MAP, |status| status.nodes[0].store_id.is_none()).await;

    // For all that anybody knows, this is now the last copy.
    deployment.stop_node(1).await;
    deployment.start_node(0).await;
    assert!(!deployment.report_where(0, waits_for("store-1")).await.quarantine.unwrap().empty);

    deployment.start_node(1).await;
    deployment.refilled(0, &before[0]).await;
    deployment.with_each_node_down(async || assert_filled(&client, KEYS).await).await;
}

#[tokio::test]
async fn a_replica_is_not_struck_while_the_other_is_down() {
    let (mut deployment, client) = Deployment::filled(Kind::Folder, 2, 2).await;
    deployment.stop_nodes().await;
    deployment.back_up(0, "right");
    (0..2).for_each(|index| deployment.empty_volume(index));
    deployment.start_node(0).await;
    let calls = |status: &Status| status.summary[0].contains("store-1 must show");
    deployment.namespace.status_where(MAP, calls).await;

    deployment.stop_node(0).await;
    deployment.restore(0, "right");
    deployment.start_nodes().await;
    deployment.namespace.ready(MAP).await;
    assert_filled(&client, KEYS).await;
}

#[tokio::test]
async fn a_source_keeps_its_records_while_the_only_target_is_dead() {
    let (mut deployment, client) = Deployment::filled(Kind::Folder, 1, 1).await;
    deployment.add_node(StoreKind::Folder, &[]).await;
    let mut held = ring_map(2, 1);
    held["migration"] = json!({"holdSourcesSeconds": 3600});
    deployment.apply(&held);
    deployment.namespace.status_where(MAP, |status| status.is("RoutingSwitched")).await;
    deployment.nodes[1].daemon.process = None;
    deployment.apply(&ring_map(2, 1));
    deployment.report_where(0, waits_for("store-1")).await;

    deployment.cli(&["declare-lost", MAP, "store-1", "--accept-data-loss"], "").success();
    deployment.apply(&ring_map(1, 1));
    deployment.stalled("DataLost").await;
    assert_says(&deployment.status().await.summary[1], "may still be on store-0");
    deployment.recover(&["store-0"]).await;
    assert_filled(&client, KEYS).await;
}

#[tokio::test]
async fn a_map_made_again_does_not_adopt_an_old_store_while_the_newest_is_away() {
    let (mut deployment, client) = Deployment::filled(Kind::Folder, 2, 2).await;
    deployment.stop_node(0).await;
    deployment.cli(&["declare-lost", MAP, "store-0"], "").success();
    eventually("writes", async || call::<()>(&client, "SET late 1").await.ok()).await;
    deployment.stop_node(1).await;
    deployment.back_up(1, "right");
    deployment.empty_volume(1);
    deployment.namespace.kubectl(&["delete", "shardmaps,shardmembers", "--all"]).success();
    deployment.apply(&ring_map(2, 2));
    deployment.start_nodes().await;
    assert_says(&deployment.stalled("StoreMissing").await, "may be newer");

    deployment.stop_node(1).await;
    deployment.restore(1, "right");
    deployment.start_node(1).await;
    deployment.namespace.ready(MAP).await;
    deployment
        .with_each_node_down(async || assert_eq!(call(&client, "GET late").await, Ok(1)))
        .await;
}

#[tokio::test]
async fn a_store_with_records_of_a_retired_shard_rejoins_once_the_spec_discards_them() {
    let shard = |start: i64, owners: &[&str]| json!({"id": format!("s{start}"), "start": start, "end": start + 9, "owners": owners});
    let (both, discards) =
        (["store-0", "store-1"], json!({"discardRanges": [{"start": 0, "end": 9}]}));
    let spec = json!({"shards": [shard(0, &both), shard(10, &both)]});
    let mut deployment = Deployment::start(StoreKind::Folder, 2, &spec).await;
    call::<()>(&deployment.routers[0].client().await, "MSET 1 old 11 kept").await.unwrap();
    deployment.stop_node(0).await;
    deployment.cli(&["declare-lost", MAP, "store-0"], "").success();
    deployment.migrate(&json!({"shards": [shard(10, &both[1..])], "migration": discards})).await;

    deployment.start_node(0).await;
    deployment.apply(&json!({"shards": [shard(10, &both)]}));
    deployment.stalled("UnclaimedData").await;
    assert_says(&deployment.cli(&["recover", MAP], "").failure(), "discardRanges");
    deployment.migrate(&json!({"shards": [shard(10, &both)], "migration": discards})).await;
}

#[tokio::test]
async fn swapped_volumes_are_left_as_they_are_until_they_are_swapped_back() {
    let (mut deployment, client) = Deployment::filled(Kind::Folder, 2, 1).await;
    let swap = async |deployment: &mut Deployment| {
        deployment.stop_nodes().await;
        let aside = deployment.path("aside");
        fs::rename(deployment.volume(0), &aside).unwrap();
        fs::rename(deployment.volume(1), deployment.volume(0)).unwrap();
        fs::rename(&aside, deployment.volume(1)).unwrap();
        deployment.start_nodes().await;
    };
    swap(&mut deployment).await;
    deployment.all_are_quarantined().await;
    deployment.stalled("StoreMissing").await;
    assert_eq!(count_errors(&deployment.hasty_client().await).await, KEYS);

    swap(&mut deployment).await;
    deployment.namespace.ready(MAP).await;
    assert_filled(&client, KEYS).await;
}

#[tokio::test]
async fn an_older_copy_of_a_replica_is_noticed_and_filled_again() {
    let (mut deployment, client) = Deployment::filled(Kind::Folder, 2, 2).await;
    let before = deployment.store_ids().await;
    // A snapshot under a running node, at the same sequence.
    deployment.back_up(0, "old");
    call::<()>(&client, "SET key-0 new").await.unwrap();
    deployment.stop_node(0).await;
    deployment.restore(0, "old");
    deployment.start_node(0).await;

    deployment.refilled(0, &before[0]).await;
    let check = async || assert_eq!(call(&client, "GET key-0").await, Ok("new".to_owned()));
    deployment.with_each_node_down(check).await;
}

#[tokio::test]
async fn a_copy_from_before_a_migration_is_noticed_even_without_its_member() {
    let (mut deployment, _) = Deployment::filled(Kind::Folder, 2, 1).await;
    deployment.back_up(0, "old");
    deployment.migrate(&ring_map(1, 1)).await;
    deployment.kill_nodes();
    deployment.namespace.kubectl(&["delete", "shardmembers", "--all"]).success();
    deployment.restore(0, "old");
    deployment.start_node(0).await;

    let report = deployment.report_where(0, |report| report.quarantine.is_some()).await;
    assert_eq!(report.quarantine.unwrap().cause, Cause::Outdated);
    deployment.stalled("StoreMissing").await;
    assert_eq!(count_errors(&deployment.hasty_client().await).await, KEYS);
}

#[tokio::test]
async fn a_target_deletes_its_copy_although_the_rollback_did_not_wait_for_it() {
    let (mut deployment, client) = Deployment::filled(Kind::Valkey(&[]), 1, 1).await;
    deployment.add_node(StoreKind::Valkey, &[]).await;
    let mut held = ring_map(2, 1);
    held["migration"] = json!({"holdSourcesSeconds": 3600});
    deployment.apply(&held);
    deployment.namespace.status_where(MAP, |status| status.is("RoutingSwitched")).await;
    let target = deployment.nodes[1].valkey.take().unwrap();
    let records = async || target.stored_keys().await;
    assert!(records().await > KEYS / 4);

    // Under this limit the target deletes in pages, with rests.
    let mut back = ring_map(1, 1);
    back["migration"] = json!({"maxBytesPerSecond": 1});
    deployment.migrate(&back).await;
    eventually("the copy to go", async || (records().await == 0).then_some(())).await;
    assert_filled(&client, KEYS).await;
}
