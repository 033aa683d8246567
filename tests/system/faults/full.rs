//! A store that is full recovers when its keys expire, and lets keys be deleted and moved.

use std::{path::Path, process::Command};

use serde_json::json;

use super::collection::{MIB, info, on_node, start};
use super::keys::Keys;
use crate::harness::deployment::{Deployment, StoreKind, ring};
use crate::harness::{Process, eventually};

/// Leaves a Valkey a little room, and sets keys until it refuses. Returns how many it took.
async fn fill_up(room: usize, value_bytes: usize, seconds: Option<u64>) -> (Deployment, usize) {
    const AT_ONCE: usize = 50;
    let deployment = start(StoreKind::Valkey, &["--deadline-ms=2000"]).await;
    let valkey = deployment.nodes[0].valkey.as_ref().unwrap();
    let limit = info(valkey, "used_memory").await.parse::<usize>().unwrap() + room;
    valkey.call::<()>(&["CONFIG", "SET", "maxmemory", &limit.to_string()]).await;
    let (client, mut taken) = (deployment.routers[0].client().await, 0);
    eventually("Valkey to refuse a write", async || {
        let next = |first| Keys::new("old", first..first + AT_ONCE);
        while next(taken).set(&client, value_bytes, seconds).await.is_ok() {
            taken += AT_ONCE;
            assert!(taken < room / 10, "it never fills");
        }
        valkey.call::<String>(&["INFO", "errorstats"]).await.contains("errorstat_OOM").then_some(())
    })
    .await;
    assert!(taken > 2 * AT_ONCE, "it was full from the start");
    (deployment, taken)
}

async fn recovers_when_its_keys_expire(room: usize, value_bytes: usize) {
    let (deployment, taken) = fill_up(room, value_bytes, Some(6)).await;
    let client = deployment.routers[0].client().await;
    for first in (0..taken / 2).step_by(50) {
        let new = Keys::new("new", first..first + 50);
        eventually("room", async || new.set(&client, value_bytes, None).await.ok()).await;
    }
    Keys::new("new", 0..taken / 2).assert_live(&client).await;
}

#[tokio::test]
async fn a_valkey_that_is_full_of_large_values_recovers_when_they_expire() {
    recovers_when_its_keys_expire(2 * MIB, 2000).await;
}

#[tokio::test]
async fn a_valkey_that_is_full_of_tiny_values_recovers_although_their_tombstones_are_as_large() {
    recovers_when_its_keys_expire(MIB, 1).await;
}

#[tokio::test]
async fn a_full_valkey_lets_keys_be_deleted_and_moved_off_it() {
    let (deployment, taken) = fill_up(2 * MIB, 2000, None).await;
    let valkey = deployment.nodes[0].valkey.as_ref().unwrap();
    valkey.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    delete_and_move(deployment, taken).await;
}

async fn delete_and_move(mut deployment: Deployment, taken: usize) {
    let client = deployment.add_router(&[]).await.client().await;
    let (deleted, kept) = (Keys::new("old", 0..10), Keys::new("old", 10..taken));
    assert_eq!(deleted.count(&client, "DEL").await, 10);

    deployment.add_node(StoreKind::Folder, &[]).await;
    deployment.migrate(&on_node(1)).await;
    kept.assert_live(&client).await;
    assert_eq!(deleted.count(&client, "EXISTS").await, 0);
    deleted.set(&client, 2000, None).await.unwrap();
}

#[tokio::test]
async fn deletes_of_absent_keys_that_a_full_valkey_refuses_do_not_fail_those_of_live_keys() {
    let (deployment, taken) = fill_up(2 * MIB, 2000, None).await;
    let valkey = deployment.nodes[0].valkey.as_ref().unwrap();
    valkey.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let (client, other) =
        (deployment.routers[0].client().await, deployment.routers[0].client().await);
    let absent = async |first| {
        let names = Vec::from_iter(Keys::new("k".repeat(4000), first..first + 50).names());
        redis::cmd("DEL").arg(names).exec_async(&mut other.clone()).await
    };
    let mut first = 0;
    while absent(first).await.is_ok() {
        first += 50;
        assert!(first < 1000, "it takes them all");
    }
    let live = Keys::new("old", 0..taken.min(200));
    let (_, deleted) = tokio::join!(absent(first + 50), live.count(&client, "DEL"));
    assert_eq!(deleted, taken.min(200));
}

#[tokio::test]
async fn a_migration_goes_on_when_its_target_is_full_of_tombstones() {
    let mut deployment = Deployment::empty().await;
    deployment.add_node(StoreKind::Valkey, &[]).await;
    deployment.add_node(StoreKind::Folder, &[]).await;
    let spec = |owner| {
        let shards = [
            json!({"id": "dead", "start": 0, "end": 9, "owners": ["store-0"]}),
            json!({"id": "moved", "start": 10, "end": 19, "owners": [owner]}),
        ];
        json!({"placement": "KeyRange", "shards": shards, "ring": ring(0..2, 1)})
    };
    deployment.migrate(&spec("store-1")).await;
    let client = deployment.add_router(&[]).await.client().await;
    let moved = Keys::new("{10}moved", 0..100);
    moved.set(&client, 1000, None).await.unwrap();
    Keys::new("{0}".repeat(1300), 0..500).count(&client, "DEL").await;
    let valkey = deployment.nodes[0].valkey.as_ref().unwrap();
    let limit = info(valkey, "used_memory").await.parse::<usize>().unwrap() - MIB;
    valkey.call::<()>(&["CONFIG", "SET", "maxmemory", &limit.to_string()]).await;

    deployment.migrate(&spec("store-0")).await;
    moved.assert_live(&client).await;
}

/// Restarts the first node with a copy of its folder on a disk of 12 MB. The script `then` has that as `$0`.
fn restart_on_a_small_disk(deployment: &mut Deployment, then: &str) {
    let node = &mut deployment.nodes[0];
    let plain = deployment
        .namespace
        .daemon_command(&Vec::from_iter(node.daemon.args.iter().map(String::as_str)));
    let mut command = Command::new("unshare");
    let mount =
        r#"mkdir -p "$0" && cd "$0" && mount -t tmpfs -o size=12m disk "$0" && cp -R . "$0""#;
    let script = format!(r#"{mount} && {{ {then}; exec "$@"; }}"#);
    command.args(["--map-root-user", "--mount", "sh", "-c", &script, &node.store]);
    command.arg(plain.get_program()).args(plain.get_args());
    node.daemon.process = None;
    node.daemon.process =
        Some(Process::spawn(command.env("KUBECONFIG", deployment.namespace.kubeconfig)));
}

/// Gives a node a disk of 12 MB, and sets keys until it refuses. Returns how many it took.
async fn fill_disk(value_bytes: usize, seconds: Option<u64>) -> (Deployment, usize) {
    let mut deployment = Deployment::empty().await;
    deployment.add_node(StoreKind::Folder, &[]).await;
    restart_on_a_small_disk(&mut deployment, r#"rm -f "$0"/*"#);
    deployment.migrate(&on_node(0)).await;

    let (client, mut taken) =
        (deployment.add_router(&["--deadline-ms=3000"]).await.client().await, 0);
    let refusal = loop {
        match Keys::new("old", taken..taken + 50).set(&client, value_bytes, seconds).await {
            Ok(()) => taken += 50,
            Err(refusal) => break refusal.to_string(),
        }
        if deployment.nodes[0].daemon.process().log().contains("No space left") {
            return (deployment, taken);
        }
    };
    assert!(refusal.contains("No space left"), "{refusal}");
    (deployment, taken)
}

#[tokio::test]
async fn a_full_disk_takes_values_again_when_its_keys_expire() {
    let (deployment, taken) = fill_disk(8000, Some(8)).await;
    let client = deployment.routers[0].client().await;
    for first in (0..taken / 2).step_by(50) {
        let new = Keys::new("new", first..first + 50);
        eventually("room", async || new.set(&client, 8000, None).await.ok()).await;
    }
    Keys::new("new", 0..taken / 2).assert_live(&client).await;
    let log = deployment.nodes[0].daemon.process().log();
    assert!(log.contains("will be opened again") && !log.contains("repairing the store"));
}

#[tokio::test]
async fn a_full_disk_takes_a_value_that_is_larger_than_any_gap_which_deletes_have_left() {
    let (deployment, taken) = fill_disk(8000, None).await;
    let client = deployment.routers[0].client().await;
    let (old, large) = (Keys::new("old", 0..taken), Keys::new("large", 0..4));
    let kept = Vec::from_iter(old.names().step_by(10));
    for names in Vec::from_iter(old.names().filter(|name| !kept.contains(name))).chunks(100) {
        redis::cmd("DEL").arg(names).exec_async(&mut client.clone()).await.unwrap();
    }
    eventually("room", async || large.set(&client, MIB / 2, None).await.ok()).await;
    let values: Vec<Vec<u8>> =
        redis::Cmd::mget(&kept).query_async(&mut client.clone()).await.unwrap();
    assert!(values == vec![vec![b'v'; 8000]; kept.len()]);
    assert!(!deployment.nodes[0].daemon.process().log().contains("repairing the store"));
}

#[tokio::test]
async fn a_store_that_needs_a_repair_is_read_on_a_disk_with_no_room_to_record_it() {
    let mut deployment = start(StoreKind::Folder, &[]).await;
    let (client, keys) = (deployment.routers[0].client().await, Keys::new("old", 0..100));
    keys.set(&client, 8000, None).await.unwrap();
    deployment.nodes[0].daemon.process.take().unwrap().terminate().await;

    // A crash right after a compaction leaves no free page, and no record of that.
    let folder = Path::new(&deployment.nodes[0].store);
    let file = folder.join("shardmap.redb");
    let mut database = redb::Database::open(&file).unwrap();
    database.compact(redb::CompactionMode::Maximum).unwrap();
    let while_open = std::fs::read(&file).unwrap();
    drop(database);
    std::fs::write(&file, while_open).unwrap();
    std::fs::remove_file(folder.join("shardmap.reserve")).unwrap();

    restart_on_a_small_disk(&mut deployment, r#"cat /dev/zero >"$0/other""#);
    deployment.nodes[0].daemon.process().logged("repairing the store").await;
    let get = async || redis::Cmd::get("old-0").exec_async(&mut client.clone()).await.ok();
    eventually("a read", get).await;
    keys.assert_live(&client).await;
}

#[tokio::test]
async fn a_full_disk_lets_keys_be_deleted_and_moved_off_it() {
    let (deployment, taken) = fill_disk(1000, None).await;
    delete_and_move(deployment, taken).await;
}

#[tokio::test]
async fn a_disk_whose_reserve_another_program_has_taken_is_read_and_goes_on_once_it_has_room() {
    let (deployment, taken) = fill_disk(1000, None).await;
    let (node, client) = (&deployment.nodes[0], deployment.routers[0].client().await);
    let folder = format!("/proc/{}/root{}", node.daemon.process().id(), node.store);
    let log = format!("{folder}/log");
    _ = std::fs::remove_file(format!("{folder}/shardmap.reserve"));
    std::fs::write(&log, vec![0; 12 * MIB]).unwrap_err();
    Keys::new("large", 0..1).set(&client, MIB, None).await.unwrap_err();
    Keys::new("old", 0..taken).assert_live(&client).await;

    std::fs::remove_file(log).unwrap();
    delete_and_move(deployment, taken).await;
}
