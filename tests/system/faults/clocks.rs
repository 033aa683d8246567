//! One wrong clock neither deletes nor hides a live key, and keys expire all the same.

use redis::AsyncTypedCommands;
use serde_json::json;

use super::keys::{Keys, reaches};
use super::skew::{Skew, TWO_HOURS, reports_skew};
use crate::harness::deployment::{Daemon, Deployment, StoreKind, ring};
use crate::harness::{Namespace, Process, eventually};

/// How far ahead a clock is when its process starts, and after it has jumped.
const CLOCKS: [(i64, i64); 5] =
    [(0, 0), (TWO_HOURS, TWO_HOURS), (-TWO_HOURS, -TWO_HOURS), (0, TWO_HOURS), (0, -TWO_HOURS)];
const HOUR: Option<u64> = Some(3600);

fn restart_with_skew(daemon: &mut Daemon, namespace: &Namespace, seconds: i64) -> Skew {
    let (skew, args) = (Skew::new(seconds), Vec::from_iter(daemon.args.iter().map(String::as_str)));
    let mut command = namespace.daemon_command(&args);
    daemon.process = None;
    daemon.process = Some(Process::spawn(command.env("LD_PRELOAD", &skew.library)));
    skew
}

/// Makes each daemon's clock jump, and waits until the daemon has noticed.
async fn jump(daemons: impl Iterator<Item = &Daemon>, skews: &[Skew]) {
    for (daemon, skew, (before, after)) in itertools::izip!(daemons, skews, CLOCKS) {
        reports_skew(daemon.process(), before != 0).await;
        skew.set(after);
        reports_skew(daemon.process(), after != 0).await;
        assert_eq!(
            daemon.process().log().matches("clock disagrees").count(),
            usize::from(after != 0)
        );
    }
}

#[tokio::test]
async fn a_node_that_is_ahead_or_behind_or_jumps_collects_the_expired_keys_and_no_others() {
    let (mut deployment, mut skews) = (Deployment::empty().await, Vec::new());
    for (node, (seconds, _)) in CLOCKS.into_iter().enumerate() {
        deployment.add_node(StoreKind::Folder, &["--tombstone-grace-seconds=1"]).await;
        let daemon = &mut deployment.nodes[node].daemon;
        skews.push(restart_with_skew(daemon, &deployment.namespace, seconds));
    }
    deployment.migrate(&json!({"placement": "Ring", "ring": ring(0..CLOCKS.len(), 1)})).await;
    let client = deployment.add_router(&[]).await.client().await;
    let (lasting, brief) = (Keys::new("lasting", 0..1500), Keys::new("brief", 0..500));
    lasting.set(&client, 10, HOUR).await.unwrap();
    jump(deployment.nodes.iter().map(|node| &node.daemon), &skews).await;

    brief.set(&client, 10, Some(1)).await.unwrap();
    let are_gone = async || (brief.count(&client, "EXISTS").await == 0).then_some(());
    eventually("the keys to expire", are_gone).await;
    // A node that is behind cannot tell which clock is wrong, so it waits.
    for (skew, _) in skews.iter().zip(CLOCKS).filter(|(_, (_, after))| *after < 0) {
        skew.set(0);
    }
    assert_eq!(reaches(&deployment, "purged_records", 500).await, 500);
    lasting.assert_live(&client).await;
}

#[tokio::test]
async fn routers_that_are_ahead_or_behind_or_jump_agree_on_what_is_live_and_for_how_long() {
    let (mut deployment, mut skews) = (Deployment::empty().await, Vec::new());
    deployment.add_node(StoreKind::Folder, &["--tombstone-grace-seconds=1"]).await;
    deployment.migrate(&json!({"placement": "Ring", "ring": ring([0], 1)})).await;
    let mut clients = Vec::new();
    for (router, (seconds, _)) in CLOCKS.into_iter().enumerate() {
        deployment.add_router(&[]).await;
        let daemon = &mut deployment.routers[router];
        skews.push(restart_with_skew(daemon, &deployment.namespace, seconds));
        daemon.ready().await;
        clients.push(daemon.client().await);
    }
    let early = Keys::new("early", 0..10);
    early.set(&clients[0], 10, HOUR).await.unwrap();
    jump(deployment.routers.iter(), &skews).await;

    for (router, writer) in clients.iter().enumerate() {
        let lasting = Keys::new(format!("lasting{router}"), 0..10);
        lasting.set(writer, 10, HOUR).await.unwrap();
        Keys::new(format!("brief{router}"), 0..10).set(writer, 10, Some(1)).await.unwrap();
        writer.clone().set("shared", router).await.unwrap();
        for reader in &clients {
            early.assert_live(reader).await;
            lasting.assert_live(reader).await;
            assert_eq!(reader.clone().get("shared").await.unwrap(), Some(router.to_string()));
            let ttl = reader.clone().ttl(format!("lasting{router}-0")).await.unwrap().raw();
            assert!((3400..3610).contains(&ttl), "a TTL of {ttl} from router {router}");
        }
    }
    assert_eq!(reaches(&deployment, "purged_records", 50).await, 50);
}

/// The API server's own clock cannot be set, so all the others are.
#[tokio::test]
async fn an_api_server_that_is_ahead_does_not_put_new_keys_beyond_the_last_partition() {
    let mut deployment = Deployment::empty().await;
    let now = jiff::Timestamp::now().as_second() - TWO_HOURS;
    let shard = json!({"id": "now", "start": now - 60, "end": now + 3600, "owners": ["store-0"]});
    deployment.add_node(StoreKind::Folder, &[]).await;
    let _node =
        restart_with_skew(&mut deployment.nodes[0].daemon, &deployment.namespace, -TWO_HOURS);
    deployment
        .migrate(&json!({"placement": "TimeRange", "shards": [shard], "ring": ring([0], 1)}))
        .await;
    deployment.add_router(&[]).await;
    let router = &mut deployment.routers[0];
    let _router = restart_with_skew(router, &deployment.namespace, -TWO_HOURS);
    router.ready().await;

    let (client, keys) = (router.client().await, Keys::new("key", 0..10));
    keys.set(&client, 10, HOUR).await.unwrap();
    keys.assert_live(&client).await;
}
