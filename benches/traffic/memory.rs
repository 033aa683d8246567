//! What a key takes in a node's Valkey server, beside a plain one.

use serde_json::json;

use crate::harness::deployment::{Deployment, StoreKind, ring};
use crate::harness::{PATIENCE, valkey::Valkey};
use crate::load::{VALUE, fill, key, report, time_until};

const KEYS: usize = 1_000_000;
/// A node leaves fewer entries than this loose, once it is at rest.
const LOOSE: usize = 1024;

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
    for index in server.call::<Vec<String>>(&["KEYS", "*:index"]).await {
        let is_packed = async || server.call::<usize>(&["ZCARD", &index]).await <= LOOSE;
        time_until("the packer", PATIENCE, is_packed).await;
    }
    (used().await - empty) / KEYS as f64
}
