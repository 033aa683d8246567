//! `SCAN` and the other commands that go through every key.

use std::collections::BTreeSet;

use super::*;
use crate::traffic::fill;

async fn page(client: &MultiplexedConnection, cursor: &str) -> (String, Vec<String>) {
    call(client, &format!("SCAN {cursor}")).await.unwrap()
}

#[tokio::test]
async fn a_scan_finds_every_key_through_any_router_while_ranges_move_and_a_node_dies() {
    let mut deployment = replicated(StoreKind::Folder, 3).await;
    let clients = [deployment.routers[0].client().await, deployment.routers[1].client().await];
    fill(&clients[0], 4000).await;
    call_all::<()>(&clients[0], (0..500).map(|n| format!("SET gone-{n} x PX 1"))).await;
    let (mut cursor, mut found, mut calls) = ("0".to_owned(), BTreeSet::new(), 0);
    while calls == 0 || cursor != "0" {
        let (next, keys) = page(&clients[calls % 2], &cursor).await;
        assert!(next.parse::<u32>().is_ok(), "{next}");
        found.extend(keys);
        (cursor, calls) = (next, calls + 1);
        match calls {
            5 => deployment.apply(&replicated_ring([0, 2])),
            15 => _ = deployment.settled().await,
            16 => deployment.apply(&replicated_ring(0..3)),
            30 => _ = deployment.in_sync().await,
            31 => deployment.nodes[0].daemon.process = None,
            _ => {}
        }
    }
    assert!(calls > 50, "{calls}");
    assert_eq!(found, (0..4000).map(|n| format!("key-{n}")).collect());
    expect(&clients[1], &[("DBSIZE", "4000"), ("KEYS key-399[9]", "[key-3999]")]).await;
    expect(&clients[1], &[("RANDOMKEY", "key-"), ("FLUSHALL ASYNC", "OK"), ("DBSIZE", "0")]).await;

    let guarded = deployment.add_router(&["--forbid=FLUSHDB,keys"]).await.client().await;
    let lines =
        [("FLUSHDB", "NOPERM"), ("FLUSHALL", "NOPERM"), ("KEYS *", "NOPERM"), ("DEL a", "0")];
    expect(&guarded, &lines).await;
}

#[tokio::test]
async fn a_cursor_grows_beyond_64_bits_only_inside_a_position_that_no_reply_can_hold() {
    let (min, max) = (i64::MIN.to_string(), i64::MAX.to_string());
    let shards = json!([{"id": "a", "start": min, "end": 4}, {"id": "b", "start": 5, "end": max}]);
    let spec = json!({"placement": "KeyRange", "shards": shards, "ring": ring([0], 1)});
    let deployment = Deployment::start(StoreKind::Valkey, 1, &spec).await;
    let client = deployment.routers[0].client().await;
    let crowd = (0..3000).map(|n| format!("{{7}}{n:04000}"));
    let some = (0..900).map(|n| format!("{{{}}}{n}", [&min, "-1", "0", "3", &max][n % 5]));
    let keys: BTreeSet<String> = crowd.chain(some).collect();
    call_all::<()>(&client, keys.iter().map(|key| format!("SET {key} x"))).await;

    let (mut cursors, mut found) = (vec!["0".to_owned()], Vec::new());
    while cursors.len() == 1 || cursors.last().unwrap() != "0" {
        let (next, keys) = page(&client, cursors.last().unwrap()).await;
        cursors.push(next);
        found.extend(keys);
    }
    assert_eq!((found.len(), BTreeSet::from_iter(found)), (keys.len(), keys));
    // One is inside position 7. The other is -1, which would look like a number that was cut short.
    assert_eq!(cursors.iter().filter(|cursor| cursor.parse::<u64>().is_err()).count(), 2);
    expect(&client, &[("SCAN 18446744073709551615", "ERR invalid cursor")]).await;
}
