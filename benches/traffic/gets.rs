//! How many GETs a router answers, beside twemproxy.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::deployment::{Deployment, StoreKind, ring};
use crate::harness::{Process, eventually, free_port, valkey::Valkey};
use crate::load::{PIPELINED, compare, fill, key};

const KEYS: usize = 100_000;
const VALUE: &[u8] = &[b'v'; 64];

pub async fn beside_twemproxy() {
    let spec = json!({"placement": "Ring", "ring": ring(0..4, 1)});
    let folders = Deployment::start(StoreKind::Folder, 4, &spec).await;
    let valkeys = Deployment::start(StoreKind::Valkey, 4, &spec).await;
    let backends = futures::future::join_all((0..4).map(|_| Valkey::start(&[]))).await;
    let (port, _proxy) = twemproxy(&backends, &folders.path("twemproxy.yaml")).await;
    let servers = [
        ("twemproxy, 4 Valkey servers", port),
        ("router, 4 nodes on folders", folders.routers[0].port),
        ("router, 4 nodes on Valkey", valkeys.routers[0].port),
    ];
    for (_, port) in servers {
        fill(port, KEYS, |n| redis::Cmd::set(key(n), VALUE)).await;
    }
    compare("Beside twemproxy", PIPELINED, KEYS, &servers);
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
    let mut command = Command::new("nutcracker");
    command.arg("-c").arg(config).args(["-a", "127.0.0.1", "-s", &free_port().to_string()]);
    // Debian's defaults are in folders that only an installed package has.
    command.args(["-o", "/dev/stderr", "-p"]).arg(config.with_extension("pid"));
    let process = Process::spawn(&mut command);
    eventually("twemproxy", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await;
    (port, process)
}
