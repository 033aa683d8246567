//! What filters save, what a move does to them, and what their subscribers may cost.

use std::{ops::Range, time::Instant};

use itertools::Itertools;
use shardmap::engine::migration::FILTER_LEASE;
use shardmap::router::{self, Router};
use shardmap::wire::proto::{SubscriberMessage, filter_event::Event, subscriber_message::Message};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::*;
use crate::harness::Process;

/// The mean number of shards asked when `keys` are looked up.
async fn fan_out(router: &Process, client: &MultiplexedConnection, keys: &[String]) -> f64 {
    let before = router.metric("shardmap_router_shards_asked_total").await;
    call_all::<()>(client, keys.iter().map(|key| format!("GET {key}"))).await;
    (router.metric("shardmap_router_shards_asked_total").await - before) / keys.len() as f64
}

/// Writes `key-N` to shard `N % 100` as a router would, without the lookup that comes first.
async fn load(deployment: &Deployment, keys: Range<usize>) {
    let (mut node, fence) = first_node(deployment).await;
    let record = |n| proto::Record {
        position: n as i64 % 100,
        key: format!("key-{n}").into(),
        value: Some(format!("{n}").into()),
        ..Default::default()
    };
    let requests: Vec<_> = (keys.chunks(64).into_iter())
        .map(|batch| proto::Request {
            fence: Some(fence.clone()),
            writes: batch.map(record).collect(),
            ..Default::default()
        })
        .collect();
    let count = requests.len();
    let mut replies = node.exchange(tokio_stream::iter(requests)).await.unwrap().into_inner();
    for _ in 0..count {
        assert_eq!(replies.message().await.unwrap().unwrap().failure, None);
    }
}

#[tokio::test]
async fn on_100_shards_a_lookup_asks_as_few_as_the_rate_allows() {
    let spec = |rate: f64, keys_each: usize| {
        let mut spec = explicit_map(100);
        spec["filter"] = json!({"falsePositiveRate": rate, "expectedKeys": keys_each});
        spec
    };
    let mut deployment = Deployment::start(StoreKind::Valkey, 1, &spec(0.1, 1)).await;
    deployment.routers.remove(1).process.unwrap().terminate().await;
    let (router, client) = (deployment.routers[0].process(), deployment.routers[0].client().await);
    let [present, absent] =
        ["key", "absent"].map(|name| (0..5000).map(|n| format!("{name}-{n}")).collect::<Vec<_>>());

    // These counts just fill the smallest filter at each rate, where it is at its worst.
    for (rate, loaded, keys_each) in [(0.001, 0, 950), (0.01, 950, 1540)] {
        load(&deployment, 100 * loaded..100 * keys_each).await;
        deployment.migrate(&spec(rate, keys_each)).await;
        // Filters are rebuilt in the background, and say maybe whenever a lease is late.
        let mut last = None;
        eventually("the fan-out to settle near the ideal", async || {
            let found = fan_out(router, &client, &present).await;
            let not_found = fan_out(router, &client, &absent).await;
            println!("at {rate}: {found} for a present key, {not_found} for an absent one");
            let is_near = |asked: f64, ideal: f64| (0.88 * ideal..=1.1 * ideal).contains(&asked);
            let is_steady = last.replace((found, not_found)) == Some((found, not_found));
            (is_steady && is_near(found, 1.0 + 99.0 * rate) && is_near(not_found, 100.0 * rate))
                .then_some(())
        })
        .await;
    }
    assert_filled(&client, 5000).await;

    let metric = async |name| router.metric(&format!("shardmap_router_{name}")).await;
    let before = [metric("false_positives").await, metric("filter_checks").await];
    fan_out(router, &client, &absent).await;
    let rate =
        (metric("false_positives").await - before[0]) / (metric("filter_checks").await - before[1]);
    assert!((0.008..0.011).contains(&rate), "the measured rate is {rate}");
    assert!(metric("filter_bytes").await >= 100.0 * 2048.0);
}

#[tokio::test]
async fn a_filter_keeps_its_rate_as_it_grows_and_forgets_deleted_keys() {
    const KEYS: usize = 20_000;
    let mut deployment = Deployment::empty().await;
    deployment.add_node(StoreKind::Valkey, &["--tombstone-grace-seconds=1"]).await;
    let mut spec = explicit_map(1);
    (spec["shards"][0]["end"], spec["filter"]) = (99.into(), json!({"expectedKeys": 100}));
    deployment.migrate(&spec).await;
    deployment.add_router(&[]).await;
    let (router, client) = (deployment.routers[0].process(), deployment.routers[0].client().await);
    let ruled_out = async |name: &str| {
        let keys: Vec<_> = (0..2000).map(|n| format!("{name}-{n}")).collect();
        let are_ruled_out = async || (fan_out(router, &client, &keys).await < 0.02).then_some(());
        eventually(&format!("the filter to rule out {name}-N"), are_ruled_out).await;
    };

    load(&deployment, 0..KEYS).await;
    ruled_out("absent").await;
    for first in (0..KEYS / 3).step_by(2000) {
        let keys = (first..first + 2000).map(|n| format!("key-{n}")).join(" ");
        assert_eq!(call(&client, &format!("DEL {keys}")).await, Ok(2000));
    }
    ruled_out("key").await;
    assert_eq!(call(&client, &format!("GET key-{}", KEYS - 1)).await, Ok(KEYS - 1));
}

#[tokio::test]
async fn a_subscriber_that_never_confirms_delays_writes_by_one_lease_at_most() {
    let deployment = Deployment::start(StoreKind::Folder, 1, &explicit_map(1)).await;
    let client = deployment.routers[0].client().await;
    let (mut node, fence) = first_node(&deployment).await;
    let (outbox, messages) = tokio::sync::mpsc::unbounded_channel();
    let send = move |message| outbox.send(SubscriberMessage { message: Some(message) }).is_ok();
    send(Message::Open(fence));
    send(Message::Follow(proto::Follow { id: 1, span: Some(proto::Span { start: 0, end: 0 }) }));
    // It goes on asking for its lease, which must not keep it alive.
    tokio::spawn(async move {
        while send(Message::Renew(1)) {
            tokio::time::sleep(FILTER_LEASE / 10).await;
        }
    });
    let mut events =
        node.subscribe(UnboundedReceiverStream::new(messages)).await.unwrap().into_inner();
    while !matches!(events.message().await.unwrap().unwrap().event, Some(Event::Chunk(_))) {}

    let timed_write = async || {
        let start = Instant::now();
        call::<()>(&client, "SHARDMAP.SETAT 0 key value").await.unwrap();
        start.elapsed()
    };
    let waited = timed_write().await;
    assert!(FILTER_LEASE / 4 < waited && waited < FILTER_LEASE * 2, "it waited {waited:?}");

    while let Ok(Some(_)) = events.message().await {}
    let node = deployment.nodes[0].daemon.process();
    eventually("the subscriber to be forgotten", async || {
        assert!(timed_write().await < FILTER_LEASE * 2);
        (node.metric("shardmap_node_lapsed_leases_total").await >= 1.0).then_some(())
    })
    .await;
    let is_prompt = async || (timed_write().await < FILTER_LEASE / 4).then_some(());
    eventually("writes to stop waiting", is_prompt).await;
}

#[tokio::test]
async fn a_node_that_cannot_reach_its_store_grants_no_lease() {
    let mut deployment = Deployment::start(StoreKind::Valkey, 1, &explicit_map(1)).await;
    let (router, client) = (deployment.routers[0].process(), deployment.routers[0].client().await);
    let is_believed = async || (fan_out(router, &client, &["a".into()]).await == 0.0).then_some(());
    eventually("the filter to be believed", is_believed).await;

    deployment.nodes[0].valkey.as_mut().unwrap().kill();
    eventually("an error", async || call::<()>(&client, "GET a").await.err()).await;
}

/// Passes connections on to a node, and makes each filter that it sends one of format version 9.
async fn garble(listener: TcpListener, node: u16) -> io::Result<()> {
    loop {
        let (mut from_router, mut to_router) = listener.accept().await?.0.into_split();
        let (mut from_node, mut to_node) =
            TcpStream::connect(("127.0.0.1", node)).await?.into_split();
        tokio::spawn(async move { io::copy(&mut from_router, &mut to_node).await });
        tokio::spawn(async move {
            let mut bytes = Vec::with_capacity(1 << 16);
            while from_node.read_buf(&mut bytes).await? > 0 {
                if let Some(header) = bytes.windows(5).position(|run| run == b"SMBF\x01") {
                    bytes[header + 4] = 9;
                }
                to_router.write_all(&bytes).await?;
                bytes.clear();
            }
            io::Result::Ok(())
        });
    }
}

#[tokio::test]
async fn a_shard_whose_filter_is_in_an_unknown_format_is_asked_for_every_key() {
    let mut deployment = Deployment::empty().await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let advertise = format!("--advertise={}", proxy.local_addr().unwrap());
    deployment.add_node(StoreKind::Folder, &[&advertise]).await;
    tokio::spawn(garble(proxy, deployment.nodes[0].daemon.port));
    deployment.migrate(&explicit_map(1)).await;

    let router = deployment.add_router(&[]).await;
    router.process().logged("format version 9").await;
    let client = router.client().await;
    call::<()>(&client, "SHARDMAP.SETAT 0 key 1").await.unwrap();
    assert_eq!(call(&client, "GET key").await, Ok(1));
    assert_eq!(fan_out(router.process(), &client, &["absent".into()]).await, 1.0);
}

#[tokio::test]
async fn after_a_move_the_target_s_filter_has_its_keys_and_the_source_s_has_lost_them() {
    let shard =
        |id, start, end, node| json!({"id": id, "start": start, "end": end, "owners": [node]});
    let map = |shards| json!({"placement": "ExplicitRange", "shards": shards});
    let whole = map(json!([shard("a", 0, 99, "store-0")]));
    let deployment = Deployment::start(StoreKind::Folder, 2, &whole).await;
    load(&deployment, 0..200).await;
    let halves = json!([shard("a", 0, 49, "store-0"), shard("b", 50, 99, "store-1")]);
    deployment.migrate(&map(halves)).await;

    let (config, client) = (router::Config::new(MAP), deployment.namespace.client.clone());
    let router = Router::connect(config, client).await.unwrap();
    let mut matches = [0, 0];
    for n in 50..100 {
        let findings = eventually("every node to answer", async || {
            let nodes = router.explain(format!("key-{n}")).await.unwrap().nodes;
            nodes.into_iter().map(|(_, finding)| finding.ok()).collect::<Option<Vec<_>>>()
        });
        for (count, finding) in matches.iter_mut().zip(findings.await) {
            *count += usize::from(finding.filter_matches);
        }
    }
    assert!(matches[0] < 5 && matches[1] == 50, "of 50 moved keys, the filters match {matches:?}");
}
