//! How many GETs and SETs a router answers, beside twemproxy.

use serde_json::json;

use crate::harness::deployment::{Deployment, StoreKind, ring};
use crate::harness::valkey::{Valkey, twemproxy};
use crate::load::{KEYS, PIPELINED, VALUE, compare, fill, key};

const NODES: usize = 3;

pub async fn beside_twemproxy() {
    let spec = json!({"placement": "Ring", "ring": ring(0..NODES, 1)});
    let folders = Deployment::start(StoreKind::Folder, NODES, &spec).await;
    let valkeys = Deployment::start(StoreKind::Valkey, NODES, &spec).await;
    let backends = futures::future::join_all((0..NODES).map(|_| Valkey::start(&[]))).await;
    let (port, _proxy) = twemproxy(&backends, &folders.path("twemproxy.yaml")).await;
    let servers = [
        ("twemproxy, 3 Valkey servers", port),
        ("router, 3 nodes on Valkey", valkeys.routers[0].port),
        ("router, 3 nodes on folders", folders.routers[0].port),
    ];
    for (_, port) in servers {
        fill(port, KEYS, |n| redis::Cmd::set(key(n), VALUE)).await;
    }
    for command in ["GET", "SET"] {
        compare("Beside twemproxy", command, PIPELINED, KEYS, &servers);
    }
}
