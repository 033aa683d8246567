//! Slow is not dead, and what waits holds up nothing else.

use std::time::{Duration, Instant};

use futures::{FutureExt, future::join_all};
use nix::sys::signal::Signal;
use redis::RedisResult;
use serde_json::json;
use shardmap::engine::record::MAX_VALUE_BYTES;
use tokio::io::AsyncWriteExt;

use super::link::{Link, Speed};
use crate::harness::deployment::{Daemon, Deployment, StoreKind, ring};
use crate::harness::eventually;
use crate::traffic::{assert_filled, call, call_all, fill, ring_map};

/// A ring whose first node is reached through a link.
async fn behind_a_link(nodes: usize) -> (Deployment, Link) {
    let mut deployment = Deployment::start(StoreKind::Folder, nodes, &ring_map(nodes, nodes)).await;
    let node = &mut deployment.nodes[0].daemon;
    let link = Link::to(node.port).await;
    let address = format!("127.0.0.1:{}", link.port);
    node.args.push(format!("--advertise={address}"));
    node.restart(&deployment.namespace);
    let client = deployment.routers[0].client().await;
    eventually("the router to use the link", async || {
        call::<()>(&client, "SET probe 1").await.ok().filter(|()| link.connections() > 0)
    })
    .await;
    (deployment, link)
}

async fn count(daemon: &Daemon, name: &str) -> usize {
    daemon.process().metric(&format!("shardmap_{name}")).await as usize
}

#[tokio::test]
async fn large_values_cross_a_narrow_link_once_each_and_not_at_all_for_a_client_that_has_gone() {
    let (mut deployment, link) = behind_a_link(1).await;
    let value = "v".repeat(MAX_VALUE_BYTES);
    let client = deployment.add_router(&["--deadline-ms=3000"]).await.client().await;
    call::<()>(&client, &format!("SET large {value}")).await.unwrap();
    let (router, node) = (&deployment.routers[2], &deployment.nodes[0].daemon);
    link.set_speed(Speed { bytes_per_second: 5_000_000, ..Speed::FULL });
    let before = count(node, "node_keys_read").await;

    // Together they take longer than one command may.
    let found: Vec<String> = call_all(&client, vec!["GET large".to_owned(); 20]).await;
    assert!(found == vec![value; 20]);
    // Once for its size, and once for the value.
    assert_eq!(count(node, "node_keys_read").await - before, 2 * 20);
    assert_eq!(call(&client, "EXISTS large large").await, Ok(2));

    let (before, connected) = (link.carried(), count(router, "router_connections").await);
    let mut leaver = tokio::net::TcpStream::connect(("127.0.0.1", router.port)).await.unwrap();
    leaver.write_all(&b"GET large\r\n".repeat(64)).await.unwrap();
    eventually("the first value", async || (link.carried() > before + 100_000).then_some(())).await;
    drop(leaver);
    let has_left = async || (count(router, "router_connections").await == connected).then_some(());
    eventually("the router to notice", has_left).await;
    assert!(call::<String>(&client, "GET large").await.is_ok());
    assert!(link.carried() - before < 16 * MAX_VALUE_BYTES);
}

#[tokio::test]
async fn reads_move_to_the_quick_replica_and_back() {
    const KEYS: usize = 40;
    let (deployment, link) = behind_a_link(2).await;
    let (router, slow) = (&deployment.routers[0], &deployment.nodes[0].daemon);
    let client = router.client().await;
    fill(&client, KEYS).await;
    let failures = count(router, r#"router_node_failures_total{node="store-0"}"#).await;
    let read_from_slow = async || {
        let before = count(slow, "node_keys_read").await;
        assert_filled(&client, KEYS).await;
        count(slow, "node_keys_read").await - before
    };

    link.set_speed(Speed { delay: Duration::from_millis(400), ..Speed::FULL });
    eventually("a hedge", async || {
        assert_filled(&client, KEYS).await;
        (count(router, r#"router_hedges_total{node="store-0"}"#).await > 0).then_some(())
    })
    .await;
    let before = count(slow, "node_keys_read").await;
    for _ in 0..50 {
        assert_filled(&client, KEYS).await;
    }
    // Without a preference it would be asked for half of the keys, fifty times.
    assert!(count(slow, "node_keys_read").await - before < 5 * KEYS);
    assert_eq!(count(router, r#"router_node_failures_total{node="store-0"}"#).await, failures);

    link.set_speed(Speed::FULL);
    eventually("reads to return", async || (read_from_slow().await > 0).then_some(())).await;
}

#[tokio::test]
async fn a_frozen_replica_costs_a_read_no_retry() {
    let deployment = Deployment::start(StoreKind::Folder, 2, &ring_map(2, 2)).await;
    let router = &deployment.routers[0];
    let client = router.client().await;
    fill(&client, 40).await;
    let retries = count(router, "router_retries").await;
    deployment.nodes[0].daemon.process().signal(Signal::SIGSTOP);
    assert_filled(&client, 40).await;
    assert_eq!(count(router, "router_retries").await, retries);
}

#[tokio::test]
async fn a_frozen_node_fails_no_large_value_of_another_in_the_same_pipeline() {
    let shard =
        |n| json!({"id": format!("s{n}"), "start": n, "end": n, "owners": [format!("store-{n}")]});
    let spec = json!({"placement": "KeyRange", "shards": [shard(0), shard(1)]});
    let mut deployment = Deployment::start(StoreKind::Folder, 2, &spec).await;
    let mut client = deployment.add_router(&["--deadline-ms=2000"]).await.client().await;
    let value = "v".repeat(20_000);
    let set = async || call::<()>(&client, &format!("SET 0 {value}")).await.ok();
    eventually("writes to work", set).await;
    deployment.nodes[1].daemon.process().signal(Signal::SIGSTOP);

    let mut pipeline = redis::pipe();
    let pipeline = pipeline.ignore_errors().get(0).get(1);
    let (large, frozen): (RedisResult<String>, RedisResult<String>) =
        pipeline.query_async(&mut client).await.unwrap();
    assert!(large == Ok(value) && frozen.unwrap_err().to_string().contains("store-1"));
    let error = call::<()>(&client, "MGET 0 1").await.unwrap_err().to_string();
    assert!(error.contains("store-1"), "{error}");
}

#[tokio::test]
async fn one_deadline_covers_a_command_and_the_log_names_the_node_once() {
    let mut deployment = Deployment::start(StoreKind::Folder, 1, &ring_map(1, 1)).await;
    deployment.nodes[0].daemon.process = None;
    let router = deployment.add_router(&["--deadline-ms=2000"]).await;
    let client = router.client().await;

    let pairs = String::from_iter((0..4096).map(|n| format!(" {n} {n}")));
    for command in ["MSET", "DEL", "MGET"] {
        let began = Instant::now();
        let error = call::<()>(&client, &format!("{command}{pairs}")).await.unwrap_err();
        assert!(error.to_string().contains("store-0"), "{error}");
        // A deadline for each portion of its keys would come to four of them, or more.
        assert!(began.elapsed() < Duration::from_secs(6), "{command}");
    }

    let log = router.process().log();
    let complaints = Vec::from_iter(log.lines().filter(|line| line.contains("a node fails")));
    assert!((1..=3).contains(&complaints.len()), "{log}");
    assert!(complaints[0].contains("store-0") && complaints[0].contains("refused"), "{log}");
    assert!(count(router, r#"router_node_failures_total{node="store-0"}"#).await > 100);
}

#[tokio::test]
async fn a_read_passes_writes_that_wait_for_a_lease() {
    let shards = json!([{"id": "all", "start": 0, "end": 9}]);
    let spec = json!({"placement": "ExplicitRange", "shards": shards, "ring": ring([0], 1)});
    let deployment = Deployment::start(StoreKind::Folder, 1, &spec).await;
    let ([router, other], node) = (&deployment.routers[..], &deployment.nodes[0].daemon) else {
        unreachable!()
    };
    let (reader, writers) =
        (router.client().await, join_all((0..200).map(|_| router.client())).await);
    call::<()>(&reader, "SHARDMAP.SETAT 0 old 1").await.unwrap();
    let is_subscribed = async || (count(other, "router_filters_loaded").await == 1).then_some(());
    eventually("the other router to have the filter", is_subscribed).await;

    other.process().signal(Signal::SIGSTOP);
    let mut writes = Vec::new();
    for (n, writer) in writers.into_iter().enumerate() {
        let line = format!("SHARDMAP.SETAT 0 new-{n} 1");
        writes.push(tokio::spawn(async move { call::<()>(&writer, &line).await }));
        // Each then waits at the node as a group of its own.
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let is_crowded = async || (count(node, "node_records_written").await > 100).then_some(());
    eventually("the writes to wait", is_crowded).await;
    assert_eq!(call(&reader, "GET old").await, Ok(1));
    assert!((&mut writes[0]).now_or_never().is_none(), "the read waited for the lease");
    assert!(join_all(writes).await.into_iter().all(|write| write.unwrap().is_ok()));
}

#[tokio::test]
async fn a_client_is_probed_so_that_one_that_has_vanished_loses_its_place() {
    let deployment = Deployment::start(StoreKind::Folder, 1, &ring_map(1, 1)).await;
    let router = &deployment.routers[0];
    let client = router.client().await;
    call::<()>(&client, "PING").await.unwrap();
    eventually("the keepalive timer", async || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let mut sockets = sockets.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let (port, established, keepalive) = (format!(":{:04X}", router.port), "01", "02:");
        let is_probed = |fields: Vec<&str>| {
            fields[1].ends_with(&port)
                && fields[3] == established
                && fields[5].starts_with(keepalive)
        };
        sockets.any(is_probed).then_some(())
    })
    .await;
}
