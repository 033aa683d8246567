//! Nodes stop, die and return under traffic, in maps with `replication`.

use nix::sys::signal::Signal;
use tokio_util::sync::CancellationToken;

use super::workload::{POSITIONS, Positions, Workload};
use super::*;
use crate::harness::deployment::holds;
use crate::harness::run;

fn replicated(mut spec: Value) -> Value {
    spec["replication"] = json!({});
    spec
}

fn degraded(status: &Value) -> &str {
    let mut conditions = status["conditions"].as_array().unwrap().iter();
    conditions.find(|it| it["type"] == "Degraded").unwrap()["message"].as_str().unwrap()
}

fn assert_equal_replicas(store: &Deployment) {
    let said = run(&mut store.namespace.shardmap(&["verify", MAP]), "").success();
    assert!(said.contains("no difference") && !said.contains("Compared 0 "), "{said}");
}

/// Many writers of one key through both routers, none of which may get an error.
async fn contend(store: &Deployment, stop: &CancellationToken) -> tokio::task::JoinSet<()> {
    let mut writers = tokio::task::JoinSet::new();
    for router in store.routers.iter().cycle().take(6) {
        let (client, stop) = (router.client().await, stop.clone());
        writers.spawn(async move {
            while !stop.is_cancelled() {
                call_all::<()>(&client, (0..4).map(|n| format!("SET hot-{n} 1"))).await;
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        });
    }
    writers
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_client_gets_an_error_from_turning_it_on_to_turning_it_off() {
    let mut store = Deployment::start(StoreKind::Folder, 4, &ring_map(3, 2)).await;
    let (mut workload, stop) =
        (Workload::start(&store, Positions::FromKey).await, CancellationToken::new());
    let writers = contend(&store, &stop).await;
    store.apply(&replicated(ring_map(3, 2)));
    let status = store.in_sync().await;
    assert_eq!(
        (&status["formatVersion"], &status["replication"]["minInSync"]),
        (&json!(3), &json!(1))
    );

    assert!(store.nodes[0].daemon.process.take().unwrap().terminate().await.success());
    let status = store.left_out(0).await;
    assert_eq!(degraded(&status), r#"store-0 is out of sync: it says "it is stopping"."#);
    assert!(holds(&status, "Ready"));
    let page = run(&mut store.namespace.shardmap(&["status", MAP]), "").success();
    assert!(page.contains("store is Degraded: store-0") && page.contains("no, since"), "{page}");
    store.migrate(&replicated(ring_map(4, 2))).await;
    workload.run_a_while().await;
    store.nodes[0].daemon.restart(&store.namespace);
    store.in_sync().await;
    store.nodes[0].daemon.ready().await;
    stop.cancel();
    writers.join_all().await;

    store.nodes[1].daemon.process().signal(Signal::SIGSTOP);
    assert!(degraded(&store.left_out(1).await).starts_with("store-1 is out of sync: store-"));
    store.migrate(&ring_map(4, 2)).await;
    workload.run_a_while().await;
    assert!(store.settled().await["summary"].to_string().contains("Replication stays on"));
    store.nodes[1].daemon.process().signal(Signal::SIGCONT);
    store.status_when("replication to be off", |status| status["formatVersion"] == 1).await;
    workload.finish().await;
    assert_equal_replicas(&store);

    let events = store.namespace.kubectl(&["get", "events", "-o", "jsonpath={..reason}"]).success();
    for reason in ["ReplicationOn", "OutOfSync", "CatchingUp", "InSync", "ReplicationOff"] {
        assert!(events.split(' ').any(|it| it == reason), "{reason} is not among {events}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn turning_it_off_lets_mset_and_del_finish_and_tells_other_transactions_why_they_cannot() {
    let store = Deployment::start(StoreKind::Folder, 2, &ring_map(2, 2)).await;
    let (mut clients, stop) = (tokio::task::JoinSet::new(), CancellationToken::new());
    for (id, router) in store.routers.iter().cycle().take(16).enumerate() {
        let (client, stop) = (router.client().await, stop.clone());
        let [kept, gone, count] = ["kept", "gone", "count"].map(|name| format!("{{{id}}}{name}"));
        clients.spawn(async move {
            for n in (0..).take_while(|_| !stop.is_cancelled()) {
                call::<()>(&client, &format!("MSET {kept} {n} {gone} {n}")).await.unwrap();
                call::<()>(&client, &format!("DEL {gone}")).await.unwrap();
                let found = call(&client, &format!("MGET {kept} {gone}")).await;
                assert_eq!(found, Ok((n, None::<u64>)));
                if let Err(error) = call::<()>(&client, &format!("INCR {count}")).await {
                    let causes =
                        ["spec.replication", "outcome unknown: replication was turned off"];
                    assert!(causes.iter().any(|it| error.to_string().contains(it)), "{error}");
                }
            }
        });
    }
    for _ in 0..6 {
        store.apply(&replicated(ring_map(2, 2)));
        store.in_sync().await;
        store.apply(&ring_map(2, 2));
        store.status_when("replication to be off", |status| status["formatVersion"] == 1).await;
    }
    stop.cancel();
    clients.join_all().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn filtered_ranges_grow_without_a_dead_node_which_then_learns_of_purged_deletes() {
    let spec = |shards: usize, nodes: &[usize]| {
        let shard = |n| json!({"id": format!("s{n}"), "start": n * POSITIONS, "end": (n + 1) * POSITIONS - 1});
        let (shards, ring) = (Value::from_iter((0..shards).map(shard)), ring(nodes.to_vec(), 3));
        replicated(json!({"placement": "ExplicitRange", "shards": shards, "ring": ring}))
    };
    let mut store = Deployment::empty().await;
    store.apply(&spec(1, &[0, 1, 2]));
    for _ in 0..4 {
        store.add_node(StoreKind::Valkey, &["--tombstone-grace-seconds=1"]).await;
    }
    assert_eq!(store.in_sync().await["replication"]["minInSync"], 2);
    store.add_router(&[]).await;
    let client = store.add_router(&[]).await.client().await;
    let workload = Workload::start(&store, Positions::FromWriter).await;
    call::<()>(&client, "SHARDMAP.SETAT 5 doomed 1").await.unwrap();

    store.nodes[0].daemon.process = None;
    store.left_out(0).await;
    assert_eq!(call(&client, "DEL doomed").await, Ok(1));
    store.migrate(&spec(2, &[0, 1, 2])).await;
    call::<()>(&client, "SHARDMAP.SETAT 1500 later 1").await.unwrap();
    let has_doomed = async |store: &Deployment, node| {
        let (mut client, fence) = node_client(store, node).await;
        let request = proto::InspectRequest { fence: Some(fence), key: "doomed".into() };
        client.inspect(request).await.map(|reply| !reply.into_inner().positions.is_empty()).ok()
    };
    for node in [1, 2] {
        eventually("the purge", async || has_doomed(&store, node).await.filter(|has| !has)).await;
    }
    store.nodes[0].daemon.restart(&store.namespace);
    store.in_sync().await;
    assert!(!eventually("an answer", async || has_doomed(&store, 0).await).await);

    store.nodes[2].daemon.process = None;
    store.left_out(2).await;
    let status = store.migrate(&spec(2, &[0, 1, 3])).await;
    assert!(status["outOfSync"].is_null() && !holds(&status, "Degraded"), "{status}");
    workload.finish().await;
    assert_equal_replicas(&store);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_node_that_is_full_of_keys_which_have_since_expired_makes_room_and_returns() {
    let store = Deployment::start(StoreKind::Valkey, 2, &replicated(ring_map(2, 2))).await;
    store.in_sync().await;
    let (client, valkey) =
        (store.routers[0].client().await, store.nodes[1].valkey.as_ref().unwrap());
    valkey.call::<()>(&["CONFIG", "SET", "maxmemory", "8mb"]).await;
    let value = "v".repeat(100_000);
    call_all::<()>(&client, (0..100).map(|n| format!("SET large-{n} {value} EX 3"))).await;
    store.left_out(1).await;
    let workload = Workload::start(&store, Positions::FromKey).await;
    store.in_sync().await;
    workload.finish().await;
}

#[tokio::test]
async fn a_full_node_is_unready_and_its_stale_copy_is_served_only_on_a_persons_word() {
    let mut store = Deployment::start(StoreKind::Valkey, 2, &replicated(ring_map(2, 2))).await;
    store.in_sync().await;
    let client = store.routers[0].client().await;
    fill(&client, 100).await;
    let valkey = store.nodes[1].valkey.as_ref().unwrap();
    valkey.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    call::<()>(&client, "SET latest 1").await.unwrap();
    assert!(degraded(&store.left_out(1).await).contains("maxmemory"));
    let node = store.nodes[1].daemon.process();
    eventually("it to be unready", async || {
        Some(node.page("/readyz").await).filter(|it| it.1.contains("out of sync"))
    })
    .await;

    store.nodes[0].daemon.process = None;
    store.nodes[1].valkey.as_ref().unwrap().call::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    let declare = ["declare-lost", MAP, "store-0", "--accept-data-loss"];
    assert!(run(&mut store.namespace.shardmap(&declare[..3]), "").failure().contains("last copy"));
    run(&mut store.namespace.shardmap(&declare), "").success();
    let status = store.status_when("a stall", |status| holds(status, "Stalled")).await;
    assert!(
        status["summary"][0].as_str().unwrap().contains("The copy on store-1 is kept"),
        "{status}"
    );
    assert!(call::<Option<u8>>(&client, "GET key-1").await.is_err());

    store.apply(&replicated(json!({"placement": "Ring", "ring": ring([1], 2)})));
    store.status_when("the edit", |status| holds(status, "Stalled")).await;
    run(&mut store.namespace.shardmap(&["recover", MAP, "--yes"]), "").success();
    store.settled().await;
    assert_filled(&client, 100).await;
    assert_eq!(call::<Option<u8>>(&client, "GET latest").await, Ok(None));
}

#[tokio::test]
async fn the_repair_spreads_a_followers_write_but_not_its_part_of_a_transaction() {
    let mut store = Deployment::start(StoreKind::Folder, 2, &replicated(ring_map(2, 2))).await;
    store.in_sync().await;
    let client = store.routers[0].client().await;
    call::<()>(&client, "MSET {t}alone old {t}part old").await.unwrap();
    let explained: Vec<redis::Value> = call(&client, "SHARDMAP.EXPLAIN {t}").await.unwrap();
    let position = i64::from_redis_value_ref(&explained[3]).unwrap();
    let readers = Vec::<String>::from_redis_value_ref(&explained[7]).unwrap();

    // As a primary that was deposed leaves them. These bits of an id say that there were other keys.
    let time = jiff::Timestamp::now().as_microsecond().cast_unsigned() + 1_000_000;
    let records =
        [("{t}alone", 1 << 40), ("{t}part", 0xff << 16)].map(|(key, writer)| proto::Record {
            position,
            key: key.into(),
            version: Some(proto::Version { time, writer }),
            value: Some("new".into()),
            expires_at: None,
        });
    let follower = usize::from(readers[1] == "store-1");
    let address = format!("127.0.0.1:{}", store.nodes[follower].daemon.port);
    let mut replica =
        proto::replica_client::ReplicaClient::new(Security::default().channel(&address).unwrap());
    let fence = Some(node_client(&store, follower).await.1);
    let request = proto::ForwardRequest { fence, records: records.into(), ..Default::default() };
    assert_eq!(replica.forward(request).await.unwrap().into_inner().failure, None);

    // A node that restarts compares all that it holds. With no controller it cannot be left out first.
    store.controller = None;
    store.nodes[follower].daemon.restart(&store.namespace);
    let verify = || run(&mut store.namespace.shardmap(&["verify", MAP]), "").status.success();
    eventually("the repair", async || verify().then_some(())).await;
    assert_eq!(call(&client, "MGET {t}alone {t}part").await, Ok(["new", "old"].map(String::from)));
}
