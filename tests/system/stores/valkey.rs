//! A server that may have lost writes must never pass for the same store.

use super::*;
use crate::harness::valkey::Valkey;

async fn with_a_record(settings: &[&str]) -> (Valkey, Arc<dyn Store>, Opened) {
    let server = Valkey::start(settings).await;
    let (store, opened) = open(&server.url()).await;
    store.save_state("state".into()).await.unwrap();
    store.put(vec![record(1, "a", 1)]).await.unwrap();
    (server, store, Opened { state: Some("state".into()), ..opened })
}

async fn assert_lost(store: &dyn Store, before: &Opened) {
    // Where there is no entry, no record is read that could give the loss away.
    assert_eq!(store.scan_keys(Span::new(7, 7), None).await, Err(Error::Lost));
    assert_eq!(store.scan(Span::ALL, None, PAGE_BYTES).await, Err(Error::Lost));
    assert_eq!(get(store, "a").await, Err(Error::Lost));
    assert_eq!(store.put(vec![record(1, "a", 9)]).await, Err(Error::Lost));
    let after = store.open().await.unwrap();
    assert_ne!(after.store_id, before.store_id);
    assert_eq!(after.state, None);
    store.put(vec![record(1, "a", 9)]).await.unwrap();
}

#[tokio::test]
async fn a_restart_without_data_is_noticed() {
    let (mut server, store, before) = with_a_record(&[]).await;
    server.restart().await;
    assert_lost(&*store, &before).await;
}

#[tokio::test]
async fn a_restart_from_an_old_snapshot_is_noticed() {
    let (mut server, store, before) = with_a_record(&[]).await;
    server.call::<()>(&["SAVE"]).await;
    store.put(vec![record(1, "a", 2)]).await.unwrap();
    server.restart().await;
    assert_lost(&*store, &before).await;
}

#[tokio::test]
async fn a_restart_while_the_node_was_down_is_noticed() {
    let (mut server, store, before) = with_a_record(&[]).await;
    server.call::<()>(&["SAVE"]).await;
    drop(store);
    server.restart().await;
    let (_, after) = open(&server.url()).await;
    assert_ne!(after.store_id, before.store_id);
    assert_eq!(after.state, None);
}

#[tokio::test]
async fn a_flush_or_the_loss_of_any_key_is_noticed() {
    for damage in [&["FLUSHALL"][..], &["DEL", SLOTS], &["DEL", INDEX], &["DEL", PACKS]] {
        let (server, store, before) = with_a_record(&[]).await;
        server.call::<()>(damage).await;
        assert_lost(&*store, &before).await;
    }
}

#[tokio::test]
async fn a_server_that_syncs_every_write_stays_the_same_store() {
    let (mut server, store, before) = with_a_record(Valkey::DURABLE).await;
    server.restart().await;
    assert_eq!(get(&*store, "a").await.unwrap(), [record(1, "a", 1)]);
    drop(store);
    server.restart().await;
    assert_eq!(open(&server.url()).await.1, before);
}

#[tokio::test]
async fn a_cut_connection_loses_nothing() {
    let (server, store, before) = with_a_record(&[]).await;
    assert!(server.call::<u64>(&["CLIENT", "KILL", "TYPE", "normal"]).await >= 1);
    assert_eq!(get(&*store, "a").await.unwrap(), [record(1, "a", 1)]);
    assert_eq!(store.open().await.unwrap(), before);
}

#[tokio::test]
async fn a_server_that_is_down_is_an_error_and_not_an_empty_store() {
    let (mut server, store, _) = with_a_record(&[]).await;
    server.kill();
    assert!(matches!(get(&*store, "a").await, Err(Error::Failed(_))));
}

#[tokio::test]
async fn a_replaced_process_can_neither_read_nor_write() {
    let (server, old, _) = with_a_record(&[]).await;
    let (new, _) = open(&server.url()).await;
    assert_eq!(old.scan(Span::new(7, 7), None, 1).await, Err(Error::InUse));
    assert_eq!(old.put(vec![record(1, "a", 2)]).await, Err(Error::InUse));
    assert_eq!(get(&*old, "a").await, Err(Error::InUse));
    assert_eq!(get(&*new, "a").await.unwrap(), [record(1, "a", 1)]);
}

#[tokio::test]
async fn a_full_server_refuses_writes_and_still_answers_reads() {
    let (server, store, _) = with_a_record(&[]).await;
    server.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert!(matches!(store.put(vec![record(1, "a", 2)]).await, Err(Error::Failed(_))));
    assert_eq!(get(&*store, "a").await.unwrap(), [record(1, "a", 1)]);
    server.call::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    store.put(vec![record(1, "a", 2)]).await.unwrap();
}

#[tokio::test]
async fn a_server_that_evicts_is_refused() {
    let server = Valkey::start(&["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"]).await;
    let store = store::connect(&server.url(), IDENTITY).await.unwrap();
    assert!(store.open().await.unwrap_err().to_string().contains("noeviction"));
}

#[tokio::test]
async fn it_touches_only_its_own_three_keys() {
    let (server, store, _) = with_a_record(&[]).await;
    server.call::<()>(&["SET", "a", "theirs"]).await;
    store.put(vec![record(1, "a", 2)]).await.unwrap();
    store.clear(&[Span::ALL]).await.unwrap();
    let mut keys: Vec<String> = server.call(&["KEYS", "*"]).await;
    keys.sort();
    assert_eq!(keys, ["a", INDEX, PACKS, SLOTS]);
    assert_eq!(server.call::<String>(&["GET", "a"]).await, "theirs");
}

#[tokio::test]
async fn a_later_format_is_refused() {
    let (server, _, _) = with_a_record(&[]).await;
    server.call::<()>(&["HSET", SLOTS, "format", "\x03"]).await;
    let store = store::connect(&server.url(), IDENTITY).await.unwrap();
    assert!(matches!(store.open().await, Err(Error::Unreadable(_))));
}

#[tokio::test]
async fn a_full_server_still_takes_deletes_purges_states_and_a_new_process() {
    let (server, store, before) = with_a_record(&[]).await;
    let many: Vec<Record> = (0..5000).map(|n| record(2, &n.to_string(), 1)).collect();
    store.put(many.clone()).await.unwrap();
    server.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;

    let tombstone = |key: &str| Record { value: None, ..record(1, key, 2) };
    let (set, delete) =
        tokio::join!(store.put(vec![record(1, "b", 1)]), store.put(vec![tombstone("a")]));
    assert!(set.is_err() && delete.is_ok(), "{set:?} {delete:?}");
    store.purge(many).await.unwrap();
    store.save_state("state".into()).await.unwrap();
    let (store, after) = open(&server.url()).await;
    assert_eq!((after, everything(&*store).await), (before, vec![tombstone("a")]));

    // Deletes of absent keys take room, so only so many get in.
    let absent = |n: usize| store.put(vec![tombstone(&format!("{n:04096}"))]);
    let taken = futures::future::join_all((0..100).map(absent)).await;
    assert!(taken.iter().all(Result::is_ok));
    futures::future::join_all((100..200).map(absent)).await;
    absent(200).await.unwrap_err();
}

#[tokio::test]
async fn restarts_do_not_add_to_the_count_of_changes() {
    let (server, store, _) = with_a_record(&[]).await;
    assert_eq!(open(&server.url()).await.0.changes(), store.changes());
    assert_eq!(store.changes(), Some(2));
}

#[tokio::test]
async fn a_small_page_of_large_values_fetches_little_more_than_it_has() {
    let (server, store, _) = with_a_record(&[]).await;
    let large =
        |n: i64| Record { value: Some(vec![0; 4000].into()), ..record(n, &n.to_string(), 1) };
    store.put((2..1002).map(large).collect()).await.unwrap();
    let sent = async || {
        let info: redis::InfoDict = server.call(&["INFO", "stats"]).await;
        info.get::<usize>("total_net_output_bytes").unwrap()
    };
    let before = sent().await;
    assert_eq!(pages(&*store, Span::ALL, 20_000).await.concat().len(), 1001);
    let bytes = sent().await - before;
    assert!(bytes < 2 * 4000 * 1000, "the server has sent {bytes} bytes");
}
