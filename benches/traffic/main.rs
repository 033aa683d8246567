//! Nodes and routers beside their peers, as real processes on loopback.
//!
//! `scripts/bench --bench traffic [-- NAME...]`

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/system/harness/mod.rs"]
mod harness;

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/system/faults/link.rs"]
mod link;

mod catch_up;
mod clients;
mod cluster;
mod computed;
mod failover;
mod filters;
mod full_size;
mod growth;
mod load;
mod memory;
mod moves;
mod proxy;
mod replicated;

use futures::{FutureExt, future::LocalBoxFuture};

use self::growth::{SMALL, Size};
use self::harness::deployment::StoreKind;

/// The command's own allocator, for the nodes that this program runs.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Each benchmark's name, whether it runs when none is named, and its code.
fn benchmarks() -> Vec<(&'static str, bool, LocalBoxFuture<'static, ()>)> {
    let small_filters = async {
        filters::beside_asking_every_shard(100, 1000).await;
        filters::beside_asking_every_shard(4, 1000).await;
    };
    let restarts = async {
        filters::time_to_rebuild(StoreKind::Folder, &[100_000, 1_000_000]).await;
        filters::time_to_rebuild(StoreKind::Valkey, &[100_000, 1_000_000, 10_000_000]).await;
    };
    const SIZES: &[Size] = &[
        SMALL,
        Size { keys: 1_000_000, ..SMALL },
        Size { shards: 5000, ..SMALL },
        Size { has_filters: true, ..SMALL },
        Size { has_filters: true, shards: 5000, ..SMALL },
    ];
    vec![
        ("proxy", true, proxy::beside_twemproxy().boxed_local()),
        ("replicated", true, replicated::beside_wait().boxed_local()),
        ("memory", true, memory::beside_plain_valkey().boxed_local()),
        ("move", true, moves::beside_valkey_cluster().boxed_local()),
        ("latency", true, moves::latency_of_gets().boxed_local()),
        ("filters", true, filters::beside_asking_every_shard(100, 100_000).boxed_local()),
        ("filters-small", true, small_filters.boxed_local()),
        ("restart", true, restarts.boxed_local()),
        ("growth", true, growth::add_a_node(SIZES).boxed_local()),
        ("100-nodes", false, growth::add_a_node(&[Size { nodes: 100, ..SMALL }]).boxed_local()),
        ("failover", true, failover::beside_valkey_cluster().boxed_local()),
        ("catch-up", true, catch_up::bytes_moved().boxed_local()),
        ("tenth-size", false, full_size::run(5_000_000).boxed_local()),
        ("full-size", false, full_size::run(50_000_000).boxed_local()),
    ]
}

fn main() -> anyhow::Result<()> {
    let named: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [flag, settings] = &named[..]
        && flag == "--computed-node"
    {
        let node = computed::run_node(serde_json::from_str(settings)?);
        return tokio::runtime::Runtime::new()?.block_on(node);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let known: Vec<_> = benchmarks().into_iter().map(|(name, ..)| name).collect();
    if let Some(unknown) = named.iter().find(|name| !known.contains(&name.as_str())) {
        anyhow::bail!("there is no benchmark {unknown:?}: choose from {}", known.join(", "));
    }
    for (name, by_default, run) in benchmarks() {
        if named.iter().any(|named| named == name) || (named.is_empty() && by_default) {
            runtime.block_on(run);
        }
    }
    Ok(())
}
