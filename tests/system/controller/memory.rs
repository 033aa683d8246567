//! The controller's peak memory, over the largest things that the API server admits.

use futures::future::join_all;
use serde_json::{Value, json};
use shardmap::engine::status::{Condition, Report};

use super::fixture::*;
use crate::harness::{Process, eventually};

/// The limit in `deploy`.
const SHIPPED_MIB: usize = 512;

fn with_budget(test: &Fixture, budget: &str) -> Option<Process> {
    Some(test.daemon(&["controller", "--watch-namespace", &test.name, "--memory-budget", budget]))
}

fn ring(prefix: &str, nodes: usize, vnodes: usize) -> Value {
    let nodes = Value::from_iter((0..nodes).map(|n| json!({"name": format!("{prefix}-{n}")})));
    json!({"placement": "Ring", "ring": {"nodes": nodes, "vnodes": vnodes, "replicas": 16}})
}

/// Shards that lie one inside the other, so that the middle is in all of them.
fn nested(count: usize) -> Value {
    let shard = |n: usize| json!({"id": format!("s{n}"), "start": n, "end": 2 * count - n});
    json!({"limit": count, "shards": Value::from_iter((0..count).map(shard))})
}

#[tokio::test]
async fn large_maps_take_turns_and_one_beyond_the_budget_stalls_alone() {
    let mut test = Fixture::without_controller().await;
    test.controller = with_budget(&test, "16MiB");
    test.settle(&json!({"shards": shards("a:0:9")})).await;
    test.put(MAP, &json!({"shards": shards("a:0:9"), "ring": ring("n", 1000, 1000)["ring"]})).await;
    assert!(test.stalled("OverMemoryBudget").await.contains("--memory-budget"));
    assert_eq!(placed(&test.status(MAP).await.unwrap()), "a:0:9");
    let idle = test.process().peak_mib();

    // Unfolded, each of these takes over 45 MiB.
    let maps = [("a", ring("a", 50, 1000)), ("b", ring("b", 50, 1000)), ("c", nested(1800))];
    join_all(maps.iter().map(|(name, spec)| test.put(name, spec))).await;
    join_all(maps.iter().map(|(name, _)| test.ready(name))).await;
    let peak = test.process().peak_mib();
    assert!(peak < idle + 40, "it went from {idle} to {peak} MiB");
    assert_eq!(placed(&test.settle(&json!({"shards": shards("a:0:5")})).await), "a:0:5");
}

#[tokio::test]
async fn members_that_do_not_fit_the_cache_count_and_beyond_the_budget_they_stall_their_map() {
    let mut test = Fixture::without_controller().await;
    add_bulky_members(&test, MAP, 10).await;
    test.controller = with_budget(&test, "8MiB");
    test.put(MAP, &acknowledged("a:0:9:n0,n1,n2,n3,n4,n5,n6,n7,n8,n9")).await;
    test.stalled("OverMemoryBudget").await;

    test.controller = with_budget(&test, "256MiB");
    test.status_where(MAP, |status| waiting_for(status).len() == 10).await;
    test.report("n9", 1).await;
    test.status_where(MAP, |status| waiting_for(status).len() == 9).await;
}

#[tokio::test]
async fn a_reported_ring_of_any_size_or_more_nodes_than_a_status_holds_stall_the_map() {
    let test = Fixture::new().await;
    test.put(MAP, &acknowledged("a:0:9:n0")).await;
    let ring = json!({"vnodes": u32::MAX, "replicas": 1, "nodes": [{"name": "n0", "weight": 100}]});
    let uid = test.map().await.metadata.uid;
    let report = json!({"shardMapUID": uid, "storeID": "s", "held": {"layout": {"ring": ring}}});
    test.send("n0", &serde_json::from_value::<Report>(report).unwrap()).await;
    test.stalled("OverMemoryBudget").await;
    test.kubectl(&["delete", "shardmap", MAP]).success();
    test.kubectl(&["delete", "shardmembers", "--all"]).success();

    let mut spec = nested(2500);
    for (n, shard) in spec["shards"].as_array_mut().unwrap().iter_mut().enumerate() {
        shard["owners"] = (0..16).map(|owner| format!("n{n}-{owner}")).collect();
    }
    test.put(MAP, &spec).await;
    test.stalled("TooLarge").await;
    assert!(test.process().peak_mib() < SHIPPED_MIB / 2);
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn the_largest_maps_together_fit_the_shipped_limit() {
    let test = Fixture::new().await;
    let mut placed = nested(5000);
    placed["ring"] = ring("n", 1000, 1000)["ring"].take();
    let first = [ring("a", 1000, 1000), ring("b", 1000, 1000), nested(5000), placed];
    let second = [ring("c", 1000, 1000), ring("b", 999, 1000), nested(4999)];
    for specs in [&first[..], &second] {
        for (index, spec) in specs.iter().enumerate() {
            test.put(&format!("large-{index}"), spec).await;
        }
        test.settle(&json!({"shards": shards(&format!("a:0:{}", specs.len()))})).await;
        let mut last = 0.0;
        // One map may wait for all the others, so the patience is for each write.
        while !all_ready(&test, specs.len()).await {
            last = eventually("a write", async || {
                let writes = test.process().metric("shardmap_status_writes_total").await;
                (writes > last || all_ready(&test, specs.len()).await).then_some(writes)
            })
            .await;
        }
    }
    let peak = test.process().peak_mib();
    println!("peak: {peak} MiB");
    assert!(peak < SHIPPED_MIB);
}

async fn all_ready(test: &Fixture, count: usize) -> bool {
    let statuses = (0..count).map(async |index| test.status(&format!("large-{index}")).await);
    join_all(statuses).await.iter().all(|it| it.as_ref().is_some_and(|it| it.is(Condition::READY)))
}
