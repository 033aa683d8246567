//! What a key takes in a node's Valkey server, beside a plain one.

use std::time::Duration;

use serde_json::json;

use crate::harness::deployment::{Deployment, StoreKind, ring};
use crate::harness::valkey::Valkey;
use crate::load::{VALUE, fill, key, report};

const KEYS: usize = 1_000_000;
/// Long enough for a node to finish what it does in the background.
const REST: Duration = Duration::from_secs(5);

pub async fn beside_plain_valkey() {
    let spec = json!({"placement": "Ring", "ring": ring(0..1, 1)});
    let store = Deployment::start(StoreKind::Valkey, 1, &spec).await;
    let (ours, plain) = (store.nodes[0].valkey.as_ref().unwrap(), Valkey::start(&[]).await);
    let series = [
        ("plain Valkey", vec![bytes_a_key(&plain, plain.port).await]),
        ("a node's", vec![bytes_a_key(ours, store.routers[0].port).await]),
    ];
    report(&format!("Bytes of used_memory for each of {KEYS} keys"), &series);
}

async fn bytes_a_key(server: &Valkey, port: u16) -> f64 {
    let used = async || {
        server.call::<redis::InfoDict>(&["INFO", "memory"]).await.get::<f64>("used_memory").unwrap()
    };
    let empty = used().await;
    fill(port, KEYS, |n| redis::Cmd::set(key(n), VALUE)).await;
    tokio::time::sleep(REST).await;
    (used().await - empty) / KEYS as f64
}
