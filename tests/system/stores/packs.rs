//! A Valkey store's index lists every record once, however much of it is packed.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::harness::valkey::{Valkey, connect};

/// Returns once only the mark and so many entries are loose.
pub async fn packed_but(server: &Valkey, loose: usize) {
    let is_packed = async || server.call::<usize>(&["ZCARD", INDEX]).await == 1 + loose;
    eventually("the packer", async || is_packed().await.then_some(())).await;
}

/// Some keys are too long for a pack, and some lie at two positions.
fn random_record(random: &mut StdRng, position: i64) -> Record {
    let key = format!("\0{}", random.random_range(0..20_000));
    record(position, &key.repeat(if random.random_bool(0.02) { 200 } else { 1 }), 1)
}

#[tokio::test]
async fn runs_scattered_changes_and_clears_match_a_sorted_map() {
    let server = Valkey::start(&[]).await;
    let (store, _) = open(&server.url()).await;
    let (mut model, random) = (BTreeMap::<Entry, Record>::new(), &mut StdRng::seed_from_u64(1));
    for turn in 0..48 {
        let start = random.random_range(-3000..3000);
        let span = Span::new(start, start + random.random_range(0..1500));
        match turn % 4 {
            0 | 1 => {
                let width = if turn % 4 == 0 { 5 } else { 3000 };
                let records = Vec::from_iter((0..600).map(|_| {
                    let position = start + random.random_range(-width..width);
                    random_record(random, position)
                }));
                model.extend(records.iter().map(|it| (entry(it), it.clone())));
                store.put(records).await.unwrap();
            }
            2 => {
                let odds = [0.002, 0.2][turn / 4 % 2];
                let gone = model.extract_if(.., |_, _| random.random_bool(odds));
                store.purge(gone.map(|(_, record)| record).collect()).await.unwrap();
            }
            _ => {
                model.retain(|(position, _), _| !span.contains(*position));
                store.clear(&[span]).await.unwrap();
            }
        }
        if turn == 21 {
            packed_but(&server, model.keys().filter(|(_, key)| key.len() > 256).count()).await;
        }
        assert!(entries(&*store, Span::ALL).await.iter().eq(model.keys()), "turn {turn}");
        let in_span = model.values().filter(|it| span.contains(it.position));
        assert!(pages(&*store, span, 5000).await.iter().flatten().eq(in_span), "turn {turn}");
    }
    store.clear(&[Span::ALL]).await.unwrap();
    for index in [INDEX, PACKS] {
        assert_eq!(server.call::<usize>(&["ZCARD", index]).await, 1, "{index} is not empty");
    }
}

#[tokio::test]
async fn a_nearly_full_server_has_its_index_rebuilt_and_a_full_one_takes_the_purge_of_packed_records()
 {
    let server = Valkey::start(&[]).await;
    let (mut store, _) = open(&server.url()).await;
    let records = Vec::from_iter((0..20_000).map(|n| record(n, &n.to_string(), 1)));
    store.put(records.clone()).await.unwrap();
    packed_but(&server, 0).await;
    // A loose entry takes over 60 bytes.
    let used: redis::InfoDict = server.call(&["INFO", "memory"]).await;
    let limit = used.get::<usize>("used_memory").unwrap() + 40 * records.len();
    server.call::<()>(&["CONFIG", "SET", "maxmemory", &limit.to_string()]).await;
    for index in [INDEX, PACKS] {
        server.call::<()>(&["DEL", index]).await;
        (store, _) = open(&server.url()).await;
        assert!(everything(&*store).await == records);
    }

    server.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let (gone, kept): (Vec<_>, Vec<_>) = records.into_iter().partition(|it| it.position % 3 == 0);
    store.purge(gone).await.unwrap();
    assert_eq!(entries(&*store, Span::ALL).await, kept.iter().map(entry).collect_vec());
}

#[tokio::test]
async fn scans_and_purges_during_a_pass_of_the_packer_miss_nothing() {
    let server = Valkey::start(&[]).await;
    let (store, _) = open(&server.url()).await;
    let mut records = Vec::from_iter((0..10_000).map(|n| record(n, &n.to_string(), 1)));
    for few in records.chunks(50) {
        store.put(few.to_vec()).await.unwrap();
    }
    while server.call::<usize>(&["ZCARD", INDEX]).await > 1024 {
        store.purge(vec![records.remove(records.len() / 2)]).await.unwrap();
        assert!(entries(&*store, Span::ALL).await.into_iter().eq(records.iter().map(entry)));
    }
    assert!(records.len() > 5000, "the packer has not come by");
}

#[tokio::test]
async fn another_node_takes_over_a_store_of_either_format_even_without_its_index() {
    let archives = ["valkey-1.tar.gz", "valkey-2.tar.gz"];
    for (archive, deleted) in itertools::iproduct!(archives, ["nothing", INDEX, PACKS]) {
        let mut server = Valkey::stopped(Valkey::DURABLE);
        fixtures::unpack(archive, server.folder());
        server.restart().await;
        server.call::<()>(&["DEL", deleted]).await;
        let staging = Identity { namespace: "staging", ..IDENTITY };
        let store = store::connect_to_any(&server.url(), staging).await.unwrap();
        store.open().await.unwrap();
        store.take_over().await.unwrap();
        assert_eq!(everything(&*store).await, fixtures::records(), "{archive} without {deleted}");
        assert!(!server.call::<bool>(&["EXISTS", SLOTS]).await);
    }
}

/// Adds records as format 1 has them.
async fn add_in_format_1(server: &Valkey, records: &[Record]) {
    let mut writes = redis::pipe();
    for Record { position, key, version, value, .. } in records {
        let value = value.as_ref().unwrap();
        let numbers =
            [position.cast_unsigned(), version.time, version.writer].map(u64::to_be_bytes);
        let length = (value.len() as u32).to_be_bytes();
        let slot = [&[1], numbers.as_flattened(), &[1], &length, value].concat();
        writes.hset(SLOTS, [b":", &key[..]].concat(), slot);
        writes.zadd(INDEX, [&(position ^ i64::MIN).to_be_bytes(), &key[..]].concat(), 0);
    }
    writes.exec_async(&mut connect(server.url()).await.unwrap()).await.unwrap();
}

/// Whenever the node or its server is killed, the server is left with the start of its log.
#[tokio::test]
async fn a_store_of_format_1_opens_whole_after_a_kill_at_any_command_of_its_migration() {
    let mut server = Valkey::stopped(Valkey::DURABLE);
    fixtures::unpack("valkey-1.tar.gz", server.folder());
    server.restart().await;
    let more = Vec::from_iter((0..1500).map(|n| record(100 + n / 2, &n.to_string(), 1)));
    add_in_format_1(&server, &more).await;
    let records = fixtures::records().into_iter().chain(more).sorted_by_key(entry).collect_vec();
    let file = server.folder().join("appendonlydir/appendonly.aof.1.incr.aof");
    let before = std::fs::read(&file).unwrap().len();

    let (store, opened) = open(&server.url()).await;
    assert_eq!((&*opened.store_id, opened.state.is_some()), ("b138842331559cc8", true));
    let changes = store.changes();
    packed_but(&server, 0).await;
    drop(store);
    let log = std::fs::read(&file).unwrap();
    let commands = log.windows(3).positions(|it| it == b"\r\n*").map(|at| at + 2);
    let cuts = commands.filter(|&at| at >= before).chain([log.len()]).collect_vec();
    assert!(cuts.len() > 20, "the log has only {} commands of the migration", cuts.len());

    for (nth, &cut) in cuts.iter().enumerate() {
        server.kill();
        std::fs::write(&file, &log[..cut]).unwrap();
        server.restart().await;
        let (store, reopened) = open(&server.url()).await;
        assert_eq!((&reopened, store.changes()), (&opened, changes), "at byte {cut}");
        if nth == cuts.len() / 2 {
            packed_but(&server, 0).await;
        }
        assert!(everything(&*store).await == records, "at byte {cut}");
    }
}
