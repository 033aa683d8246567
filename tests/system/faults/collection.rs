//! Dead records give their space back, with work that follows what has died.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};
use shardmap::wire::proto::{self, node_client::NodeClient};
use shardmap::wire::security::Security;

use super::keys::{Keys, counted, reaches};
use crate::harness::deployment::{Deployment, MAP, StoreKind, node_name, ring};
use crate::harness::eventually;
use crate::harness::valkey::Valkey;

pub const MIB: usize = 1 << 20;
const SHORT_GRACE: &str = "--tombstone-grace-seconds=1";

pub fn on_node(node: usize) -> Value {
    json!({"placement": "Ring", "ring": ring([node], 1)})
}

/// One node with the default grace, and a router with these flags.
pub async fn start(kind: StoreKind, flags: &[&str]) -> Deployment {
    let mut deployment = Deployment::empty().await;
    deployment.add_node(kind, &[]).await;
    deployment.migrate(&on_node(0)).await;
    deployment.add_router(flags).await;
    deployment
}

pub async fn info(valkey: &Valkey, field: &str) -> String {
    let info: String = valkey.call(&["INFO", "everything"]).await;
    let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().to_owned()
}

#[tokio::test]
async fn a_few_large_values_among_many_live_keys_are_freed_without_a_scan() {
    let mut deployment = Deployment::empty().await;
    deployment.add_node(StoreKind::Valkey, &[]).await;
    let mut spec = on_node(0);
    spec["filter"] = json!({"expectedKeys": 10_000});
    deployment.migrate(&spec).await;
    let client = deployment.add_router(&[]).await.client().await;
    let valkey = deployment.nodes[0].valkey.as_ref().unwrap();
    // A node scans once as it starts.
    let scans = reaches(&deployment, "collector_scans", 1).await;

    let live = Keys::new("live", 0..2500);
    live.set(&client, 10, Some(3600)).await.unwrap();
    for n in 0..40 {
        Keys::new("large", n..n + 1).set(&client, MIB, Some(1)).await.unwrap();
    }
    assert_eq!(reaches(&deployment, "reclaimed_bytes", 40 * MIB).await, 40 * MIB);
    // The figure includes buffers and values that Valkey frees a little later.
    let used = async || info(valkey, "used_memory_dataset").await.parse::<usize>().unwrap();
    eventually("the memory to be free", async || (used().await < 10 * MIB).then_some(())).await;
    assert_eq!(counted(&deployment, "collector_scans").await, scans);
    assert_eq!(counted(&deployment, "purged_records").await, 0, "the tombstones must stay");
    live.assert_live(&client).await;
}

#[tokio::test]
async fn writers_that_outrun_the_collector_are_slowed_and_get_no_error() {
    const VALUE: usize = 256 << 10;
    let deployment = start(StoreKind::Valkey, &[]).await;
    let (router, next) = (&deployment.routers[0], AtomicUsize::new(0));
    let write = async || {
        let client = router.client().await;
        loop {
            let first = next.fetch_add(4, Relaxed);
            Keys::new("key", first..first + 4).set(&client, VALUE, Some(1)).await.unwrap();
        }
    };
    tokio::select! {
        _ = futures::future::join_all((0..16).map(|_| write())) => unreachable!(),
        _ = reaches(&deployment, "slowed_writes", 200) => {}
    }
    // The last batch of each writer may not have been sent.
    reaches(&deployment, "reclaimed_bytes", (next.load(Relaxed) - 16 * 4) * VALUE).await;
}

#[tokio::test]
async fn a_key_that_was_given_a_longer_life_is_not_collected_at_its_first_expiry() {
    let deployment = start(StoreKind::Folder, &[]).await;
    let client = deployment.routers[0].client().await;
    let [renewed, persisted, left] = ["renewed", "persisted", "left"].map(|n| Keys::new(n, 0..10));
    for (keys, seconds) in [(&renewed, Some(3600)), (&persisted, None)] {
        keys.set(&client, 1, Some(1)).await.unwrap();
        keys.set(&client, 1, seconds).await.unwrap();
    }
    left.set(&client, 1000, Some(1)).await.unwrap();
    reaches(&deployment, "reclaimed_bytes", 10_000).await;
    renewed.assert_live(&client).await;
    persisted.assert_live(&client).await;
}

#[tokio::test]
async fn tombstones_that_were_copied_in_are_purged_once_the_migration_has_ended() {
    let mut deployment = start(StoreKind::Folder, &[]).await;
    let (client, keys) = (deployment.routers[0].client().await, Keys::new("key", 0..100));
    keys.set(&client, 1000, Some(1)).await.unwrap();
    deployment.add_node(StoreKind::Folder, &[SHORT_GRACE]).await;
    let mut held = on_node(1);
    held["migration"] = json!({"holdSourcesSeconds": 3600});
    deployment.apply(&held);
    deployment.namespace.status_where(MAP, |status| status.is("RoutingSwitched")).await;

    // Both nodes free these values, by which time the first keys' grace is over.
    Keys::new("later", 0..1).set(&client, MIB, Some(2)).await.unwrap();
    reaches(&deployment, "reclaimed_bytes", 2 * MIB).await;
    assert_eq!(counted(&deployment, "purged_records").await, 0);
    deployment.migrate(&on_node(1)).await;
    assert_eq!(reaches(&deployment, "purged_records", 101).await, 101);
}

#[tokio::test]
async fn a_restarted_node_finds_more_dead_keys_than_its_schedules_hold() {
    const KEYS: usize = 5000;
    let mut deployment = start(StoreKind::Valkey, &[]).await;
    let client = deployment.routers[0].client().await;
    for first in (0..KEYS).step_by(500) {
        let keys = Keys::new("k".repeat(4000), first..first + 500);
        assert_eq!(keys.count(&client, "DEL").await, 0);
    }
    let node = &mut deployment.nodes[0].daemon;
    node.args.push(SHORT_GRACE.into());
    node.restart(&deployment.namespace);
    assert_eq!(reaches(&deployment, "purged_records", KEYS).await, KEYS);
    assert!(counted(&deployment, "collector_scans").await > 0);
}

/// Sends one node a request, as a router would.
async fn ask(deployment: &Deployment, node: usize, request: proto::Request) -> proto::Reply {
    let member = deployment.namespace.members().get(&format!("{MAP}.{}", node_name(node))).await;
    let report = member.unwrap().status.unwrap();
    let fence = Some(proto::Fence {
        shard_map_uid: report.shard_map_uid.into(),
        // The node may be ahead of its report, and admits any later sequence.
        sequence: u64::MAX,
        store_id: report.store_id.into(),
    });
    let mut client =
        NodeClient::new(Security::default().channel(&report.address.unwrap()).unwrap());
    let replies = client.exchange(tokio_stream::once(proto::Request { fence, ..request })).await;
    let reply = replies.unwrap().into_inner().message().await.unwrap().unwrap();
    assert_eq!(reply.failure, None);
    reply
}

#[tokio::test]
async fn in_a_filtered_map_a_tombstone_stays_while_another_holder_has_a_value_or_is_down() {
    let mut deployment = Deployment::empty().await;
    for _ in 0..2 {
        deployment.add_node(StoreKind::Folder, &[SHORT_GRACE]).await;
    }
    let shard = |n, owners| json!({"id": format!("s{n}"), "start": n, "end": n, "owners": owners});
    let shards = [shard(0, json!(["store-0", "store-1"])), shard(1, json!(["store-0"]))];
    let spec = json!({"placement": "ExplicitRange", "shards": shards, "ring": ring(0..2, 1)});
    deployment.migrate(&spec).await;
    let write = |position, key: &'static str, time, value: Option<&'static str>| {
        let (version, value) = (Some(proto::Version { time, writer: 0 }), value.map(Into::into));
        let record = proto::Record { position, key: key.into(), version, value, expires_at: None };
        proto::Request { writes: vec![record], ..Default::default() }
    };
    let look_up = |key: &'static str| proto::Request {
        keys: vec![key.into()],
        without_values: true,
        ..Default::default()
    };

    ask(&deployment, 1, write(0, "missed", 1, Some("value"))).await;
    ask(&deployment, 0, write(0, "missed", 2, None)).await;
    ask(&deployment, 0, write(0, "settled", 3000, None)).await;
    assert_eq!(reaches(&deployment, "purged_records", 1).await, 1);
    assert_eq!(ask(&deployment, 0, look_up("missed")).await.found.len(), 1);
    let found = ask(&deployment, 1, look_up("missed")).await.found.remove(0).record.unwrap();
    assert_eq!(found.value, Some("".into()));

    deployment.nodes[1].daemon.process = None;
    ask(&deployment, 0, write(0, "shared", 1, None)).await;
    ask(&deployment, 0, write(1, "alone", 3000, None)).await;
    assert_eq!(reaches(&deployment, "purged_records", 2).await, 2);
    assert_eq!(ask(&deployment, 0, look_up("shared")).await.found.len(), 1);

    deployment.nodes[1].daemon.restart(&deployment.namespace);
    assert_eq!(reaches(&deployment, "purged_records", 3).await, 3);
    assert_eq!(ask(&deployment, 0, look_up("missed")).await.found.len(), 1);
}
