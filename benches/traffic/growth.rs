//! A new node takes over half of another's shards under traffic, at some size and with ten times the
//! shards, nodes or keys.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::clients::{Clients, Outcome};
use crate::harness::deployment::{Deployment, StoreKind, node_name, ring};
use crate::load::{VALUE, assert_filled, fill, is_ready, key, time_until};

/// The clients run for this long before the edit.
const MARGIN: Duration = Duration::from_secs(2);
const LIMIT: Duration = Duration::from_secs(900);

#[derive(Clone, Copy)]
pub struct Size {
    /// Of a `HashRange` map, or of a `TimeRange` map if it `has_filters`.
    pub shards: usize,
    pub has_filters: bool,
    pub nodes: usize,
    pub keys: usize,
}

pub const SMALL: Size = Size { shards: 500, has_filters: false, nodes: 10, keys: 100_000 };

pub async fn add_a_node(sizes: &[Size]) {
    let peaks = "peak MiB: node  router  controller";
    println!("\n{:<52}  seconds  {peaks}  {}", "Adding a node to", Outcome::HEADER);
    for size in sizes {
        size.run().await;
    }
}

impl Size {
    async fn run(self) {
        let Self { shards, has_filters, nodes, keys } = self;
        let mut store = Deployment::empty().await;
        store.apply(&self.spec(0));
        for _ in 0..=nodes {
            store.add_node(StoreKind::Valkey, &[]).await;
        }
        store.in_sync().await;
        let port = store.add_router(&[]).await.port;
        fill(port, keys, |n| self.write(n)).await;

        let clients = Clients::start(&[port], "new");
        tokio::time::sleep(MARGIN).await;
        let began = Instant::now();
        store.apply(&self.spec(nodes));
        time_until("the migration", LIMIT, async || is_ready(&store).await).await;
        store.in_sync().await;
        let (seconds, outcome) = (began.elapsed().as_secs_f64(), clients.finish().await);
        assert_filled(port, keys).await;

        let node = store.nodes.iter().map(|it| it.daemon.process().peak_mib()).max().unwrap();
        let router = store.routers[0].process().peak_mib();
        let controller = store.controller.as_ref().unwrap().peak_mib();
        let kind = if has_filters { "time" } else { "hash" };
        let name = format!("{shards} {kind} shards, {nodes} nodes, {keys} keys");
        println!("  {name:<50}{seconds:>9.1}{node:>16}{router:>8}{controller:>12} {outcome}");
    }

    /// The shards cover every hash, and every second until 2106. Each lies on two neighbours, since a
    /// node probes all that it shares one with, and here all nodes share the cores.
    fn spec(self, first_node: usize) -> Value {
        let shards = (0..self.shards).map(|n| {
            let first = if n % self.nodes == 0 { first_node } else { n % self.nodes };
            let owners = [first, (n + 1) % self.nodes].map(node_name);
            json!({"id": format!("s{n}"), "start": self.start(n), "end": self.start(n + 1) - 1, "owners": owners})
        });
        json!({
            "placement": if self.has_filters { "TimeRange" } else { "HashRange" },
            "shards": shards.collect::<Value>(),
            "ring": ring(0..self.nodes.max(first_node + 1), 2),
            "replication": {},
        })
    }

    fn start(self, shard: usize) -> usize {
        (shard << 32) / self.shards
    }

    /// Every shard gets some keys.
    fn write(self, n: usize) -> redis::Cmd {
        let mut write = redis::cmd(if self.has_filters { "SHARDMAP.IMPORT" } else { "SET" });
        write.arg(key(n)).arg(VALUE);
        if self.has_filters {
            write.arg("AT").arg(self.start(n % self.shards));
        }
        write
    }
}
