//! A folder belongs to one node and one process, and opens quickly after a crash.

use std::path::Path;

use serde_json::json;

use super::*;
use crate::harness::deployment::{Deployment, StoreKind, ring};

const REPAIRING: &str = "repairing the store";

/// Makes the file what an earlier release leaves when it is killed.
fn crash_after_a_plain_commit(file: &Path) {
    let database = redb::Database::open(file).unwrap();
    database.begin_write().unwrap().commit().unwrap();
    let while_open = std::fs::read(file).unwrap();
    drop(database);
    std::fs::write(file, while_open).unwrap();
}

#[tokio::test]
async fn a_killed_node_reads_little_of_its_folder_and_logs_the_repair_of_an_earlier_release_s() {
    const VALUES: usize = 32;
    // Nothing is scanned in the background: the only filter's range is empty.
    let shards = [json!({"id": "a", "start": 0, "end": 0})];
    let spec = json!({"placement": "ExplicitRange", "shards": shards, "ring": ring([0], 1)});
    let mut deployment = Deployment::empty().await;
    deployment.add_node(StoreKind::Folder, &[]).await;
    deployment.migrate(&spec).await;
    let Deployment { nodes, namespace, .. } = &mut deployment;
    let node = &mut nodes[0];
    node.daemon.process.take().unwrap().terminate().await;
    let identity = Identity { namespace: &namespace.name, map: "store", node: "store-0" };
    let store = store::connect(&node.store, identity).await.unwrap();
    for n in 0..VALUES {
        let large = Record { value: Some(vec![1; 1 << 20].into()), ..record(1, &n.to_string(), 1) };
        store.put(vec![large]).await.unwrap();
    }
    drop(store);

    let file = Path::new(&node.store).join("shardmap.redb");
    eventually("the file to be free", async || redb::Database::open(&file).ok()).await;
    crash_after_a_plain_commit(&file);
    for is_repaired in [true, false, false] {
        node.daemon.restart(namespace);
        let process = node.daemon.process();
        process.logged("acting").await;
        assert_eq!(process.log().contains(REPAIRING), is_repaired);
        if cfg!(target_os = "linux") {
            let io = std::fs::read_to_string(format!("/proc/{}/io", process.id())).unwrap();
            let read: usize = io.split_whitespace().nth(1).unwrap().parse().unwrap();
            assert_eq!(read > (VALUES << 20) / 4, is_repaired, "it has read {read} bytes");
        }
    }
}

#[tokio::test]
async fn a_second_process_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let location = folder.path().to_str().unwrap();
    let _first = open(location).await;
    assert_eq!(store::connect(location, IDENTITY).await.err(), Some(Error::InUse));
}

#[tokio::test]
async fn the_folder_of_another_node_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let location = folder.path().to_str().unwrap();
    drop(store::connect(location, Identity { node: "store-1", ..IDENTITY }).await.unwrap());
    let refusal = eventually("the folder to be free", async || {
        Some(store::connect(location, IDENTITY).await.err().unwrap()).filter(|e| *e != Error::InUse)
    });
    let refusal = refusal.await.to_string();
    assert!(refusal.contains("holds the data of \"default/events/store-1\""), "{refusal}");
}

#[tokio::test]
async fn a_wiped_folder_is_a_new_store() {
    let folder = tempfile::tempdir().unwrap();
    let location = folder.path().to_str().unwrap();
    let (_, first) = open(location).await;
    std::fs::remove_dir_all(location).unwrap();
    assert_ne!(open(location).await.1.store_id, first.store_id);
}

#[tokio::test]
async fn a_file_that_is_no_store_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (file, contents) = (folder.path().join("shardmap.redb"), "not a database\n".repeat(999));
    std::fs::write(&file, &contents).unwrap();
    let refusal = store::connect(folder.path().to_str().unwrap(), IDENTITY).await.err().unwrap();
    assert!(refusal.to_string().contains("cannot open"), "{refusal}");
    assert!(std::fs::read_to_string(file).unwrap() == contents);
}
