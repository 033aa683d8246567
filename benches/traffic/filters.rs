//! What filters spare a router on a map of time shards, and what they cost a node that starts.

use itertools::Itertools;
use serde_json::{Value, json};
use shardmap::engine::record::{Record, Version};
use shardmap::node::store::{self, Identity};

use crate::harness::deployment::{Deployment, MAP, StoreKind, node_name, ring};
use crate::harness::{PATIENCE, eventually};
use crate::load::{
    CONCURRENT, DEEPLY_PIPELINED, ONE_AT_A_TIME, PIPELINED, VALUE, assert_filled, compare, key,
    report, time_until,
};

const SHARDS: usize = 100;
const RESTARTS: usize = 5;
const PRELOADED_AT_ONCE: usize = 100_000;

fn spec(nodes: usize, keys_each: usize) -> Value {
    let shards = (0..SHARDS).map(
        |n| json!({"id": format!("t{n}"), "start": n, "end": n, "owners": [node_name(n % nodes)]}),
    );
    json!({
        "placement": "TimeRange",
        "shards": shards.collect::<Value>(),
        "ring": ring(0..nodes, 1),
        "filter": {"expectedKeys": keys_each},
    })
}

pub async fn beside_asking_every_shard(nodes: usize, keys_each: usize) {
    let mut deployment = Deployment::start(StoreKind::Folder, nodes, &spec(nodes, keys_each)).await;
    deployment.routers.clear();
    let keys = SHARDS * keys_each;
    for node in 0..nodes {
        preload(&mut deployment, node, (node..keys).step_by(nodes)).await;
    }

    let without = deployment.add_router(&["--no-filters"]).await.port;
    let with = deployment.add_router(&[]).await;
    eventually("every filter", async || {
        let loaded = with.process().metric("shardmap_router_filters_loaded").await;
        (loaded == SHARDS as f64).then_some(())
    })
    .await;
    assert_filled(with.port, keys).await;
    let title = format!("{SHARDS} time shards of {keys_each} keys on {nodes} nodes");
    for load in [ONE_AT_A_TIME, CONCURRENT, PIPELINED, DEEPLY_PIPELINED] {
        let servers = [("asking every shard", without), ("with filters", with.port)];
        compare(&title, "GET", load, keys, &servers);
    }
}

/// From the start of a node that was killed until it serves and has built every filter.
pub async fn time_to_rebuild(kind: StoreKind, sizes: &[usize]) {
    let mut series = Vec::new();
    for &keys in sizes {
        let mut deployment = Deployment::start(kind, 1, &spec(1, keys / SHARDS)).await;
        deployment.routers.clear();
        preload(&mut deployment, 0, (0..SHARDS).flat_map(|n| (n..keys).step_by(SHARDS))).await;
        let (node, mut times) = (&mut deployment.nodes[0].daemon, Vec::new());
        for _ in 0..RESTARTS {
            node.restart(&deployment.namespace);
            let is_back = async || {
                node.process().metric("shardmap_node_filter_builds").await >= SHARDS as f64
                    && node.process().metric("shardmap_node_sequence").await > 0.0
            };
            times.push(time_until("the filters", PATIENCE, is_back).await.as_secs_f64() * 1e3);
        }
        assert_filled(deployment.add_router(&[]).await.port, keys).await;
        series.push((format!("{keys} keys"), times));
    }
    report(&format!("Milliseconds from a start to filters, on a {kind:?} store"), &series);
}

/// Puts keys straight into a stopped node's store, which is many times quicker than `SET`.
async fn preload(deployment: &mut Deployment, index: usize, keys: impl Iterator<Item = usize>) {
    let (node, name) = (&mut deployment.nodes[index], node_name(index));
    node.daemon.process = None;
    let record = |n: usize| Record {
        position: (n % SHARDS) as i64,
        key: key(n).into(),
        version: Version { time: 1, writer: 0 },
        value: Some(VALUE.into()),
        expires_at: None,
    };
    let identity = Identity { namespace: &deployment.namespace.name, map: MAP, node: &name };
    let store = store::connect(&node.store, identity).await.unwrap();
    store.open().await.unwrap();
    for keys in &keys.chunks(PRELOADED_AT_ONCE) {
        store.put(keys.map(record).collect()).await.unwrap();
    }
    drop(store);
    // The nodes outnumber the cores.
    node.daemon.restart_with_one_worker(&deployment.namespace);
}
