//! Routers and nodes refuse bad, slow and greedy clients, and go on serving the others.

use shardmap::engine::record::{MAX_KEY_BYTES, MAX_VALUE_BYTES};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::harness::PATIENCE;

/// Sends `bytes`, and reads until the router ends the connection.
pub async fn last_words(port: u16, bytes: &[u8]) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    let mut reply = Vec::new();
    tokio::time::timeout(PATIENCE, stream.read_to_end(&mut reply)).await.unwrap().unwrap();
    String::from_utf8_lossy(&reply).into_owned()
}

#[tokio::test]
async fn a_bad_command_gets_an_error_that_names_the_cause_and_changes_nothing() {
    let shards = json!([{"id": "a", "start": 0, "end": 9}]);
    let spec = json!({"placement": "KeyRange", "shards": shards, "ring": ring([0], 1)});
    let deployment = Deployment::start(StoreKind::Folder, 1, &spec).await;
    let client = deployment.routers[0].client().await;
    let largest = "v".repeat(MAX_VALUE_BYTES);
    call::<()>(&client, &format!("SET 1 {largest}")).await.unwrap();

    for (line, cause) in [
        ("NOTHING 1", "unknown command 'NOTHING'"),
        ("GET", "wrong number of arguments"),
        ("MSET 1 a 2", "wrong number of arguments"),
        ("SET 1 a NEVER", "syntax error"),
        ("SET 1 a EX 0", "expire time"),
        ("SET 1 a EX 9223372036854775807", "expire time"),
        ("SHARDMAP.SETAT soon 1 a", "the position is not"),
        ("SHARDMAP.SETAT 2 1 a", "position"),
        ("GET 10", "position 10"),
        ("GET text", "integer"),
        (&format!("SET 1 {largest}v"), "the value has 1048577 bytes"),
        (&format!("GET {}", "1".repeat(MAX_KEY_BYTES + 1)), "the key has 4097 bytes"),
        (&format!("MGET{}", " 1".repeat(100)), "the reply would have more than"),
    ] {
        let error = call::<()>(&client, line).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{line:.40}: {error}");
    }
    assert!(call(&client, "GET 1").await == Ok(largest));

    // One key that has no position does not fail the others of its batch.
    let replies = last_words(deployment.routers[0].port, b"GET 2\nGET text\nGET 3\nQUIT\n").await;
    let kinds: Vec<&str> = replies.lines().map(|line| &line[..3]).collect();
    assert_eq!(kinds, ["$-1", "-ER", "$-1", "+OK"]);
}

#[tokio::test]
async fn malformed_stalled_and_flooding_clients_are_dropped() {
    let deployment = Deployment::start(StoreKind::Folder, 1, &ring_map(1, 1)).await;
    let router = &deployment.routers[0];
    let client = router.client().await;
    call::<()>(&client, "SET a 1").await.unwrap();

    for (bytes, cause) in [
        ("*2\r\n$3\r\nGET\r\n$9999999999\r\n", "at most 4194304 bytes"),
        ("*2147483647\r\n", "at most 32769 words"),
        (&"*1\r\n".repeat(100_000), "expected '$', got '*'"),
        (&"x".repeat(100_000), "at most 4096 bytes"),
    ] {
        let reply = last_words(router.port, bytes.as_bytes()).await;
        assert!(reply.starts_with("-ERR Protocol error") && reply.contains(cause), "{reply}");
    }

    let flood = async {
        let mut stream = TcpStream::connect(("127.0.0.1", router.port)).await.unwrap();
        let echo = format!("*2\r\n$4\r\nECHO\r\n$1000000\r\n{}\r\n", "x".repeat(1_000_000));
        for _ in 0..200 {
            if stream.write_all(echo.as_bytes()).await.is_err() {
                return;
            }
        }
        panic!("the router kept 200 MB of replies that nobody read");
    };
    let (stalled, ()) = tokio::join!(last_words(router.port, b"*2\r\n$3\r\nGET\r\n"), flood);
    assert!(stalled.contains("the client stalled"), "{stalled}");
    // This one was idle for as long, which is no fault.
    assert_eq!(call(&client, "GET a").await, Ok(1));
}

#[tokio::test]
async fn a_client_beyond_the_limit_is_refused_until_another_leaves() {
    let mut deployment = Deployment::start(StoreKind::Folder, 1, &ring_map(1, 1)).await;
    let router = deployment.add_router(&["--max-connections=1"]).await;
    let first = router.client().await;
    assert_eq!(last_words(router.port, b"").await, "-ERR max number of clients reached\r\n");
    drop(first);
    let url = format!("redis://127.0.0.1:{}", router.port);
    eventually("a free place", async || {
        call::<()>(&crate::harness::valkey::connect(&*url).await.ok()?, "PING").await.ok()
    })
    .await;
}

#[tokio::test]
async fn a_node_refuses_a_request_beyond_its_limits_and_stores_none_of_it() {
    let deployment = Deployment::start(StoreKind::Folder, 1, &ring_map(1, 1)).await;
    let (mut node, fence) = first_node(&deployment).await;
    let bytes = |length| bytes::Bytes::from(vec![b'a'; length]);
    let write = |key, value| proto::Record {
        key: bytes(key),
        value: Some(bytes(value)),
        ..Default::default()
    };

    for (keys, writes, writers, cause) in [
        (vec![bytes(1); 65], vec![], vec![], "more than 64"),
        (vec![], vec![write(1, 1); 65], vec![], "more than 64"),
        (vec![bytes(1)], vec![write(1, 1)], vec![], "both keys and writes"),
        (vec![], vec![write(1, 1), write(MAX_KEY_BYTES + 1, 1)], vec![], "a key is longer"),
        (vec![], vec![write(1, MAX_VALUE_BYTES + 1)], vec![], "a value is longer"),
        (vec![], vec![write(1, 1)], vec![String::new(); 2001], "more than 2000 names"),
        (vec![], vec![write(1, 1)], vec!["n".repeat(64)], "over 63 bytes"),
    ] {
        let request = proto::Request {
            id: 1,
            fence: Some(fence.clone()),
            keys,
            writes,
            writers,
            ..Default::default()
        };
        let mut replies = node.exchange(tokio_stream::iter([request])).await.unwrap().into_inner();
        let refusal = replies.message().await.unwrap_err();
        assert!(refusal.message().contains(cause), "{refusal}");
    }

    let scan = |start, end| proto::ScanRequest {
        fence: Some(fence.clone()),
        span: Some(proto::Span { start, end }),
        ..Default::default()
    };
    assert!(node.scan(scan(1, 0)).await.unwrap_err().message().contains("span"));
    assert_eq!(node.scan(scan(i64::MIN, i64::MAX)).await.unwrap().into_inner().records, []);
}

#[tokio::test]
async fn a_caller_that_names_no_limit_gets_large_values_whole() {
    let deployment = Deployment::start(StoreKind::Valkey, 1, &ring_map(1, 1)).await;
    let (client, large) = (deployment.routers[0].client().await, "v".repeat(MAX_VALUE_BYTES));
    call::<()>(&client, &format!("MSET small 1 large {large}")).await.unwrap();
    let (mut node, fence) = first_node(&deployment).await;
    let keys = ["large", "absent", "small", "large"].map(Into::into).to_vec();
    let request = proto::Request { fence: Some(fence), keys, ..Default::default() };
    let mut replies = node.exchange(tokio_stream::iter([request])).await.unwrap().into_inner();
    let found = replies.message().await.unwrap().unwrap().found.into_iter();
    let mut sizes =
        Vec::from_iter(found.map(|it| (it.key, it.record.unwrap().value.unwrap().len())));
    sizes.sort_unstable();
    assert_eq!(sizes, [(0, MAX_VALUE_BYTES), (2, 1), (3, MAX_VALUE_BYTES)]);
}
