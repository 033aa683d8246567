//! A hundred large time shards, from the nodes' start to a move under load. The stores are `computed`.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::computed::{SHARDS, Settings, span};
use crate::harness::Process;
use crate::harness::deployment::{Daemon, Deployment, node_name, ring};
use crate::load::{PIPELINED, ROUNDS, VALUE, client, is_ready, key, per_second, time_until};

const NODES: usize = 10;
const LIMIT: Duration = Duration::from_secs(3600);
const REQUESTS_IN_TURN: usize = 400_000;
const SAMPLE: usize = 20_000;

pub async fn run(keys_each: i64) {
    println!("\n{SHARDS} time shards of {keys_each} computed keys on {NODES} nodes");
    let mut store = Deployment::empty().await;
    store.apply(&spec(keys_each, 0));
    // A new map would not take stores that have records.
    let mut nodes = start_nodes(&store, keys_each, 0);
    store.settled().await;
    nodes.clear();
    let began = Instant::now();
    nodes = start_nodes(&store, keys_each, SHARDS);
    store.add_router(&[]).await;
    let (router, keys) = (&store.routers[0], (SHARDS * keys_each) as usize);
    let metric = async |name| router.process().metric(&format!("shardmap_router_{name}")).await;
    let has_filters = async || metric("filters_loaded").await == SHARDS as f64;
    time_until("every filter", LIMIT, has_filters).await;
    println!("  The router has every filter {:.1?} after the nodes' start", began.elapsed());
    check_sample(router, keys).await;

    let mut rates = Vec::new();
    for _ in 0..ROUNDS {
        rates.push(turn(router, keys).await);
    }
    report_rates("at rest", rates);
    let (filters, peak) =
        (metric("filter_bytes").await / f64::from(1 << 20), router.process().peak_mib());
    println!("  It has peaked at {peak} MiB for {filters:.0}: {:.2}x", peak as f64 / filters);
    let before =
        [metric("lookups").await, metric("shards_asked").await, metric("nodes_asked").await];
    turn(router, keys).await;
    let lookups = metric("lookups").await - before[0];
    let shards = (metric("shards_asked").await - before[1]) / lookups;
    let asked = (metric("nodes_asked").await - before[2]) / lookups;
    println!("  A GET asks {shards:.2} shards, on {asked:.2} nodes");

    let (began, mut rates) = (Instant::now(), Vec::new());
    store.apply(&spec(keys_each, 1));
    while !is_ready(&store).await {
        assert!(began.elapsed() < LIMIT, "the shard did not move");
        rates.push(turn(router, keys).await);
        check_sample(router, keys).await;
    }
    println!("  One shard has moved in {:.1?}, and no sampled key was missed", began.elapsed());
    report_rates("meanwhile", rates);
    check_sample(router, keys).await;
    let node = nodes.iter().map(Process::peak_mib).max().unwrap();
    println!("  Peaks in the end: router {} MiB, node {node} MiB", router.process().peak_mib());
    println!(
        "  {} requests failed, {} leases lapsed",
        metric("errors").await,
        metric("lapsed_leases").await
    );
}

/// The first shard is on the node of this number.
fn spec(keys_each: i64, first_owner: usize) -> Value {
    let shards = (0..SHARDS).map(|n| {
        let (span, owner) = (span(n, keys_each), if n == 0 { first_owner } else { n as usize % NODES });
        json!({"id": format!("t{n}"), "start": span.start, "end": span.end, "owners": [node_name(owner)]})
    });
    json!({
        "placement": "TimeRange",
        "shards": shards.collect::<Value>(),
        "ring": ring(0..NODES, 1),
        "filter": {"expectedKeys": keys_each},
    })
}

/// Their stores have the records of the first so many shards.
fn start_nodes(store: &Deployment, keys_each: i64, shards: i64) -> Vec<Process> {
    let start = |n: usize| {
        let settings = Settings {
            namespace: store.namespace.name.clone(),
            name: node_name(n),
            keys_each,
            shards: (n as i64..shards).step_by(NODES).collect(),
            state_file: store.path(&node_name(n)),
        };
        let mut node = Command::new(std::env::current_exe().unwrap());
        node.args(["--computed-node", &json!(settings).to_string()]);
        Process::spawn(node.env("KUBECONFIG", store.namespace.kubeconfig))
    };
    (0..NODES).map(start).collect()
}

/// `redis-benchmark` draws from two billion keys at most, which lie in every shard.
async fn turn(router: &Daemon, keys: usize) -> f64 {
    let (port, keys) = (router.port, keys.min(2_000_000_000));
    spawn_blocking(move || per_second(port, "GET", PIPELINED, keys, REQUESTS_IN_TURN))
        .await
        .unwrap()
}

/// Half of the keys are of the shard that moves, and one is its last.
async fn check_sample(router: &Daemon, keys: usize) {
    let mut gets = redis::pipe();
    gets.get(key(keys - SHARDS as usize));
    for turn in 0..SAMPLE {
        let n = rand::random_range(0..keys);
        gets.get(key(n - turn % 2 * (n % SHARDS as usize)));
    }
    let values: Vec<Vec<u8>> = gets.query_async(&mut client(router.port).await).await.unwrap();
    assert!(values.iter().all(|value| value == VALUE), "a GET missed");
}

fn report_rates(when: &str, mut rates: Vec<f64>) {
    rates.sort_by(f64::total_cmp);
    let (least, median) = (rates[0], rates[rates.len() / 2]);
    println!("  GETs a second {when}: {median:.0}, at least {least:.0}, in {} turns", rates.len());
}
