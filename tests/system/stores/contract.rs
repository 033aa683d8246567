//! What the `Store` trait promises. Each test runs on both stores.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use shardmap::engine::record::{MAX_KEY_BYTES, MAX_VALUE_BYTES};
use shardmap::node::store::{PAGE_RECORDS, Slot};

use super::*;

macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn folder() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(folder.path().to_str().unwrap()).await;
            }

            #[tokio::test]
            async fn valkey() {
                let server = crate::harness::valkey::Valkey::start(&[]).await;
                super::$test(&server.url()).await;
            }
        }
    )*};
}

on_both_stores!(
    random_changes_match_a_sorted_map,
    a_new_process_finds_the_id_the_state_and_the_records,
    the_highest_of_concurrent_writes_wins,
    pages_are_bounded_and_miss_nothing,
    the_largest_and_the_smallest_records_are_kept,
    a_key_with_many_records_is_read_once_for_a_page,
    a_key_beyond_a_limit_is_withheld_also_by_a_new_process,
);

#[allow(dead_code, reason = "only its store is tested")]
#[path = "../../../examples/embed.rs"]
mod embed;

#[tokio::test]
async fn the_store_in_the_example_matches_a_sorted_map() {
    match_a_sorted_map(Arc::new(embed::Memory::new())).await;
}

async fn random_changes_match_a_sorted_map(location: &str) {
    match_a_sorted_map(open(location).await.0).await;
}

async fn match_a_sorted_map(store: Arc<dyn Store>) {
    const POSITIONS: [i64; 7] = [i64::MIN, -256, -1, 0, 1, 256, i64::MAX];
    // Among them, the names of the fields that Valkey keeps beside the records.
    const KEYS: [&str; 8] = ["", "a", "a\0", "ab", ":a", "id", "session", "state"];
    let mut model = BTreeMap::<(i64, Bytes), Record>::new();
    let random = &mut StdRng::seed_from_u64(1);
    let position = |random: &mut StdRng| *POSITIONS.choose(random).unwrap();
    for _ in 0..200 {
        let records: Vec<Record> = (0..random.random_range(0..8))
            .map(|_| {
                let (key, time) = (KEYS.choose(random).unwrap(), random.random_range(0..4));
                let mut record = record(position(random), key, time);
                record.value.take_if(|_| random.random_bool(0.2));
                record.expires_at = random.random_bool(0.3).then(|| random.random());
                record
            })
            .collect();
        let ends = [position(random), position(random)];
        let span = Span::new(ends[0].min(ends[1]), ends[0].max(ends[1]));
        match random.random_range(0..10) {
            0 => {
                store.clear(&[span]).await.unwrap();
                model.retain(|(position, _), _| !span.contains(*position));
            }
            1..=3 => {
                let stamp = |record: &Record| (record.position, record.key.clone(), record.version);
                model.retain(|_, held| !records.iter().any(|old| stamp(old) == stamp(held)));
                store.purge(records).await.unwrap();
            }
            _ => {
                let versions = records.iter().map(|new| {
                    let held = model.entry((new.position, new.key.clone())).or_insert(new.clone());
                    if new.version > held.version {
                        held.clone_from(new);
                    }
                    held.version
                });
                assert_eq!(versions.collect::<Vec<_>>(), store.put(records).await.unwrap());
            }
        }
        let in_span = model.values().filter(|held| span.contains(held.position));
        assert_eq!(entries(&*store, span).await, Vec::from_iter(in_span.clone().map(entry)));
        assert_eq!(pages(&*store, span, 60).await.concat(), in_span.cloned().collect::<Vec<_>>());
        for (key, found) in KEYS.iter().zip(store.get(&KEYS.map(Bytes::from)).await.unwrap()) {
            assert!(found.iter().eq(model.values().filter(|held| held.key == key)), "{key:?}");
        }
    }
}

async fn a_new_process_finds_the_id_the_state_and_the_records(location: &str) {
    let (store, first) = open(location).await;
    assert_eq!(first.state, None);
    let state = Bytes::from(vec![0xff; 2_000_000]);
    store.save_state(state.clone()).await.unwrap();
    store.put(vec![record(1, "a", 1)]).await.unwrap();
    drop(store);

    let (store, second) = open(location).await;
    assert!(second == Opened { state: Some(state), ..first });
    assert_eq!(everything(&*store).await, [record(1, "a", 1)]);
}

async fn the_highest_of_concurrent_writes_wins(location: &str) {
    let (store, _) = open(location).await;
    let times = (0..500).map(|n| n * 7 % 500);
    let writes = times.clone().map(|time| store.put(vec![record(1, "a", time)]));
    for (time, held) in times.zip(futures::future::try_join_all(writes).await.unwrap()) {
        assert!(held[0].time >= time);
    }
    assert_eq!(everything(&*store).await, [record(1, "a", 499)]);
}

async fn pages_are_bounded_and_miss_nothing(location: &str) {
    let (store, _) = open(location).await;
    let records: Vec<Record> = (0..2500).map(|n| record(n / 1500, &format!("{n:04}"), 1)).collect();
    store.put(records.clone()).await.unwrap();
    for max_bytes in [2000, usize::MAX] {
        let pages = pages(&*store, Span::ALL, max_bytes).await;
        for page in &pages {
            let before_last: usize = page.iter().rev().skip(1).map(Record::size).sum();
            assert!(page.len() <= PAGE_RECORDS && before_last < max_bytes);
        }
        assert!(pages.concat() == records);
    }
    store.clear(&[Span::new(0, 0)]).await.unwrap();
    assert!(everything(&*store).await == records[1500..]);
}

async fn the_largest_and_the_smallest_records_are_kept(location: &str) {
    let (store, _) = open(location).await;
    let filled = |size| Bytes::from_iter((0..=255).cycle().take(size));
    let records = [(0, 0), (MAX_KEY_BYTES, MAX_VALUE_BYTES)].map(|(key, value)| Record {
        key: filled(key),
        value: Some(filled(value)),
        ..record(0, "", u64::MAX)
    });
    store.put(records.to_vec()).await.unwrap();
    assert!(everything(&*store).await == records);
}

async fn a_key_with_many_records_is_read_once_for_a_page(location: &str) {
    let (store, _) = open(location).await;
    let large = |key| Record { value: Some(vec![0; PAGE_BYTES].into()), ..record(1000, key, 1) };
    let dead = Vec::from_iter((0..500).map(|at| Record { value: None, ..record(at, "a", 1) }));
    store.put([dead.clone(), vec![large("a"), large("b")]].concat()).await.unwrap();
    assert_eq!(pages(&*store, Span::new(0, 999), PAGE_BYTES).await, [dead]);

    let page = store.get_page(&["absent", "a", "b"].map(Bytes::from), PAGE_BYTES).await.unwrap();
    assert_eq!(Vec::from_iter(page.iter().map(|records| records.len())), [0, 501]);
}

async fn a_key_beyond_a_limit_is_withheld_also_by_a_new_process(location: &str) {
    let large = Record { value: Some(vec![1; 20_000].into()), ..record(0, "large", 1) };
    let (small, keys) = (record(0, "small", 1), ["large", "absent", "small"].map(Bytes::from));
    let check = async |store: &dyn Store| {
        let slots = store.get_within(&keys, 8 << 10).await.unwrap();
        let read = |records: &[Record]| Slot::Read(records.into());
        let Slot::Withheld(bytes) = slots[0] else { panic!("the large key was read") };
        assert_eq!(slots[1..], [read(&[]), read(std::slice::from_ref(&small))]);
        assert_eq!(store.get_within(&keys, bytes - 1).await.unwrap(), slots);
        assert!(
            store.get_within(&keys, bytes).await.unwrap()[0] == read(std::slice::from_ref(&large))
        );
    };
    let (store, _) = open(location).await;
    store.put(vec![large.clone(), small.clone()]).await.unwrap();
    check(&*store).await;
    drop(store);

    // Before it has looked through the records that it has found, and after.
    let (store, _) = open(location).await;
    for _ in 0..20 {
        check(&*store).await;
    }
}
