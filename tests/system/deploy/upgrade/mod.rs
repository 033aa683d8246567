//! Rolling upgrades from the last release, under traffic. `scripts/test-upgrade` runs them.

mod clients;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use futures::{StreamExt, future::join_all};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, api::ListParams};
use redis::Cmd;
use serde_json::{Value, json};
use shardmap::{api::ShardMap, engine::status::FORMAT_VERSION};
use tokio_util::task::AbortOnDropHandle;

use self::clients::{Clients, POSITIONS};
use crate::harness::deployment::{Deployment, StoreKind, holds, node_name, ring};
use crate::harness::{BINARY, ControlPlane, Namespace, eventually};

const STORES: [StoreKind; 4] =
    [StoreKind::Folder, StoreKind::Valkey, StoreKind::Folder, StoreKind::Valkey];

#[derive(Clone, Copy, Debug)]
enum Part {
    Controller,
    Node(usize),
    Router(usize),
}

const NODES: [Part; 4] = [Part::Node(0), Part::Node(1), Part::Node(2), Part::Node(3)];
const ROUTERS: [Part; 2] = [Part::Router(0), Part::Router(1)];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the last release: run scripts/test-upgrade"]
async fn an_upgrade_in_the_documented_order_loses_nothing() {
    let mut cluster = Cluster::released().await;
    cluster.upgrade_crds();
    cluster.upgrade(&[Part::Controller]).await;
    cluster.upgrade(&NODES).await;
    cluster.upgrade(&ROUTERS).await;
    cluster.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the last release: run scripts/test-upgrade"]
async fn an_upgrade_in_the_reverse_order_loses_nothing() {
    let mut cluster = Cluster::released().await;
    cluster.upgrade(&ROUTERS).await;
    cluster.upgrade(&NODES).await;
    cluster.upgrade(&[Part::Controller]).await;
    cluster.upgrade_crds();
    cluster.finish().await;
}

#[tokio::test]
#[ignore = "needs the last release: run scripts/test-upgrade"]
async fn replication_waits_for_released_nodes_and_tells_released_routers_to_upgrade() {
    let mut namespace = Namespace::new().await;
    namespace.binary = from_script("SHARDMAP_RELEASED");
    let mut store = Deployment::within(namespace);
    let plain = json!({"placement": "Ring", "ring": ring(0..2, 2)});
    store.apply(&plain);
    for kind in [StoreKind::Folder, StoreKind::Valkey] {
        store.add_node(kind, &[]).await;
    }
    store.settled().await;
    let mut client = store.add_router(&["--deadline-ms=2000"]).await.client().await;
    store.namespace.binary = BINARY.into();
    restart(&mut store, Part::Controller).await;
    restart(&mut store, Part::Node(0)).await;

    let mut replicated = plain.clone();
    replicated["replication"] = json!({});
    let status = store.migrate(&replicated).await;
    assert!(status["summary"].to_string().contains("upgrade store-"), "{status}");
    assert!(status["replication"].is_null() && !holds(&status, "Degraded"), "{status}");
    Cmd::set("key", 1).exec_async(&mut client).await.unwrap();

    restart(&mut store, Part::Node(1)).await;
    store.status_when("replication", |status| status["replication"]["confirmed"] == true).await;
    for command in [Cmd::set("key", 2), Cmd::get("key")] {
        let error = command.exec_async(&mut client).await.unwrap_err().to_string();
        assert!(error.contains("upgrade the router"), "{error}");
    }

    store.apply(&plain);
    store.status_when("format 1", |status| status["formatVersion"] == 1).await;
    assert_eq!(Cmd::get("key").query_async(&mut client).await, Ok(1));
}

fn from_script(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect("scripts/test-upgrade names the last release").into()
}

/// An API server of its own, with a map that needs no filters and one that does.
struct Cluster {
    plane: &'static ControlPlane,
    stores: Vec<Store>,
}

impl Cluster {
    async fn released() -> Self {
        let plane = ControlPlane::start(&from_script("SHARDMAP_RELEASED_CRDS"));
        let stores = ["Ring", "ExplicitRange"].map(|placement| Store::released(plane, placement));
        Self { plane, stores: join_all(stores).await }
    }

    fn upgrade_crds(&self) {
        self.plane.install(Path::new("crds"));
    }

    async fn upgrade(&mut self, parts: &[Part]) {
        for &part in parts {
            eprintln!("upgrading {part:?}");
            join_all(self.stores.iter_mut().map(|store| store.upgrade(part))).await;
        }
    }

    async fn finish(self) {
        join_all(self.stores.into_iter().map(Store::finish)).await;
    }
}

struct Store {
    clients: Clients,
    guard: AbortOnDropHandle<()>,
    deployment: Deployment,
    placement: &'static str,
    /// How many migrations have started.
    turn: usize,
    store_ids: BTreeMap<String, Value>,
}

impl Store {
    async fn released(plane: &'static ControlPlane, placement: &'static str) -> Self {
        let mut namespace = Namespace::on(plane).await;
        namespace.binary = from_script("SHARDMAP_RELEASED");
        let mut deployment = Deployment::within(namespace);
        deployment.apply(&spec(placement, 0));
        for kind in STORES {
            // Short enough for both releases to purge during the test.
            deployment.add_node(kind, &["--tombstone-grace-seconds=20"]).await;
        }
        let store_ids = store_ids(&deployment.settled().await);
        for _ in ROUTERS {
            deployment.add_router(&[]).await;
        }
        let guard = guard(deployment.namespace.maps(), store_ids.clone());
        let guard = AbortOnDropHandle::new(tokio::spawn(guard));
        let clients = Clients::start(&deployment, placement != "Ring").await;
        deployment.namespace.binary = BINARY.into();
        Self { clients, guard, deployment, placement, turn: 0, store_ids }
    }

    /// Data moves in every mix of releases. Some parts restart in the middle of the copy.
    async fn upgrade(&mut self, part: Part) {
        self.turn += 1;
        if matches!(part, Part::Controller | Part::Node(1 | 2) | Part::Router(1)) {
            let mut throttled = spec(self.placement, self.turn);
            throttled["migration"] = json!({"maxBytesPerSecond": 1});
            self.deployment.apply(&throttled);
            let is_copying = |status: &Value| status["migration"]["step"] == "DataCopied";
            self.deployment.status_when("the copy", is_copying).await;
        }
        self.clients.during_restart(part, restart(&mut self.deployment, part)).await;
        self.clients.run_a_while().await;
        self.migrate().await;
    }

    async fn migrate(&mut self) {
        let status = self.deployment.migrate(&spec(self.placement, self.turn)).await;
        let last = &status["lastMigration"];
        assert!(last["outcome"] == "Completed" && last["bytesCopied"].as_u64() > Some(0), "{last}");
        self.clients.run_a_while().await;
        assert!(!self.guard.is_finished(), "a status was wrong");
    }

    async fn finish(mut self) {
        self.turn += 1;
        self.migrate().await;
        let members = self.deployment.namespace.members();
        eventually("every member to report that it reads the latest format", async || {
            let members = json!(members.list(&ListParams::default()).await.unwrap().items);
            let formats = members.as_array()?.iter().map(|one| &one["status"]["formatVersion"]);
            formats.eq([&json!(FORMAT_VERSION); STORES.len()]).then_some(())
        })
        .await;

        eprintln!("{}: {}", self.placement, self.clients.finish().await);
        check(&self.deployment.settled().await, &self.store_ids);
        assert!(!self.guard.is_finished(), "a status was wrong");
    }
}

/// Each turn gives other nodes the data, and every node holds some in each.
fn spec(placement: &str, turn: usize) -> Value {
    let mut spec = json!({"placement": placement, "ring": ring(0..STORES.len(), 2)});
    if placement == "Ring" {
        spec["ring"]["vnodes"] = 8.into();
        spec["ring"]["nodes"][turn % STORES.len()]["weight"] = 300.into();
        return spec;
    }
    let width = POSITIONS / 8;
    let shard = |n: usize| {
        let owners = [0, 1].map(|copy| node_name((n + turn + copy) % STORES.len()));
        json!({"id": format!("s{n}"), "start": n * width, "end": (n + 1) * width - 1, "owners": owners})
    };
    spec["shards"] = (0..8).map(shard).collect();
    spec
}

/// As the kubelet does it: SIGTERM, then the new binary with the same arguments and store.
async fn restart(deployment: &mut Deployment, part: Part) {
    let Deployment { controller, nodes, routers, namespace, .. } = deployment;
    let daemon = match part {
        Part::Controller => {
            assert!(controller.take().unwrap().terminate().await.success());
            controller.insert(namespace.controller()).logged("reconciling").await;
            return;
        }
        Part::Node(index) => &mut nodes[index].daemon,
        Part::Router(index) => &mut routers[index],
    };
    assert!(daemon.process.take().unwrap().terminate().await.success());
    daemon.restart(namespace);
    daemon.ready().await;
}

/// Checks every status that is written, and ends only by a panic.
async fn guard(maps: Api<ShardMap>, ids: BTreeMap<String, Value>) {
    let versions = watcher(maps, watcher::Config::default()).default_backoff().applied_objects();
    // New CRDs break the watch, which then goes on where it was.
    let check_each = |map: Result<ShardMap, _>| {
        map.iter().for_each(|map| check(&json!(map.status), &ids));
        async {}
    };
    versions.for_each(check_each).await;
}

fn check(status: &Value, ids: &BTreeMap<String, Value>) {
    assert_eq!(status["formatVersion"], 1, "released nodes and routers could not read it");
    assert_eq!(&store_ids(status), ids);
    assert!(!holds(status, "Stalled"), "{}", status["summary"]);
}

fn store_ids(status: &Value) -> BTreeMap<String, Value> {
    let nodes = status["nodes"].as_array().unwrap().iter();
    nodes.map(|node| (node["name"].to_string(), node["storeID"].clone())).collect()
}
