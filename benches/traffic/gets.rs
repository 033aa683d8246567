//! How many GETs a router answers, beside twemproxy.

use serde_json::json;

use crate::harness::deployment::{Deployment, StoreKind, ring};
use crate::harness::valkey::{Valkey, twemproxy};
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
