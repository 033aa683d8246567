//! Clients that want far more than fits in memory, against the daemons' default budgets.

use std::time::{Duration, Instant};

use futures::future::join_all;
use redis::aio::MultiplexedConnection;
use shardmap::engine::record::{MAX_VALUE_BYTES, Record, Version};
use shardmap::node::store::{self, Slot};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::commands::replicated;
use crate::harness::deployment::{Daemon, Deployment, StoreKind};
use crate::harness::valkey::Valkey;
use crate::harness::{PATIENCE, eventually};
use crate::traffic::{call, ring_map};

/// The limits in `examples/store`, less what the kernel may hold for a router's sockets.
const ROUTER_MIB: usize = 512 - 200;
const NODE_MIB: usize = 256;
/// What the example leaves to Valkey beside a full store and its copy in a fork.
const VALKEY_BUFFERS_MIB: usize = 1024 - 2 * 384;

fn request(words: &[&[u8]]) -> Vec<u8> {
    redis::Cmd::new().arg(words).get_packed_command()
}

fn large_value() -> Vec<u8> {
    (0..=250).cycle().take(MAX_VALUE_BYTES).collect()
}

fn large_reply() -> Vec<u8> {
    [format!("${MAX_VALUE_BYTES}\r\n").as_bytes(), &large_value(), b"\r\n"].concat()
}

/// Two replicas of a key `large`, and of a key `small`.
async fn store(kind: StoreKind) -> (Deployment, MultiplexedConnection) {
    let deployment = Deployment::start(kind, 2, &ring_map(2, 2)).await;
    let mut client = deployment.routers[0].client().await;
    redis::Cmd::set("large", large_value()).exec_async(&mut client).await.unwrap();
    call::<()>(&client, "SET small 1").await.unwrap();
    (deployment, client)
}

async fn connect(router: &Daemon) -> TcpStream {
    TcpStream::connect(("127.0.0.1", router.port)).await.unwrap()
}

/// Sends `request` this many times without waiting, and demands each reply, which comes in `parts`.
async fn pipeline(router: &Daemon, times: usize, request: &[u8], parts: &[&[u8]]) {
    let (mut reading, mut writing) = connect(router).await.into_split();
    let send = async {
        for _ in 0..times {
            writing.write_all(request).await.unwrap();
        }
    };
    let receive = async {
        let mut buffer = vec![0; 1 << 16];
        for mut part in parts.iter().copied().cycle().take(times * parts.len()) {
            while !part.is_empty() {
                let room = part.len().min(buffer.len());
                let length = reading.read(&mut buffer[..room]).await.unwrap();
                let found = &buffer[..length];
                let shown = found[..length.min(200)].escape_ascii();
                assert!(length > 0 && part.starts_with(found), "unexpected \"{shown}\"");
                part = &part[length..];
            }
        }
    };
    tokio::join!(send, receive);
}

async fn assert_within_limits(deployment: &Deployment, stored_mib: usize) {
    let router = deployment.routers[0].process().peak_mib();
    let nodes = Vec::from_iter(deployment.nodes.iter().map(|it| it.daemon.process().peak_mib()));
    let servers = deployment.nodes.iter().filter_map(|node| node.valkey.as_ref());
    let servers = Vec::from_iter(servers.map(|server| server.process().peak_mib()));
    println!("peak MiB: router {router}, nodes {nodes:?}, Valkey {servers:?}");
    assert!(router < ROUTER_MIB && nodes.iter().all(|&peak| peak < NODE_MIB));
    assert!(servers.iter().all(|&peak| peak < stored_mib + VALKEY_BUFFERS_MIB));

    let daemons = deployment.nodes.iter().map(|node| (&node.daemon, "node"));
    for (daemon, role) in daemons.chain([(&deployment.routers[0], "router")]) {
        let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.process().id()));
        assert!(!status.unwrap().contains("THP_enabled:\t1"), "huge pages multiply its memory");
        let series = format!("shardmap_{role}_budget_used_bytes");
        let is_free = async || (daemon.process().metric(&series).await == 0.0).then_some(());
        eventually("the whole budget to be given back", is_free).await;
    }
}

/// Of every ten clients, six GET the largest value, and one each uses MGET, EXISTS, SET and ECHO.
async fn crowd(kind: StoreKind, clients: usize, depth: usize) {
    let (deployment, bystander) = store(kind).await;
    let (router, value, reply) = (&deployment.routers[0], large_value(), large_reply());
    let habits: [(_, &[&[u8]]); _] = [
        (
            request(&[b"MGET", b"large", b"small", b"large"]),
            &[b"*3\r\n", &reply, b"$1\r\n1\r\n", &reply],
        ),
        (request(&[b"EXISTS", b"large", b"large"]), &[b":2\r\n"]),
        (request(&[b"SET", b"large", &value]), &[b"+OK\r\n"]),
        (request(&[b"ECHO", &value]), &[&reply]),
        (request(&[b"GET", b"large"]), &[&reply]),
    ];
    let greedy = (0..clients).map(|client| {
        let (request, reply) = &habits[(client % 10).min(4)];
        pipeline(router, depth, request, reply)
    });

    let (began, mut waits) = (Instant::now(), Vec::new());
    let stand_by = async {
        loop {
            let asked = Instant::now();
            assert_eq!(call(&bystander, "GET small").await, Ok(1));
            waits.push(asked.elapsed());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        _ = join_all(greedy) => {}
        () = stand_by => {}
        () = tokio::time::sleep(depth as u32 * PATIENCE) => panic!("the clients are stuck"),
    }
    waits.sort();
    let [median, p99] = [50, 99].map(|percent| waits[waits.len() * percent / 100]);
    println!("{kind:?}: {:?}; a small GET: median {median:?}, p99 {p99:?}", began.elapsed());
    assert_within_limits(&deployment, 1).await;
}

#[tokio::test]
async fn short_commands_that_make_a_primary_handle_the_largest_values_stay_within_the_limits() {
    let deployment = replicated(StoreKind::Valkey, 2).await;
    let (router, value, reply) = (&deployment.routers[0], large_value(), large_reply());
    let keys = Vec::from_iter((0..8).map(|n| format!("large-{n}")));
    for key in &keys {
        pipeline(router, 1, &request(&[b"SET", key.as_bytes(), &value]), &[b"+OK\r\n"]).await;
    }
    let script =
        b"local t = {} for i = 1, 6 do t[i] = i .. redis.call('get', KEYS[1]) end return 1";
    let greedy = (0..300).map(async |client| {
        let key = keys[client % keys.len()].as_bytes();
        let (words, reply): (&[&[u8]], &[u8]) = match client % 5 {
            0 => (&[b"GETEX", key, b"EX", b"1000"], &reply),
            1 => (&[b"GETSET", key, &value], &reply),
            2 => (&[b"APPEND", key, b""], b":1048576\r\n"),
            3 => (&[b"EVAL", script, b"1", key], b":1\r\n"),
            _ => (&[b"DBSIZE"], b":8\r\n"),
        };
        pipeline(router, 1, &request(words), &[reply]).await;
    });
    join_all(greedy).await;
    assert_within_limits(&deployment, 8).await;
}

#[tokio::test]
async fn large_transactions_wait_for_memory_and_those_that_sit_on_it_are_dropped() {
    let deployment = replicated(StoreKind::Valkey, 2).await;
    let (router, value) = (&deployment.routers[0], large_value());
    let set = request(&[b"SET", b"large", &value]);
    let opened = [&b"MULTI\r\n"[..], &set, &set].concat();
    let mut idle = Vec::new();
    for _ in 0..5 {
        let mut stream = connect(router).await;
        stream.write_all(&opened).await.unwrap();
        stream.read_exact(&mut [0; 23]).await.unwrap();
        idle.push(stream);
    }
    let whole = [&opened[..], b"EXEC\r\n"].concat();
    let replies: [&[u8]; _] = [b"+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n+OK\r\n+OK\r\n"];
    join_all((0..30).map(|_| pipeline(router, 2, &whole, &replies))).await;
    let mut last_words = String::new();
    idle.pop().unwrap().read_to_string(&mut last_words).await.unwrap();
    assert_eq!(last_words, "-ERR the client stalled\r\n");
    drop(idle);

    // The last request has no room beside those before it.
    let words = request(&[&[&b"EXISTS"[..]], &[&b"k"[..]; 32_000][..]].concat());
    let overfull = [&b"MULTI\r\n"[..], &set.repeat(7), &words, b"EXEC\r\nQUIT\r\n"].concat();
    let (mut stream, mut said) = (connect(router).await, String::new());
    stream.write_all(&overfull).await.unwrap();
    stream.read_to_string(&mut said).await.unwrap();
    let starts = Vec::from_iter(said.lines().skip(7).filter_map(|line| line.split(' ').next()));
    assert_eq!(starts, ["+QUEUED", "-ERR", "-EXECABORT", "+OK"]);
    assert_within_limits(&deployment, 1).await;
}

#[tokio::test]
async fn a_thousand_clients_with_the_largest_values_are_all_answered() {
    crowd(StoreKind::Valkey, 999, 1).await;
}

#[tokio::test]
async fn a_thousand_clients_can_connect_before_any_is_accepted() {
    let listener = shardmap::wire::listen(([127, 0, 0, 1], 0).into()).await.unwrap();
    let address = listener.local_addr().unwrap();
    // A connection stays in the backlog when its client has gone.
    for _ in 0..1000 {
        tokio::time::timeout(PATIENCE, TcpStream::connect(address)).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn deep_pipelines_of_the_largest_values_are_all_answered() {
    crowd(StoreKind::Folder, 15, 64).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn the_full_crowd() {
    for kind in [StoreKind::Valkey, StoreKind::Folder] {
        crowd(kind, 999, 64).await;
    }
}

#[tokio::test]
async fn clients_that_never_read_or_never_finish_hold_up_no_small_command_and_are_dropped() {
    let (deployment, bystander) = store(StoreKind::Valkey).await;
    let (router, value) = (&deployment.routers[0], large_value());
    let unfinished = request(&[b"MSET", b"a", &value, b"b", &value, b"c", &value]);
    let (unfinished, gets) = (&unfinished[..unfinished.len() - 1], &b"GET large\r\n".repeat(15));
    let stall = |client| async move {
        let mut stream = connect(router).await;
        // The router may drop it halfway.
        _ = stream.write_all(if client % 2 == 0 { gets } else { unfinished }).await;
        std::future::pending::<()>().await;
    };
    let metric = async |name| router.process().metric(&format!("shardmap_router_{name}")).await;
    let watch = async {
        let is_short = async || {
            let replies = metric(r#"budget_used_bytes{share="replies"}"#).await;
            let writes = metric(r#"budget_used_bytes{share="writes"}"#).await;
            (replies > f64::from(40 << 20) && writes > f64::from(18 << 20)).then_some(())
        };
        eventually("the budget to run out", is_short).await;
        call::<()>(&bystander, &format!("MSET{}", " small 2".repeat(30))).await.unwrap();
        let many = format!("MGET{}", " small".repeat(500));
        assert_eq!(call(&bystander, &many).await, Ok(vec![2; 500]));
        assert!(metric("stalled_connections_total").await < 100.0, "it had to queue");

        // A large value has to wait, but not for every client that came before it.
        assert!(call(&bystander, "GET large").await == Ok(large_value()));
        assert!((1.0..400.0).contains(&metric("stalled_connections_total").await));
    };
    tokio::select! {
        _ = join_all((0..998).map(stall)) => {}
        () = watch => {}
    }
    assert_within_limits(&deployment, 1).await;
}

#[tokio::test]
async fn one_delete_of_many_large_values_fits_even_just_after_a_restart() {
    const KEYS: usize = 300;
    let mut deployment = Deployment::start(StoreKind::Valkey, 1, &ring_map(1, 1)).await;
    let (client, value) = (deployment.routers[0].client().await, large_value());
    let keys = Vec::from_iter((0..KEYS).map(|n| format!("key-{n}")));
    for key in &keys {
        redis::Cmd::set(key, &value).exec_async(&mut client.clone()).await.unwrap();
    }
    deployment.nodes[0].daemon.restart(&deployment.namespace);
    eventually("writes to work", async || call::<()>(&client, "SET a 1").await.ok()).await;

    // Small values in place of large ones, which a commit reads first.
    let (replaced, deleted) = keys.split_at(KEYS - 50);
    call::<()>(&client, &format!("MSET {} 1", replaced.join(" 1 "))).await.unwrap();
    assert_eq!(call(&client, &format!("DEL {}", deleted.join(" "))).await, Ok(deleted.len()));
    assert_within_limits(&deployment, KEYS).await;
}

#[tokio::test]
async fn a_client_that_keeps_talking_is_dropped_all_the_same_for_not_reading() {
    let (mut deployment, _) = store(StoreKind::Folder).await;
    let router = deployment.add_router(&["--memory-budget=8MiB"]).await;
    let chatter = |_| async {
        let mut stream = connect(router).await;
        stream.write_all(b"GET large\r\n").await.unwrap();
        while stream.write_all(b"\r\n").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let first_drop = futures::future::select_all((0..6).map(chatter).map(Box::pin));
    assert!(tokio::time::timeout(PATIENCE, first_drop).await.is_ok());
}

#[tokio::test]
async fn a_key_that_keeps_growing_and_shrinking_is_never_read_beyond_its_limit() {
    let server = Valkey::start(&[]).await;
    let identity = store::Identity { namespace: "test", map: "store", node: "node" };
    let store = store::connect(&server.url(), identity).await.unwrap();
    store.open().await.unwrap();
    let write = async {
        for time in 0..100 {
            let value = Some(vec![0; if time % 2 == 0 { 1 } else { 20_000 }].into());
            let version = Version { time, writer: 0 };
            let record =
                Record { position: 0, key: "key".into(), version, value, expires_at: None };
            store.put(vec![record]).await.unwrap();
        }
    };
    let read = |_| async {
        loop {
            if let [Slot::Read(records)] =
                &store.get_within(&["key".into()], 8192).await.unwrap()[..]
            {
                assert!(records.iter().all(|record| record.size() <= 8192));
            }
        }
    };
    tokio::select! {
        () = write => {}
        _ = join_all((0..8).map(read)) => {}
    }
}
