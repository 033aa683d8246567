//! The largest maps, against etcd's real limit.

use serde_json::{Value, json};

use super::fixture::*;

/// 5,000 shards with 13-digit bounds and three owners each.
fn large(id_length: usize, node_prefix: &str) -> Value {
    let shards = (0..5000_i64).map(|index| {
        let start = 1_000_000_000_000 + index * 1000;
        json!({"id": format!("{index:0>id_length$}"), "start": start, "end": start + 999})
    });
    let names: String = (0..9).map(|index| format!("{node_prefix}-{index} ")).collect();
    json!({"shards": shards.collect::<Value>(), "ring": {"nodes": nodes(&names), "replicas": 3}})
}

#[tokio::test]
async fn five_thousand_shards_can_all_move_and_longer_ids_stall_before_they_start() {
    let test = Fixture::new().await;
    test.settle(&large(11, "store")).await;
    let moved = test.settle(&large(11, "cache")).await;
    assert_eq!(moved.shards.len(), 5000);
    let owners = moved.shards.iter().flat_map(|shard| &shard.owners);
    assert_eq!(owners.filter(|owner| owner.starts_with("cache")).count(), 15_000);

    test.put(MAP, &large(63, "cache")).await;
    assert!(test.stalled("TooLarge").await.contains("shorter names"));
    let status = test.status(MAP).await.unwrap();
    assert!((status.sequence, status.shards) == (moved.sequence, moved.shards));
    assert_eq!(test.process().metric(r#"shardmap_reconciles_total{result="error"}"#).await, 0.0);
}
