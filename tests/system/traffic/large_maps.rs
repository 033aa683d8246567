//! Maps with many filters, large filters or a large ring hold up no request.

use std::{
    fs,
    time::{Duration, Instant},
};

use shardmap::engine::{filter::Sizing, protocol::View, spec::Placement};
use shardmap::node::{self, store};
use shardmap::router::{self, PutOptions, Router};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::harness::{Process, deployment::node_name};

const MIB: f64 = (1 << 20) as f64;

/// The most memory that it has had.
fn peak_bytes(process: &Process) -> f64 {
    process.peak_mib() as f64 * MIB
}

/// Starts a router, and writes through it until it has every filter in its index.
async fn load_under_writes(shards: usize, keys_each: u64, patience: Duration) {
    let mut spec = explicit_map(shards);
    spec["filter"] = json!({"expectedKeys": keys_each});
    let mut deployment = Deployment::empty().await;
    deployment.add_node(StoreKind::Folder, &[]).await;
    // An empty filter takes memory only where it is written to, so a copy of it shows.
    let node = &mut deployment.nodes[0].daemon;
    let mut command =
        deployment.namespace.daemon_command(&Vec::from_iter(node.args.iter().map(String::as_str)));
    node.process = None;
    node.process = Some(Process::spawn(command.env("MIMALLOC_ALLOW_THP", "0")));
    deployment.migrate(&spec).await;
    let node_before = peak_bytes(deployment.nodes[0].daemon.process());
    let started = Instant::now();
    let client = deployment.add_router(&[]).await.client().await;
    let (node, router) = (deployment.nodes[0].daemon.process(), deployment.routers[0].process());

    let bytes = (shards as u64 * Sizing::new(keys_each, 1, 0.01).filter_bytes) as f64;
    let (mut waits, mut loaded, mut took) = (Vec::new(), 0.0, None);
    while took.is_none() || router.metric("shardmap_router_filter_bytes").await < bytes {
        assert!(started.elapsed() < patience, "it has loaded {loaded} filters");
        let (key, asked) = (waits.len(), Instant::now());
        let set = format!("SHARDMAP.SETAT {} key-{key} {key}", key * 37 % shards);
        call::<()>(&client, &set).await.unwrap();
        waits.push(asked.elapsed());
        let now = router.metric("shardmap_router_filters_loaded").await;
        assert!(now >= std::mem::replace(&mut loaded, now), "it has started over");
        took = took.or((loaded == shards as f64).then(|| started.elapsed()));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    assert_filled(&client, waits.len()).await;
    assert_eq!(router.metric("shardmap_router_lapsed_leases").await, 0.0);
    assert_eq!(node.metric("shardmap_node_lapsed_leases").await, 0.0);
    let (router_peak, node_growth) = (peak_bytes(router), peak_bytes(node) - node_before);
    waits.sort();
    println!(
        "{shards} filters of {:.0} MiB in all: loaded in {:.1?}\n\
         {} SETs meanwhile: median {:.1?}, longest {:.1?}\n\
         the router's peak is {:.0} MiB, and the node's has grown by {:.0} MiB",
        bytes / MIB,
        took.unwrap(),
        waits.len(),
        waits[waits.len() / 2],
        waits[waits.len() - 1],
        router_peak / MIB,
        node_growth / MIB,
    );
    assert!(node_growth < 64.0 * MIB + 8192.0 * waits.len() as f64);
    // The allocator rounds sizes up, and gives memory back late.
    assert!(router_peak < 1.2 * bytes + 192.0 * MIB);
}

#[tokio::test]
async fn a_router_loads_5000_filters_once_while_writes_go_on() {
    load_under_writes(5000, 1000, crate::harness::PATIENCE).await;
}

#[tokio::test]
async fn a_router_loads_a_large_filter_without_a_copy_of_it() {
    load_under_writes(1, 200_000_000, crate::harness::PATIENCE).await;
}

#[tokio::test]
#[ignore = "it needs 12 GB of memory"]
async fn a_router_loads_7_gb_of_filters_once_while_writes_go_on() {
    for (shards, keys_each) in [(100, 52_000_000), (1000, 5_200_000)] {
        load_under_writes(shards, keys_each, Duration::from_secs(900)).await;
    }
}

#[tokio::test]
async fn a_router_gets_every_filter_when_more_are_rebuilt_than_it_can_replace_at_once() {
    const SHARDS: usize = 64;
    let spec = |keys_each: u64| {
        let mut spec = explicit_map(SHARDS);
        spec["filter"] = json!({"expectedKeys": keys_each});
        spec
    };
    let mut deployment = Deployment::empty().await;
    deployment.add_node(StoreKind::Folder, &[]).await;
    deployment.migrate(&spec(300_000)).await;
    let client = deployment.add_router(&[]).await.client().await;
    call_all::<()>(&client, (0..SHARDS).map(|n| format!("SHARDMAP.SETAT {n} key-{n} {n}"))).await;
    let router = deployment.routers[0].process();
    for keys_each in [300_000, 1000] {
        deployment.migrate(&spec(keys_each)).await;
        let bytes = (SHARDS as u64 * Sizing::new(keys_each, 1, 0.01).filter_bytes) as f64;
        eventually("the index to have only filters of that size", async || {
            let found = router.metric("shardmap_router_filter_bytes").await;
            (bytes..bytes + MIB).contains(&found).then_some(())
        })
        .await;
    }
    assert_filled(&client, SHARDS).await;
    assert_eq!(router.metric("shardmap_router_lapsed_leases").await, 0.0);
}

/// How long this thread has run. Unlike the time of day, it does not grow on a busy machine.
fn thread_time() -> Duration {
    let line = fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    Duration::from_nanos(line.split(' ').next().unwrap().parse().unwrap())
}

/// The node and the router share the test's thread, which is their only async worker.
#[tokio::test]
async fn no_worker_unfolds_a_ring_of_126000_points_while_it_migrates() {
    let spec = |weight: u32| {
        let nodes = [json!({"name": node_name(0), "weight": weight})];
        json!({"placement": "Ring", "ring": {"nodes": nodes, "replicas": 1, "vnodes": 10_000}})
    };
    let deployment = Deployment::empty().await;
    let (client, stop) = (deployment.namespace.client.clone(), CancellationToken::new());
    let (name, folder) = (node_name(0), deployment.path("store"));
    let identity = store::Identity { namespace: &deployment.namespace.name, map: MAP, node: &name };
    let store = store::connect(folder.to_str().unwrap(), identity).await.unwrap();
    let config = node::Config::new(MAP, &name, ([127, 0, 0, 1], 0).into());
    let node = tokio::spawn(node::run(config, client.clone(), store, stop.clone()));
    deployment.migrate(&spec(1250)).await;
    let router = Router::connect(router::Config::new(MAP), client).await.unwrap();
    router.put("key", "value", PutOptions::default()).await.unwrap();

    let mut longest = Duration::ZERO;
    let watch = async {
        loop {
            let before = thread_time();
            tokio::time::sleep(Duration::from_millis(1)).await;
            longest = longest.max(thread_time() - before);
        }
    };
    let read = async {
        loop {
            assert!(router.get("key").await.unwrap().is_some());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let larger = spec(1260);
    let status = tokio::select! {
        status = deployment.migrate(&larger) => serde_json::from_value(status).unwrap(),
        () = watch => unreachable!(),
        () = read => unreachable!(),
    };

    let before = thread_time();
    drop(View::new("", Placement::Ring, &status));
    let unfolding = thread_time() - before;
    println!("unfolding takes {unfolding:?}, and the worker was busy for {longest:?} at most");
    assert!(longest < unfolding / 2);
    stop.cancel();
    node.await.unwrap().unwrap();
}
