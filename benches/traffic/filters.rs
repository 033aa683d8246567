//! What filters spare a router on a map of time shards.

use serde_json::{Value, json};
use shardmap::engine::record::{Record, Version};
use shardmap::node::store::{self, Identity};

use crate::harness::deployment::{Deployment, MAP, StoreKind, node_name, ring};
use crate::harness::eventually;
use crate::load::{
    CONCURRENT, DEEPLY_PIPELINED, ONE_AT_A_TIME, PIPELINED, assert_filled, compare, key,
};

const SHARDS: usize = 100;
const VALUE: &[u8] = &[b'v'; 64];

pub async fn beside_asking_every_shard(nodes: usize, keys_each: usize) {
    let shards = (0..SHARDS).map(
        |n| json!({"id": format!("t{n}"), "start": n, "end": n, "owners": [node_name(n % nodes)]}),
    );
    let spec = json!({
        "placement": "TimeRange",
        "shards": shards.collect::<Value>(),
        "ring": ring(0..nodes, 1),
        "filter": {"expectedKeys": keys_each},
    });
    let mut deployment = Deployment::start(StoreKind::Folder, nodes, &spec).await;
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
        compare(&title, load, keys, &servers);
    }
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
    store.put(keys.map(record).collect()).await.unwrap();
    drop(store);
    // The nodes outnumber the cores.
    node.daemon.restart_with_one_worker(&deployment.namespace);
}
