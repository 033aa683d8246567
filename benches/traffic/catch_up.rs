//! What a node moves to get back in sync, beside what it has missed.

use std::time::{Duration, Instant};

use redis::Cmd;

use crate::failover::spec;
use crate::harness::deployment::{Deployment, MAP, StoreKind};
use crate::harness::{eventually, run};
use crate::load::{client, fill, key};

const KEYS: usize = 1_000_000;
const MISSED: usize = KEYS / 100;
const VALUE_BYTES: usize = 100;

/// Every node holds every key.
pub async fn bytes_moved() {
    println!("\nCatching up on {MISSED} of {KEYS} keys");
    for replicas in [2, 3] {
        let mut store = Deployment::empty().await;
        store.apply(&spec(0..replicas, replicas));
        for _ in 0..replicas {
            store.add_node(StoreKind::Valkey, &["--tombstone-grace-seconds=1"]).await;
        }
        store.in_sync().await;
        let port = store.add_router(&[]).await.port;
        fill(port, KEYS, |n| Cmd::set(key(n), &[b'v'; VALUE_BYTES])).await;

        let (time, moved) = miss(&mut store, |n| Cmd::set(key(n), &[b'w'; VALUE_BYTES]), 0).await;
        let missed = MISSED * (key(0).len() + VALUE_BYTES);
        let ratio = moved as f64 / missed as f64;
        println!(
            "  {replicas} replicas, overwritten: {moved} bytes for {missed} ({ratio:.2}x), in {time:.1?}"
        );

        let (time, moved) = miss(&mut store, |n| Cmd::del(key(n)), MISSED).await;
        let mut client = client(port).await;
        let mut revived = 0;
        for n in (0..KEYS).step_by(KEYS / MISSED) {
            revived += Cmd::exists(key(n)).query_async::<usize>(&mut client).await.unwrap();
        }
        let verify = ["verify", MAP, "--max-bytes-per-second=0"];
        let verdict = run(&mut store.namespace.shardmap(&verify), "").success();
        print!(
            "  {replicas} replicas, deleted and purged: {moved} bytes, in {time:.1?}, {revived} back. {verdict}"
        );
    }
}

/// Stops the first node, changes every hundredth key, and waits for so many to be `purged`. Returns
/// how long the node then takes to be in sync, and the bytes of its messages.
async fn miss(
    store: &mut Deployment,
    change: impl Fn(usize) -> Cmd,
    purged: usize,
) -> (Duration, usize) {
    store.nodes[0].daemon.process.take().unwrap().terminate().await;
    store.left_out(0).await;
    let mut changes = redis::pipe();
    (0..KEYS).step_by(KEYS / MISSED).for_each(|n| _ = changes.add_command(change(n)));
    changes.exec_async(&mut client(store.routers[0].port).await).await.unwrap();
    for node in &store.nodes[1..] {
        let count =
            async || node.daemon.process().metric("shardmap_node_purged_records_total").await;
        eventually("the purge", async || (count().await >= purged as f64).then_some(())).await;
    }
    let began = Instant::now();
    store.nodes[0].daemon.restart(&store.namespace);
    store.in_sync().await;
    let moved = store.nodes[0].daemon.process().metric("shardmap_node_caught_up_bytes_total").await;
    (began.elapsed(), moved as usize)
}
