//! No write starts after its command has failed or its client has gone.

use itertools::Itertools;
use nix::sys::signal::Signal;
use shardmap::engine::record::MAX_VALUE_BYTES;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::harness::deployment::Daemon;

async fn send(router: &Daemon, pipeline: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", router.port)).await.unwrap();
    stream.write_all(pipeline.as_bytes()).await.unwrap();
    stream
}

/// The replies to a client that closes its sending half, as `printf … | nc` does.
async fn half_closed(router: &Daemon, pipeline: &str) -> String {
    let (mut stream, mut replies) = (send(router, pipeline).await, String::new());
    stream.shutdown().await.unwrap();
    stream.read_to_string(&mut replies).await.unwrap();
    replies
}

/// Lets the first router finish all that it has taken on, and counts these keys through the other.
async fn count_in_the_end(deployment: &mut Deployment, keys: &str) -> usize {
    let client = deployment.routers[0].client().await;
    eventually("writes to work", async || call::<()>(&client, "SET probe 1").await.ok()).await;
    deployment.routers[0].process.as_mut().unwrap().terminate().await;
    call(&deployment.routers[1].client().await, &format!("EXISTS {keys}")).await.unwrap()
}

#[tokio::test]
async fn writes_that_wait_for_a_dead_node_go_with_their_client() {
    let mut deployment = Deployment::start(StoreKind::Folder, 1, &ring_map(1, 1)).await;
    deployment.nodes[0].daemon.process = None;
    let router = &deployment.routers[0];

    // More than the router reads at once, so that the hang-up comes behind unread input.
    let waiting = send(router, &"SET closed stale\r\n".repeat(2000)).await;
    let retries = async || router.process().metric("shardmap_router_retries_total").await;
    eventually("a retry", async || (retries().await > 0.0).then_some(())).await;
    drop(waiting);
    let replies = half_closed(router, "PING\r\nSET half-closed stale\r\nPING\r\n").await;

    deployment.nodes[0].daemon.restart(&deployment.namespace);
    assert_eq!(count_in_the_end(&mut deployment, "closed half-closed").await, 0);
    assert!(replies.starts_with("+PONG\r\n-ERR the client hung up"), "{replies}");
    assert_eq!(replies.lines().count(), 2);
}

#[tokio::test]
async fn writes_behind_a_read_from_a_silent_node_go_with_their_client() {
    let mut deployment = Deployment::start(StoreKind::Folder, 1, &ring_map(1, 1)).await;
    deployment.nodes[0].daemon.process().signal(Signal::SIGSTOP);
    let replies = half_closed(&deployment.routers[0], "GET key\r\nSET key stale\r\n").await;
    deployment.nodes[0].daemon.process().signal(Signal::SIGCONT);

    assert!(replies.starts_with("-ERR the client hung up"), "{replies}");
    assert_eq!(count_in_the_end(&mut deployment, "key").await, 0);
}

#[tokio::test]
async fn a_half_closed_pipeline_is_answered_in_full_while_its_own_nodes_are_well() {
    let shard =
        |n| json!({"id": format!("s{n}"), "start": n, "end": n, "owners": [format!("store-{n}")]});
    let spec = json!({"placement": "KeyRange", "shards": [shard(0), shard(1)]});
    let mut deployment = Deployment::start(StoreKind::Valkey, 2, &spec).await;
    let router = deployment.add_router(&["--deadline-ms=2000"]).await.client().await;
    deployment.nodes[1].daemon.process = None;
    call::<()>(&router, "GET 1").await.unwrap_err();
    eventually("writes to work", async || call::<()>(&router, "SET 0 0").await.ok()).await;

    let values = || (0..300).map(|n| format!("{n:0100}"));
    let pipeline = values().map(|value| format!("SET 0 {value}\r\nGET 0\r\n")).join("");
    let expected = values().map(|value| format!("+OK\r\n$100\r\n{value}\r\n")).join("");
    assert_eq!(half_closed(&deployment.routers[2], &pipeline).await, expected);
}

#[tokio::test]
async fn writes_that_failed_before_they_left_the_router_are_never_sent() {
    // Far more than the connection to a node buffers.
    const WRITES: usize = 64;
    let mut deployment = Deployment::start(StoreKind::Folder, 1, &ring_map(1, 1)).await;
    let mut config = shardmap::router::Config::new(MAP);
    config.deadline = std::time::Duration::from_millis(500);
    let client = deployment.namespace.client.clone();
    let router = shardmap::router::Router::connect(config, client).await.unwrap();
    let works = async || router.put("probe", "1", Default::default()).await.ok();
    eventually("writes to work", works).await;

    deployment.nodes[0].daemon.process().signal(Signal::SIGSTOP);
    let value = bytes::Bytes::from(vec![0; MAX_VALUE_BYTES]);
    let put = |n| router.put(format!("key-{n}"), value.clone(), Default::default());
    let outcomes = futures::future::join_all((0..WRITES).map(put)).await;
    assert!(outcomes.iter().all(Result::is_err));
    deployment.nodes[0].daemon.process().signal(Signal::SIGCONT);
    eventually("writes to work again", works).await;
    router.close().await;

    let keys = (0..WRITES).map(|n| format!("key-{n}")).join(" ");
    let written = count_in_the_end(&mut deployment, &keys).await;
    assert!(written < WRITES / 2, "{written} were written");
}
