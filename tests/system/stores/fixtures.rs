//! Data that was written in an earlier format must always open. Add fixtures; never replace these.

use std::path::Path;
use std::process::Command;

use super::*;
use crate::harness::{ROOT, run, valkey::Valkey};

pub fn records() -> Vec<Record> {
    vec![
        record(i64::MIN, "twice", 1),
        Record { value: None, expires_at: Some(1_700_000_000_000), ..record(-1, "deleted", 2) },
        Record { expires_at: Some(4_000_000_000_000), ..record(0, "expiring", 3) },
        Record { key: b"\0\xff"[..].into(), value: Some(Bytes::new()), ..record(7, "", 4) },
        record(i64::MAX, "twice", 5),
    ]
}

pub fn unpack(archive: &str, folder: &Path) {
    let archive = format!("{ROOT}/tests/fixtures/stores/{archive}");
    run(Command::new("tar").args(["-xzf", &archive]).current_dir(folder), "").success();
}

async fn assert_opens(location: &str, store_id: &str) {
    let (store, opened) = open(location).await;
    assert_eq!(opened, Opened { store_id: store_id.into(), state: Some("state".into()) });
    assert_eq!(everything(&*store).await, records());
    assert_eq!(get(&*store, "twice").await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_folder_of_format_1_opens() {
    let folder = tempfile::tempdir().unwrap();
    unpack("folder-1.tar.gz", folder.path());
    assert_opens(folder.path().to_str().unwrap(), "2a8392c594400b16").await;
}

#[tokio::test]
async fn a_valkey_log_of_format_1_opens() {
    let mut server = Valkey::stopped(Valkey::DURABLE);
    unpack("valkey-1.tar.gz", server.folder());
    server.restart().await;
    assert_opens(&server.url(), "b138842331559cc8").await;
}

#[tokio::test]
async fn a_valkey_log_of_format_2_opens() {
    let mut server = Valkey::stopped(Valkey::DURABLE);
    unpack("valkey-2.tar.gz", server.folder());
    server.restart().await;
    assert_eq!(server.call::<u8>(&["ZCARD", PACKS]).await, 2);
    assert_opens(&server.url(), "b138842331559cc8").await;
}
