//! Moving a million keys from one Valkey server to another.

use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

use crate::harness::deployment::{Deployment, MAP, StoreKind, holds, node_name, ring};
use crate::harness::{eventually, free_port, valkey::Valkey};
use crate::load::{assert_filled, fill, key, latencies, report};

const KEYS: usize = 1_000_000;
const VALUE: &[u8] = &[b'v'; 100];
const ROUNDS: usize = 3;
const COPY_BYTES_PER_SECOND: u64 = 20_000_000;
const GETS_PER_MILLISECOND: usize = 5;

/// Two nodes, one of which holds every key.
struct Pair {
    deployment: Deployment,
    holder: usize,
}

impl Pair {
    async fn filled() -> Self {
        let deployment = Deployment::start(StoreKind::Valkey, 2, &Self::spec(0, None)).await;
        fill(deployment.routers[0].port, KEYS, |n| redis::Cmd::set(key(n), VALUE)).await;
        Self { deployment, holder: 0 }
    }

    fn spec(holder: usize, bytes_per_second: Option<u64>) -> Value {
        let shard =
            json!({"id": "all", "start": 0, "end": u32::MAX, "owners": [node_name(holder)]});
        let mut spec = json!({"placement": "HashRange", "shards": [shard], "ring": ring(0..2, 1)});
        if let Some(limit) = bytes_per_second {
            spec["migration"] = json!({"maxBytesPerSecond": limit});
        }
        spec
    }

    /// From the edit until Ready, by when the source has deleted its copy.
    async fn move_all(&mut self, bytes_per_second: Option<u64>) -> Duration {
        self.holder = 1 - self.holder;
        let (maps, start) = (self.deployment.namespace.maps(), Instant::now());
        let edit =
            kube::api::Patch::Merge(json!({"spec": Self::spec(self.holder, bytes_per_second)}));
        let generation =
            maps.patch(MAP, &Default::default(), &edit).await.unwrap().metadata.generation;
        let mut changes = watcher(maps, watcher::Config::default()).applied_objects().boxed();
        loop {
            let status = json!(changes.next().await.unwrap().unwrap().status);
            if status["observedGeneration"].as_i64() == generation && holds(&status, "Ready") {
                return start.elapsed();
            }
        }
    }
}

/// A Valkey Cluster of two primaries, the first of which holds every slot.
struct Cluster([(Valkey, String); 2]);

impl Cluster {
    async fn filled() -> Self {
        let member = async |bus: &str| {
            let settings =
                "--cluster-enabled yes --cluster-allow-replica-migration no --cluster-port";
            let server = Valkey::start(&settings.split(' ').chain([bus]).collect::<Vec<_>>()).await;
            let id = server.call(&["CLUSTER", "MYID"]).await;
            (server, id)
        };
        let buses = [(); 2].map(|()| free_port().to_string());
        let cluster = Self([member(&buses[0]).await, member(&buses[1]).await]);
        let [(first, _), (second, _)] = &cluster.0;
        first.call::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).await;
        first
            .call::<()>(&["CLUSTER", "MEET", "127.0.0.1", &second.port.to_string(), &buses[1]])
            .await;
        cluster.agreed().await;
        fill(first.port, KEYS, |n| redis::Cmd::set(key(n), VALUE)).await;
        cluster
    }

    async fn agreed(&self) {
        for (server, _) in &self.0 {
            eventually("the cluster to agree", async || {
                let info: String = server.call(&["CLUSTER", "INFO"]).await;
                (info.contains("state:ok") && info.contains("known_nodes:2")).then_some(())
            })
            .await;
        }
    }

    async fn migrate_atomically(&mut self) -> Duration {
        let ([(source, _), (_, to)], start) = (&self.0, Instant::now());
        source
            .call::<()>(&["CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", "0", "16383", "NODE", to])
            .await;
        self.moved(start).await
    }

    async fn moved(&mut self, start: Instant) -> Duration {
        while self.0[0].0.call::<usize>(&["DBSIZE"]).await > 0 {
            assert!(start.elapsed() < Duration::from_secs(600), "the slots did not move");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let time = start.elapsed();
        self.0.reverse();
        assert_eq!(self.0[0].0.call::<usize>(&["DBSIZE"]).await, KEYS);
        self.agreed().await;
        time
    }
}

pub async fn beside_valkey_cluster() {
    let (mut pair, mut cluster) = (Pair::filled().await, Cluster::filled().await);
    let rate = |time: Duration| KEYS as f64 / time.as_secs_f64();
    let (mut theirs, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        theirs.push(rate(cluster.migrate_atomically().await));
        ours.push(rate(pair.move_all(None).await));
        assert_filled(pair.deployment.routers[0].port, KEYS).await;
    }
    let series = [("CLUSTER MIGRATESLOTS", theirs), ("shardmap, from the edit to Ready", ours)];
    report("Keys moved a second", &series);
}

pub async fn latency_of_gets() {
    let mut pair = Pair::filled().await;
    let port = pair.deployment.routers[0].port;
    let p99 = |sorted: Vec<Duration>| sorted[sorted.len() * 99 / 100].as_secs_f64() * 1e6;
    let (mut resting, mut moving) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let rest = tokio::time::sleep(Duration::from_secs(10));
        resting.push(p99(latencies(port, KEYS, GETS_PER_MILLISECOND, rest).await));
        let migration = async {
            println!("  A move took {:.1?}", pair.move_all(Some(COPY_BYTES_PER_SECOND)).await);
        };
        moving.push(p99(latencies(port, KEYS, GETS_PER_MILLISECOND, migration).await));
    }
    let during = format!("during a move at {COPY_BYTES_PER_SECOND} bytes a second");
    let title = format!("p99 of {GETS_PER_MILLISECOND},000 GETs a second, in microseconds");
    report(&title, &[("at rest", resting), (&during, moving)]);
}
