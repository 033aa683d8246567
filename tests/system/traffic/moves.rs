//! No error and no wrong answer while the map changes.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Instant;

use shardmap::engine::Span;
use shardmap::node::store::{self, Identity};

use super::workload::{POSITIONS, Positions, Workload};
use super::*;
use crate::harness::Process;
use crate::harness::deployment::{holds, node_name};

struct Scenario {
    placement: &'static str,
    store: StoreKind,
    replicas: usize,
    limit: usize,
}

impl Scenario {
    /// Six shards, whose inner bounds lie `shift` hundredths of the whole further on.
    fn spec(&self, nodes: impl IntoIterator<Item = usize>, shift: u64) -> Value {
        let mut spec = json!({"placement": self.placement, "ring": ring(nodes, self.replicas)});
        if self.placement == "Ring" {
            spec["ring"]["vnodes"] = (32 + shift).into();
            return spec;
        }
        let size = if self.placement == "HashRange" { 1 << 32 } else { POSITIONS as u64 };
        let bound = |n: u64| if n == 0 { 0 } else { size.min(size * n / 6 + size * shift / 100) };
        let shards = (0..6).map(|n| {
            let overlap = if self.limit > 1 { size / 20 } else { 0 };
            let end = size.min(bound(n + 1) + overlap) - 1;
            json!({"id": format!("shard-{n}"), "start": bound(n), "end": end})
        });
        spec["shards"] = shards.collect();
        spec["limit"] = self.limit.into();
        spec
    }

    async fn run(self) {
        let positions = match self.placement {
            "TimeRange" | "ExplicitRange" => Positions::FromWriter,
            _ => Positions::FromKey,
        };
        let deployment = Deployment::start(self.store, 4, &self.spec(0..3, 0)).await;
        let mut workload = Workload::start(&deployment, positions).await;

        for (change, spec) in [
            ("ranges move", self.spec(0..3, 10)),
            ("a node joins", self.spec(0..4, 10)),
            ("a node leaves", self.spec(1..4, 10)),
        ] {
            let last = &deployment.migrate(&spec).await["lastMigration"];
            assert_eq!(last["outcome"], "Completed", "{change}");
            assert!(last["bytesCopied"].as_u64() > Some(0), "nothing was copied when {change}");
            workload.run_a_while().await;
        }

        // Reverted once in the middle of the copy, and once after reads have switched.
        for (brake, reached) in [
            (json!({"maxBytesPerSecond": 1}), "DoubleWritesEnabled"),
            (json!({"holdSourcesSeconds": 3600}), "RoutingSwitched"),
        ] {
            let mut spec = self.spec(0..3, 0);
            spec["migration"] = brake;
            deployment.apply(&spec);
            deployment.status_when(reached, |status| holds(status, reached)).await;
            workload.run_a_while().await;
            let status = deployment.migrate(&self.spec(1..4, 10)).await;
            assert_eq!(status["lastMigration"]["outcome"], "RolledBack", "after {reached}");
        }
        workload.finish().await;
    }
}

macro_rules! scenarios {
    ($($name:ident: $placement:literal, $store:ident, replicas $replicas:literal, limit $limit:literal;)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
        async fn $name() {
            let (placement, store) = ($placement, StoreKind::$store);
            Scenario { placement, store, replicas: $replicas, limit: $limit }.run().await;
        }
    )*};
}

scenarios! {
    key_ranges_that_overlap_miss_nothing: "KeyRange", Folder, replicas 1, limit 2;
    replicated_hash_ranges_miss_nothing: "HashRange", Valkey, replicas 2, limit 1;
    a_replicated_ring_misses_nothing: "Ring", Folder, replicas 2, limit 1;
    time_ranges_miss_nothing: "TimeRange", Valkey, replicas 1, limit 1;
    replicated_explicit_ranges_that_overlap_miss_nothing: "ExplicitRange", Folder, replicas 2, limit 2;
}

/// The keys in each node's store, read while the nodes are stopped.
async fn stored_keys(deployment: &mut Deployment) -> Vec<BTreeSet<bytes::Bytes>> {
    let mut held = Vec::new();
    for (index, node) in deployment.nodes.iter_mut().enumerate() {
        node.daemon.process = None;
        let name = node_name(index);
        let identity = Identity { namespace: &deployment.namespace.name, map: MAP, node: &name };
        let store = store::connect(&node.store, identity).await.unwrap();
        store.open().await.unwrap();
        let records = crate::stores::pages(&*store, Span::ALL, usize::MAX).await.concat();
        held.push(records.into_iter().map(|record| record.key).collect());
        node.daemon.restart(&deployment.namespace);
    }
    held
}

#[tokio::test]
async fn a_fifth_ring_node_takes_a_fifth_of_the_keys_and_nothing_else_moves() {
    const KEYS: usize = 5000;
    let mut deployment = Deployment::start(StoreKind::Valkey, 5, &ring_map(4, 1)).await;
    fill(&deployment.routers[0].client().await, KEYS).await;
    let before = stored_keys(&mut deployment).await;

    deployment.migrate(&ring_map(5, 1)).await;
    assert_filled(&deployment.routers[1].client().await, KEYS).await;

    let after = stored_keys(&mut deployment).await;
    let moved = &after[4];
    assert!((KEYS * 16 / 100..KEYS * 24 / 100).contains(&moved.len()), "{} moved", moved.len());
    for source in 0..4 {
        assert!(after[source] == &before[source] - moved, "store-{source} holds other keys");
    }
}

#[tokio::test]
async fn a_copy_keeps_to_its_rate_and_shows_its_progress() {
    const BYTES_PER_SECOND: u64 = 4000;
    let on_node = |node| json!({"placement": "Ring", "ring": ring([node], 1)});
    let deployment = Deployment::start(StoreKind::Valkey, 2, &on_node(0)).await;
    fill(&deployment.routers[0].client().await, 2000).await;

    let (mut spec, start) = (on_node(1), Instant::now());
    spec["migration"] = json!({"maxBytesPerSecond": BYTES_PER_SECOND});
    deployment.apply(&spec);
    let has_estimate = |status: &Value| status["migration"]["progress"]["secondsLeft"].is_u64();
    let midway = deployment.status_when("an estimate", has_estimate).await;
    let copied = deployment.settled().await["lastMigration"]["bytesCopied"].as_u64().unwrap();
    let expected = midway["migration"]["progress"]["bytesTotal"].as_u64().unwrap();
    assert!((copied / 2..copied * 2).contains(&expected), "{expected} expected, {copied} copied");
    assert!(start.elapsed().as_secs() >= copied / BYTES_PER_SECOND, "{copied} bytes came too fast");
}

#[tokio::test]
async fn under_a_rate_limit_the_source_deletes_in_small_pages() {
    const KEYS: usize = 2000;
    let on_node = |node| json!({"placement": "Ring", "ring": ring([node], 1)});
    let mut deployment = Deployment::start(StoreKind::Valkey, 2, &on_node(0)).await;
    fill(&deployment.routers[0].client().await, KEYS).await;

    let mut spec = on_node(1);
    spec["migration"] = json!({"maxBytesPerSecond": 1_000_000});
    deployment.migrate(&spec).await;

    let source = deployment.nodes[0].valkey.as_ref().unwrap();
    let statistics: String = source.call(&["INFO", "commandstats"]).await;
    let (_, deletes) = statistics.split_once("cmdstat_hdel:calls=").unwrap();
    let pages: usize = deletes.split(',').next().unwrap().parse().unwrap();
    assert!((KEYS / 200..KEYS / 20).contains(&pages), "it took {pages} pages");
    assert_filled(&deployment.routers[0].client().await, KEYS).await;
    let held = stored_keys(&mut deployment).await;
    assert_eq!((held[0].len(), held[1].len()), (0, KEYS));
}

#[tokio::test]
async fn a_move_ends_while_clients_write_as_fast_as_they_can() {
    let deployment = Deployment::start(StoreKind::Valkey, 2, &ring_map(1, 1)).await;
    let router = &deployment.routers[0];
    fill(&router.client().await, 1000).await;
    let flags = format!("-h 127.0.0.1 -p {} -t set -P 16 -r 5000 -n 9999999 -q", router.port);
    let mut flood = Process::spawn(Command::new("redis-benchmark").args(flags.split(' ')));
    let writes = async || router.process().metric("shardmap_router_writes").await;
    eventually("the flood", async || (writes().await > 5000.0).then_some(())).await;

    deployment.migrate(&ring_map(2, 1)).await;
    assert!(flood.is_running(), "a write failed: {}", flood.log());
    assert_filled(&deployment.routers[1].client().await, 1000).await;
}

#[tokio::test]
async fn a_write_that_reaches_its_source_after_the_switch_is_refused() {
    let on_node = |node| json!({"placement": "Ring", "ring": ring([node], 1)});
    let deployment = Deployment::start(StoreKind::Folder, 2, &on_node(0)).await;
    let (mut source, fence) = first_node(&deployment).await;
    let (outbox, requests) = futures::channel::mpsc::unbounded();
    let mut replies = source.exchange(requests).await.unwrap().into_inner();
    let mut write = async || {
        let (fence, writes) = (Some(fence.clone()), vec![proto::Record::default()]);
        outbox.unbounded_send(proto::Request { fence, writes, ..Default::default() }).unwrap();
        replies.message().await.unwrap().unwrap().failure
    };
    assert_eq!(write().await, None);

    let mut spec = on_node(1);
    spec["migration"] = json!({"holdSourcesSeconds": 3600});
    deployment.apply(&spec);
    let status = deployment.status_when("the switch", |s| holds(s, "RoutingSwitched")).await;
    let refusal = write().await.unwrap();
    let news: Value = serde_json::from_slice(&refusal.catch_up.unwrap().status).unwrap();
    assert!(refusal.stale && news["sequence"] == status["sequence"], "{news}");
}

#[tokio::test]
async fn a_caller_that_reads_no_replies_does_not_hold_up_a_move() {
    let on_node = |node| json!({"placement": "Ring", "ring": ring([node], 1)});
    let mut deployment = Deployment::start(StoreKind::Valkey, 2, &on_node(0)).await;
    // With one worker, nothing else can take over from the task that sends the replies.
    deployment.nodes[0].daemon.restart_with_one_worker(&deployment.namespace);
    deployment.nodes[0].daemon.ready().await;
    let (mut client, value) = (deployment.routers[0].client().await, vec![7_u8; 256 << 10]);
    redis::Cmd::set("large", &value).exec_async(&mut client).await.unwrap();

    let (mut source, fence) = first_node(&deployment).await;
    let lookup =
        proto::Request { fence: Some(fence), keys: vec!["large".into()], ..Default::default() };
    // In one burst, since a node reads no more requests once its replies are stuck.
    let _unread = source.exchange(futures::stream::iter(vec![lookup; 256])).await.unwrap();
    let read =
        async || deployment.nodes[0].daemon.process().metric("shardmap_node_keys_read").await;
    eventually("the lookups", async || (read().await >= 128.0).then_some(())).await;

    deployment.migrate(&on_node(1)).await;
    assert_eq!(redis::Cmd::get("large").query_async(&mut client).await.ok(), Some(value));
}
