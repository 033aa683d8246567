//! Nodes and routers beside their peers, as real processes on loopback.
//!
//! `scripts/bench --bench traffic -- [proxy] [filters] [filters-small] [move] [latency] [failover]
//! [catch-up]`

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/system/harness/mod.rs"]
mod harness;

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/system/faults/link.rs"]
mod link;

mod catch_up;
mod clients;
mod cluster;
mod failover;
mod filters;
mod gets;
mod load;
mod moves;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let names: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let wanted = |name: &str| names.is_empty() || names.iter().any(|wanted| wanted == name);
    if wanted("proxy") {
        gets::beside_twemproxy().await;
    }
    if wanted("filters") {
        filters::beside_asking_every_shard(100, 100_000).await;
    }
    if wanted("filters-small") {
        filters::beside_asking_every_shard(100, 1000).await;
        filters::beside_asking_every_shard(4, 1000).await;
    }
    if wanted("move") {
        moves::beside_valkey_cluster().await;
    }
    if wanted("latency") {
        moves::latency_of_gets().await;
    }
    if wanted("failover") {
        failover::beside_valkey_cluster().await;
    }
    if wanted("catch-up") {
        catch_up::bytes_moved().await;
    }
}
