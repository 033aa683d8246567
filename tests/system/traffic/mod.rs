//! Nodes and routers under traffic.

mod bad_input;
mod batches;
mod clients;
mod failures;
mod filters;
mod hangups;
#[cfg(target_os = "linux")]
mod large_maps;
mod library;
mod moves;
mod replication;
#[cfg(target_os = "linux")]
mod rotation;
mod security;
mod verify;
mod wire;
mod workload;
mod writes;

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, RedisResult};
use serde_json::{Value, json};
use shardmap::wire::proto::{self, node_client::NodeClient};
use shardmap::wire::security::{Channel, Security};

use crate::harness::deployment::{Deployment, MAP, StoreKind, ring};
use crate::harness::eventually;

pub fn ring_map(nodes: usize, replicas: usize) -> Value {
    json!({"placement": "Ring", "ring": ring(0..nodes, replicas)})
}

/// One node, with a shard for each position from 0.
fn explicit_map(shards: usize) -> Value {
    let shard = |n| json!({"id": format!("s{n}"), "start": n, "end": n});
    let shards: Value = (0..shards).map(shard).collect();
    json!({"placement": "ExplicitRange", "shards": shards, "ring": ring([0], 1)})
}

/// A client of the node `store-0`, and the fence that it admits.
async fn first_node(deployment: &Deployment) -> (NodeClient<Channel>, proto::Fence) {
    node_client(deployment, 0).await
}

async fn node_client(deployment: &Deployment, node: usize) -> (NodeClient<Channel>, proto::Fence) {
    let member = deployment.namespace.members().get(&format!("{MAP}.store-{node}")).await.unwrap();
    let report = member.status.unwrap();
    // A report lags: a node serves under a sequence before it has reported it.
    let status = deployment.namespace.status(MAP).await.unwrap();
    let fence = proto::Fence {
        shard_map_uid: report.shard_map_uid.into(),
        sequence: status.sequence,
        store_id: report.store_id.into(),
    };
    (NodeClient::new(Security::default().channel(&report.address.unwrap()).unwrap()), fence)
}

/// Sends the words of `line` as one command.
pub async fn call<T: FromRedisValue>(client: &MultiplexedConnection, line: &str) -> RedisResult<T> {
    let words: Vec<&str> = line.split(' ').collect();
    redis::cmd(words[0]).arg(&words[1..]).query_async(&mut client.clone()).await
}

/// Sends the lines in one pipeline.
pub async fn call_all<T: FromRedisValue>(
    client: &MultiplexedConnection,
    lines: impl IntoIterator<Item = String>,
) -> Vec<T> {
    let mut pipeline = redis::pipe();
    for line in lines {
        let words: Vec<&str> = line.split(' ').collect();
        pipeline.cmd(words[0]).arg(&words[1..]);
    }
    pipeline.query_async(&mut client.clone()).await.unwrap()
}

/// Stores `key-N` with the value `N`.
pub async fn fill(client: &MultiplexedConnection, keys: usize) {
    call_all::<()>(client, (0..keys).map(|n| format!("SET key-{n} {n}"))).await;
}

pub async fn assert_filled(client: &MultiplexedConnection, keys: usize) {
    let found: Vec<Option<usize>> =
        call_all(client, (0..keys).map(|n| format!("GET key-{n}"))).await;
    let wrong = found.iter().enumerate().find(|&(n, &value)| value != Some(n));
    assert_eq!(wrong, None);
}
