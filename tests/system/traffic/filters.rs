//! What filters save, what a move does to them, and what their subscribers may cost.

use std::time::Instant;

use shardmap::engine::migration::FILTER_LEASE;
use shardmap::wire::proto::{
    self, SubscriberMessage, filter_event::Event, node_client::NodeClient,
    subscriber_message::Message,
};
use shardmap::wire::security::Security;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::*;
use crate::harness::{Process, deployment::MAP};

/// One shard for each position from 0, on the node that `owner` gives.
fn explicit_map(shards: usize, nodes: usize, owner: impl Fn(usize) -> usize) -> Value {
    let shard =
        |n| json!({"id": format!("s{n}"), "start": n, "end": n, "owners": [node_name(owner(n))]});
    let shards: Value = (0..shards).map(shard).collect();
    json!({"placement": "ExplicitRange", "shards": shards, "ring": ring(0..nodes, 1)})
}

/// The mean number of shards asked when `keys` are looked up.
async fn fan_out(router: &Process, client: &MultiplexedConnection, keys: &[String]) -> f64 {
    let before = router.metric("shardmap_router_shards_asked_total").await;
    call_all::<()>(client, keys.iter().map(|key| format!("GET {key}"))).await;
    (router.metric("shardmap_router_shards_asked_total").await - before) / keys.len() as f64
}

#[tokio::test]
async fn on_100_shards_a_lookup_asks_as_few_as_the_rate_allows() {
    // Just under a size that the filters grow to, where their rate is at its worst.
    const KEYS: usize = 100 * 198;
    let spec = |rate| {
        let mut spec = explicit_map(100, 2, |n| n % 2);
        spec["filter"] = json!({"falsePositiveRate": rate, "expectedKeys": 50});
        spec
    };
    let deployment = Deployment::start(StoreKind::Valkey, 2, &spec(0.01)).await;
    let writes = (0..KEYS).map(|n| format!("SHARDMAP.SETAT {} key-{n} {n}", n % 100));
    call_all::<()>(&deployment.routers[0].client().await, writes).await;

    let (router, client) = (deployment.routers[1].process(), deployment.routers[1].client().await);
    assert_filled(&client, KEYS).await;
    let [present, absent] =
        ["key", "absent"].map(|name| (0..8000).map(|n| format!("{name}-{n}")).collect::<Vec<_>>());
    for rate in [0.01, 0.001] {
        deployment.migrate(&spec(rate)).await;
        // Filters are rebuilt in the background, and say maybe whenever a lease is late.
        eventually("the fan-out to be within 10% of the ideal", async || {
            let found = fan_out(router, &client, &present).await;
            let not_found = fan_out(router, &client, &absent).await;
            println!("at {rate}: {found} for a present key, {not_found} for an absent one");
            assert!(found >= 1.0);
            (found <= 1.1 * (1.0 + 99.0 * rate) && not_found <= 1.1 * 100.0 * rate).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_subscriber_that_never_confirms_delays_writes_by_one_lease_at_most() {
    let deployment = Deployment::start(StoreKind::Folder, 1, &explicit_map(1, 1, |_| 0)).await;
    let client = deployment.routers[0].client().await;
    let member = deployment.namespace.members().get(&format!("{MAP}.store-0")).await.unwrap();
    let report = member.status.unwrap();
    let fence = proto::Fence {
        shard_map_uid: report.shard_map_uid.into(),
        sequence: report.sequence,
        store_id: report.store_id.into(),
    };

    let (outbox, messages) = tokio::sync::mpsc::unbounded_channel();
    let send = move |message| outbox.send(SubscriberMessage { message: Some(message) }).is_ok();
    send(Message::Open(fence));
    send(Message::Follow(proto::Follow { id: 1, span: Some(proto::Span { start: 0, end: 0 }) }));
    // It goes on asking for its lease, which must not keep it alive.
    tokio::spawn(async move {
        while send(Message::Renew(1)) {
            tokio::time::sleep(FILTER_LEASE / 10).await;
        }
    });
    let mut node = NodeClient::new(Security::default().channel(&report.address.unwrap()).unwrap());
    let mut events =
        node.subscribe(UnboundedReceiverStream::new(messages)).await.unwrap().into_inner();
    while !matches!(events.message().await.unwrap().unwrap().event, Some(Event::Chunk(_))) {}

    let timed_write = async || {
        let start = Instant::now();
        call::<()>(&client, "SHARDMAP.SETAT 0 key value").await.unwrap();
        start.elapsed()
    };
    let waited = timed_write().await;
    assert!(FILTER_LEASE / 4 < waited && waited < FILTER_LEASE * 2, "it waited {waited:?}");

    while let Ok(Some(_)) = events.message().await {}
    let node = deployment.nodes[0].daemon.process();
    eventually("the subscriber to be forgotten", async || {
        assert!(timed_write().await < FILTER_LEASE * 2);
        (node.metric("shardmap_node_lapsed_leases_total").await >= 1.0).then_some(())
    })
    .await;
    let is_prompt = async || (timed_write().await < FILTER_LEASE / 4).then_some(());
    eventually("writes to stop waiting", is_prompt).await;
}
