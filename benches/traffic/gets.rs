//! How many GETs a router answers.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::deployment::{Deployment, StoreKind, node_name, ring};
use crate::harness::{Process, eventually, free_port, valkey::Valkey};
use crate::load::{fill, gets_per_second, key, report};

const KEYS: usize = 100_000;
const VALUE: &[u8] = &[b'v'; 64];
const ROUNDS: usize = 5;

/// Takes turns between the servers, each with its port and its number of requests.
fn compare(title: &str, servers: &[(&str, u16, usize)]) {
    let mut series: Vec<_> = servers.iter().map(|&(name, ..)| (name, Vec::new())).collect();
    for _ in 0..ROUNDS {
        for (&(_, port, requests), (_, rates)) in servers.iter().zip(&mut series) {
            rates.push(gets_per_second(port, KEYS, requests));
        }
    }
    report(title, &series);
}

pub async fn beside_twemproxy() {
    let spec = json!({"placement": "Ring", "ring": ring(0..4, 1)});
    let folders = Deployment::start(StoreKind::Folder, 4, &spec).await;
    let valkeys = Deployment::start(StoreKind::Valkey, 4, &spec).await;
    let backends = futures::future::join_all((0..4).map(|_| Valkey::start(&[]))).await;
    let (port, _proxy) = twemproxy(&backends, &folders.path("twemproxy.yaml")).await;
    let servers = [
        ("twemproxy, 4 Valkey servers", port, 500_000),
        ("router, 4 nodes on folders", folders.routers[0].port, 500_000),
        ("router, 4 nodes on Valkey", valkeys.routers[0].port, 500_000),
    ];
    for (_, port, _) in servers {
        fill(port, KEYS, |n| redis::Cmd::set(key(n), VALUE)).await;
    }
    compare("GETs a second, pipeline 16", &servers);
}

async fn twemproxy(backends: &[Valkey], config: &std::path::Path) -> (u16, Process) {
    let port = free_port();
    let servers = backends.iter().map(|backend| format!("127.0.0.1:{}:1", backend.port));
    let pool = json!({"pool": {
        "listen": format!("127.0.0.1:{port}"),
        "hash": "murmur",
        "distribution": "ketama",
        "redis": true,
        "servers": servers.collect::<Value>(),
    }});
    std::fs::write(config, serde_yaml::to_string(&pool).unwrap()).unwrap();
    let statistics = ["-a", "127.0.0.1", "-s", &free_port().to_string()];
    let process = Process::spawn(Command::new("nutcracker").args(statistics).arg("-c").arg(config));
    eventually("twemproxy", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await;
    (port, process)
}

pub async fn with_and_without_filters(nodes: usize) {
    const SHARDS: usize = 100;
    let shards = (0..SHARDS).map(
        |n| json!({"id": format!("t{n}"), "start": n, "end": n, "owners": [node_name(n % nodes)]}),
    );
    let spec = json!({
        "placement": "TimeRange",
        "shards": shards.collect::<Value>(),
        "ring": ring(0..nodes, 1),
        "filter": {"expectedKeys": KEYS / SHARDS},
    });
    let mut deployment = Deployment::start(StoreKind::Folder, nodes, &spec).await;
    deployment.routers.truncate(1);
    let with = deployment.routers[0].port;
    let without = deployment.add_router(&["--no-filters"]).await.port;
    fill(with, KEYS, |n| {
        redis::cmd("SHARDMAP.SETAT").arg(n % SHARDS).arg(key(n)).arg(VALUE).take()
    })
    .await;
    compare(
        &format!("GETs a second, {SHARDS} time shards on {nodes} nodes"),
        &[("asking every shard", without, 2_000_000 / nodes), ("with filters", with, 200_000)],
    );
}
