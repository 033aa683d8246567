//! Lookups and writes that share their messages share nothing else.

use futures::{FutureExt, StreamExt, future::join_all, stream::FuturesUnordered};
use nix::sys::signal::Signal;
use shardmap::engine::record::{MAX_KEY_BYTES, Record, Version};
use shardmap::engine::{ring::Ring, spec::Placement};
use shardmap::router::{Config, Error, Router};
use shardmap::telemetry::Telemetry;

use super::*;
use crate::harness::deployment::node_name;

const KEYS: usize = 200;
const VNODES: u32 = 64;

/// Fills a ring, and connects a router that has reached every node.
async fn filled(nodes: usize) -> (Deployment, Router, Telemetry) {
    let mut spec = ring_map(nodes, 1);
    spec["ring"]["vnodes"] = VNODES.into();
    let deployment = Deployment::start(StoreKind::Folder, nodes, &spec).await;
    fill(&deployment.routers[0].client().await, KEYS).await;
    let config = Config::new(MAP);
    let telemetry = config.telemetry.clone();
    let router = Router::connect(config, deployment.namespace.client.clone()).await.unwrap();
    for outcome in join_all((0..KEYS).map(|n| read(&router, n))).await {
        outcome.unwrap();
    }
    (deployment, router, telemetry)
}

/// Any answer must be the key's own value.
async fn read(router: &Router, n: usize) -> Result<(), Error> {
    let found = router.get(format!("key-{n}")).await?;
    assert_eq!(found.and_then(|record| record.value), Some(n.to_string().into()));
    Ok(())
}

fn count(telemetry: &Telemetry, name: &str) -> usize {
    let (page, series) = (telemetry.metrics(), format!("shardmap_router_{name}_total "));
    page.lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
}

#[tokio::test]
async fn lookups_that_begin_together_take_one_message_a_node_and_fail_alone() {
    let (_deployment, router, telemetry) = filled(2).await;
    let before = count(&telemetry, "lookup_messages");

    // The batch that it opens must not go with it.
    assert_eq!(router.get("key-0").now_or_never(), None);
    let (refused, missing, found) = tokio::join!(
        router.get(vec![b'k'; MAX_KEY_BYTES + 1]),
        router.get("absent"),
        // Few enough for `join_all` to start them all in one poll.
        join_all((0..30).map(|n| read(&router, n))),
    );

    assert_eq!((refused, missing), (Err(Error::KeyTooLong(MAX_KEY_BYTES + 1)), Ok(None)));
    assert_eq!(found, vec![Ok(()); 30]);
    assert_eq!(count(&telemetry, "lookup_messages") - before, 2);
}

/// With this many nodes, batches also wait for each other.
#[tokio::test]
async fn a_frozen_node_holds_up_only_the_lookups_that_need_it() {
    let (deployment, router, telemetry) = filled(20).await;
    let ring = Ring::with_nodes(VNODES, (0..20).map(node_name));
    let elsewhere = (0..KEYS).filter(|n| ring.owner(format!("key-{n}")) != Some("store-0")).count();
    assert!(elsewhere < KEYS);
    let retries = count(&telemetry, "retries");

    let frozen = deployment.nodes[0].daemon.process();
    frozen.signal(Signal::SIGSTOP);
    let mut lookups = FuturesUnordered::new();
    for _ in 0..2 {
        lookups.extend((0..KEYS).map(|n| read(&router, n)));
        for _ in 0..elsewhere {
            lookups.next().await.unwrap().unwrap();
        }
    }
    assert_eq!(
        count(&telemetry, "retries"),
        retries,
        "they waited for the frozen node to time out"
    );

    frozen.signal(Signal::SIGCONT);
    assert_eq!(lookups.collect::<Vec<_>>().await, vec![Ok(()); 2 * (KEYS - elsewhere)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_lookup_does_not_wait_for_a_runtime_that_stands_still() {
    let (_deployment, router, _) = filled(1).await;
    let idle = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    {
        let _entered = idle.enter();
        assert_eq!(router.get("key-0").now_or_never(), None);
    }
    let outcome = tokio::time::timeout(crate::harness::PATIENCE, read(&router, 1)).await;
    idle.shutdown_background();
    assert_eq!(outcome, Ok(Ok(())));
}

#[tokio::test]
async fn writes_of_one_pipeline_share_their_requests_and_each_outbids_by_itself() {
    let deployment = Deployment::start(StoreKind::Folder, 2, &ring_map(2, 2)).await;
    let client = deployment.routers[0].client().await;
    // One holder has every third key from a writer whose clock is far ahead.
    let ahead = |n: usize| {
        let key = format!("key-{n}");
        let position = Placement::Ring.position_of(key.as_bytes()).unwrap().unwrap();
        let (version, value) =
            (Version { time: (1 << 60) + n as u64, writer: 1 }, Some("old".into()));
        Record { position, key: key.into(), version, value, expires_at: None }.into()
    };
    let (mut node, fence) = first_node(&deployment).await;
    let writes = (0..150).step_by(3).map(ahead).collect();
    let request = proto::Request { fence: Some(fence), writes, ..Default::default() };
    let mut replies = node.exchange(tokio_stream::iter([request])).await.unwrap().into_inner();
    assert_eq!(replies.message().await.unwrap().unwrap().failure, None);

    let second = deployment.nodes[1].daemon.process();
    fill(&client, 150).await;
    assert_eq!(second.metric("shardmap_node_records_written_total").await, 150.0 + 50.0);
    let requests =
        second.metric(r#"shardmap_node_request_duration_seconds_count{kind="write"}"#).await;
    assert!((50.0..100.0).contains(&requests), "{requests} requests");
    assert_filled(&client, 150).await;
}
