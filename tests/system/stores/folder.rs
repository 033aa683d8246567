//! A folder belongs to one node and one process.

use super::*;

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
