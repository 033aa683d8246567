//! In a filtered map, an acknowledged write settles its key: at every position, on every holder.

use std::time::Duration;

use futures::future::{join, join_all};
use itertools::Itertools;
use jiff::Timestamp;
use shardmap::engine::record::{Record, Version};

use super::*;
use crate::harness::deployment::node_name;

const QUICK_PURGES: &[&str] = &["--tombstone-grace-seconds=1"];
/// A second in which no test runs, for keys that must not land on the present one.
const LONG_AGO: i64 = 1_700_000_000;

/// A shard for each position from 0, on these nodes.
fn pinned(owners: &[&[usize]]) -> Value {
    let shard = |(n, owners): (usize, &&[usize])| {
        let owners = owners.iter().copied().map(node_name).collect_vec();
        json!({"id": format!("s{n}"), "start": n, "end": n, "owners": owners})
    };
    let shards: Value = owners.iter().enumerate().map(shard).collect();
    json!({"placement": "ExplicitRange", "shards": shards})
}

/// One partition on two nodes.
fn replicated_times() -> Value {
    let shard = json!({"id": "all", "start": 0, "end": u32::MAX});
    json!({"placement": "TimeRange", "shards": [shard], "ring": ring(0..2, 2)})
}

/// A node for each list of flags, and two routers.
async fn deploy(spec: &Value, nodes: &[&[&str]]) -> Deployment {
    let mut deployment = Deployment::empty().await;
    for flags in nodes {
        deployment.add_node(StoreKind::Folder, flags).await;
    }
    deployment.migrate(spec).await;
    for _ in 0..2 {
        deployment.add_router(&[]).await;
    }
    deployment
}

async fn exchange(deployment: &Deployment, node: usize, request: proto::Request) -> proto::Reply {
    let (mut client, fence) = node_client(deployment, node).await;
    let request = proto::Request { fence: Some(fence), ..request };
    let mut replies = client.exchange(tokio_stream::iter([request])).await.unwrap().into_inner();
    let reply = replies.message().await.unwrap().unwrap();
    assert_eq!(reply.failure, None);
    reply
}

/// What a node has of these keys.
async fn stored(deployment: &Deployment, node: usize, keys: &[impl AsRef<str>]) -> Vec<Record> {
    let keys = keys.iter().map(|key| key.as_ref().to_owned().into()).collect_vec();
    let request = proto::Request { keys: keys.clone(), ..Default::default() };
    let found = exchange(deployment, node, request).await.found.into_iter();
    found
        .map(|it| Record { key: keys[it.key as usize].clone(), ..it.record.unwrap().into() })
        .collect()
}

/// Writes to one node alone, as a router does that fails halfway.
async fn plant(deployment: &Deployment, node: usize, key: &str, time: i64, value: Option<&str>) {
    let record = Record {
        position: LONG_AGO,
        key: key.to_owned().into(),
        version: Version { time: time.cast_unsigned(), writer: 1 },
        value: value.map(|value| value.to_owned().into()),
        expires_at: value.is_none().then(|| Timestamp::now().as_millisecond().cast_unsigned()),
    };
    let request = proto::Request { writes: vec![record.into()], ..Default::default() };
    exchange(deployment, node, request).await;
}

async fn get(client: &MultiplexedConnection, key: &str) -> Option<String> {
    call(client, &format!("GET {key}")).await.unwrap()
}

#[tokio::test]
async fn the_loser_of_a_race_to_create_a_key_stays_gone_when_the_winner_expires() {
    let deployment = deploy(&pinned(&[&[0], &[1]]), &[QUICK_PURGES; 2]).await;
    let (one, other) = (deployment.routers[0].client().await, deployment.routers[1].client().await);
    let mut rounds = 0..;
    let keys = eventually("a race that an expiring value wins", async || {
        let round = rounds.next().unwrap();
        let keys = (0..60).map(|n| format!("key-{round}-{n}")).collect_vec();
        let sets = |position: usize| {
            let values = ["lasting", "brief EX 3"].into_iter().cycle().skip(position);
            let set = move |(key, value)| format!("SHARDMAP.SETAT {position} {key} {value}");
            keys.iter().zip(values).map(set)
        };
        join(call_all::<()>(&one, sets(0)), call_all::<()>(&other, sets(1))).await;

        let (first, second) =
            join(stored(&deployment, 0, &keys), stored(&deployment, 1, &keys)).await;
        let mut raced = Vec::new();
        for key in keys {
            let is_in = |records: &[Record]| records.iter().any(|record| record.key == key);
            let has_raced = is_in(&first) && is_in(&second);
            if has_raced && get(&one, &key).await.as_deref() != Some("lasting") {
                raced.push(key);
            }
        }
        (!raced.is_empty()).then_some(raced)
    })
    .await;

    for node in 0..2 {
        eventually("the winners to be purged", async || {
            let records = stored(&deployment, node, &keys).await;
            records.iter().all(|record| record.expires_at.is_none()).then_some(())
        })
        .await;
    }
    for key in &keys {
        assert_eq!(get(&one, key).await, None, "{key}");
    }
}

#[tokio::test]
async fn a_version_from_the_future_hides_no_later_write_when_one_replica_purges_first() {
    let mut deployment = deploy(&replicated_times(), &[QUICK_PURGES, &[]]).await;
    let client = deployment.routers[0].client().await;
    let tomorrow = Timestamp::now() + Duration::from_hours(24);
    for node in 0..2 {
        plant(&deployment, node, "key", tomorrow.as_microsecond(), Some("early")).await;
    }
    let lines = ["SET key second", "DEL key", "SET control 1", "DEL control"];
    call_all::<()>(&client, lines.map(String::from)).await;
    let is_purged = async || stored(&deployment, 0, &["control"]).await.is_empty().then_some(());
    eventually("a later tombstone to be purged", is_purged).await;

    call::<()>(&client, "SET key last").await.unwrap();
    deployment.nodes[0].daemon.process = None;
    assert_eq!(get(&client, "key").await.as_deref(), Some("last"));
}

#[tokio::test]
async fn a_delete_settles_a_set_that_failed_while_a_holder_was_down() {
    let mut deployment = deploy(&replicated_times(), &[&[], &[]]).await;
    let hasty = deployment.add_router(&["--deadline-ms=2000"]).await.client().await;
    deployment.nodes[0].daemon.process = None;
    call::<()>(&hasty, "SET key failed").await.unwrap_err();
    assert_ne!(stored(&deployment, 1, &["key"]).await, [], "the write reached no holder");

    deployment.nodes[0].daemon.restart(&deployment.namespace);
    deployment.nodes[0].daemon.ready().await;
    // A new router has no reason to avoid the holder that missed the write.
    let client = deployment.add_router(&[]).await.client().await;
    call::<()>(&client, "DEL key").await.unwrap();
    deployment.nodes[0].daemon.process = None;
    assert_eq!(get(&client, "key").await, None);
}

#[tokio::test]
async fn a_write_settles_a_value_that_only_one_holder_has() {
    let mut deployment = deploy(&replicated_times(), &[&[], &[]]).await;
    let client = deployment.routers[0].client().await;
    let tomorrow = (Timestamp::now() + Duration::from_hours(24)).as_microsecond();
    for key in ["deleted", "overwritten"] {
        plant(&deployment, 0, key, 0, None).await;
        plant(&deployment, 1, key, tomorrow, Some("failed")).await;
    }
    call_all::<()>(&client, ["DEL deleted", "SET overwritten new"].map(String::from)).await;

    deployment.nodes[0].daemon.process = None;
    assert_eq!(get(&client, "deleted").await, None);
    assert_eq!(get(&client, "overwritten").await.as_deref(), Some("new"));
}

#[tokio::test]
async fn a_key_that_keeps_expiring_and_being_set_takes_one_record_and_constant_work() {
    const SETS: usize = 5;
    let deployment = deploy(&replicated_times(), &[&[], &[]]).await;
    let client = deployment.routers[0].client().await;
    for _ in 0..SETS {
        call::<()>(&client, "SET key value PX 1").await.unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(stored(&deployment, 0, &["key"]).await.len(), 1);
    let node = deployment.nodes[0].daemon.process();
    let retries = deployment.routers[0].process().metric("shardmap_router_retries_total").await;
    let written = node.metric("shardmap_node_records_written_total").await;
    assert!(written <= 2.0 * (SETS as f64 + retries), "{written} are more than intents and values");
}

#[tokio::test]
async fn fifty_writers_of_one_key_at_four_positions_all_finish_and_agree() {
    let deployment = deploy(&pinned(&[&[0, 1], &[1, 2], &[2, 0], &[0]]), &[&[], &[], &[]]).await;
    let write = async |writer: usize| {
        let client = deployment.routers[writer % 2].client().await;
        for turn in 0..10 {
            let line = match (writer + turn) % 7 {
                0 => "DEL hot".to_owned(),
                _ => format!("SHARDMAP.SETAT {} hot {writer}-{turn}", writer % 4),
            };
            call::<()>(&client, &line).await.unwrap();
        }
    };
    join_all((0..50).map(write)).await;

    let winner = get(&deployment.routers[0].client().await, "hot").await;
    for node in 0..3 {
        for value in stored(&deployment, node, &["hot"]).await.into_iter().filter_map(|r| r.value) {
            assert_eq!(Some(value), winner.clone().map(Into::into));
        }
    }
}

#[tokio::test]
async fn a_dead_replica_of_a_shard_that_only_may_have_the_key_fails_no_write() {
    let mut deployment = deploy(&pinned(&[&[0], &[1, 2]]), &[&[], &[], &[]]).await;
    let client = deployment.add_router(&["--no-filters"]).await.client().await;
    deployment.nodes[2].daemon.process = None;
    let lines = ["SHARDMAP.SETAT 0 key 1", "DEL key", "SHARDMAP.SETAT 0 key 2", "DEL absent"];
    call_all::<()>(&client, lines.map(String::from)).await;
    assert_eq!(call(&client, "GET key").await, Ok(2));
}
