//! No error and no wrong answer while the map changes.

use std::collections::BTreeSet;

use shardmap::engine::Span;
use shardmap::node::store::{self, Identity};

use super::workload::{POSITIONS, Positions, Workload};
use super::*;
use crate::harness::deployment::{MAP, holds, node_name};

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

    let mut config = shardmap::router::Config::new(MAP);
    config.use_filters = false;
    let client = deployment.namespace.client.clone();
    let router = shardmap::router::Router::connect(config, client).await.unwrap();
    let (mut sampled, mut still_matched) = (0, 0);
    for n in 0..KEYS / 10 {
        let findings = eventually("every node to answer", async || {
            let nodes = router.explain(format!("key-{n}")).await.unwrap().nodes;
            nodes.into_iter().map(|(_, finding)| finding.ok()).collect::<Option<Vec<_>>>()
        });
        let findings = findings.await;
        if !findings[4].positions.is_empty() {
            assert!(findings[4].filter_matches);
            sampled += 1;
            still_matched += findings[..4].iter().filter(|source| source.filter_matches).count();
        }
    }
    // Four filters match 4% of absent keys by chance, and stale ones would match them all.
    assert!(still_matched * 10 < sampled, "{still_matched} of {sampled} still match a source");

    let after = stored_keys(&mut deployment).await;
    let moved = &after[4];
    assert!((KEYS * 16 / 100..KEYS * 24 / 100).contains(&moved.len()), "{} moved", moved.len());
    for source in 0..4 {
        assert!(after[source] == &before[source] - moved, "store-{source} holds other keys");
    }
}
