//! `shardmap import` and `shardmap export`.

mod files;
mod guide;
mod servers;

use std::collections::BTreeMap;

use redis::aio::MultiplexedConnection;

use crate::commands::{replicated, send};
use crate::harness::deployment::{Deployment, StoreKind, ring};
use crate::harness::valkey::{Valkey, connect};
use crate::harness::{Process, Ran, eventually, run, shardmap};
use crate::traffic::{call, call_all, fill, ring_map};

fn url(deployment: &Deployment) -> String {
    format!("redis://127.0.0.1:{}", deployment.routers[0].port)
}

fn transfer(verb: &str, from: &str, to: &str, flags: &[&str]) -> Ran {
    run(shardmap(&[verb, "--from", from, "--to", to]).args(flags), "")
}

/// Starts a slow run, and kills it once its checkpoint shows that it is under way.
async fn cut_short(verb: &str, from: &str, to: &str, checkpoint: &str) {
    let flags = ["--max-keys-per-second=200", "--checkpoint", checkpoint];
    let _run = Process::spawn(shardmap(&[verb, "--from", from, "--to", to]).args(flags));
    let has_bookmark =
        || std::fs::read_to_string(checkpoint).is_ok_and(|it| it.contains(r#"mark":""#));
    eventually("a checkpoint", async || has_bookmark().then_some(())).await;
}

/// Every key, with its value and whether it expires.
async fn contents(client: &MultiplexedConnection) -> BTreeMap<Vec<u8>, (Vec<u8>, bool)> {
    let (keys, mut reads): (Vec<Vec<u8>>, _) =
        (call(client, "KEYS *").await.unwrap(), redis::pipe());
    keys.iter().for_each(|key| _ = reads.get(key));
    let values: Vec<Vec<u8>> = reads.query_async(&mut client.clone()).await.unwrap();
    reads.clear();
    keys.iter().for_each(|key| _ = reads.ttl(key));
    let ttls: Vec<i64> = reads.query_async(&mut client.clone()).await.unwrap();
    itertools::izip!(keys, values, ttls).map(|(key, value, ttl)| (key, (value, ttl > 0))).collect()
}
