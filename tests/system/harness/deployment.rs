//! A whole store on loopback: a controller, nodes and routers, each a real process.

use std::path::PathBuf;

use redis::aio::MultiplexedConnection;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::valkey::{self, Valkey};
use super::{Namespace, Process, eventually, free_port, reaper::REAPER};

/// The name of the map. Its nodes are `store-0`, `store-1` and so on.
pub const MAP: &str = "store";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoreKind {
    Folder,
    Valkey,
}

/// Taking a process out of its place is `kill -9`.
pub struct Deployment {
    pub routers: Vec<Daemon>,
    pub nodes: Vec<Node>,
    pub controller: Option<Process>,
    pub namespace: Namespace,
    scratch: TempDir,
}

pub struct Node {
    pub daemon: Daemon,
    /// Its `--store`.
    pub store: String,
    pub valkey: Option<Valkey>,
}

/// A node or a router, which keeps its port and its arguments when it restarts.
pub struct Daemon {
    pub process: Option<Process>,
    pub port: u16,
    pub args: Vec<String>,
}

impl Daemon {
    fn start(namespace: &Namespace, port: u16, args: &[&str], flags: &[&str]) -> Self {
        let shared = ["--map", MAP, "--listen", &format!("127.0.0.1:{port}")];
        let args = [args, &shared, flags].concat().into_iter().map(String::from).collect();
        let mut daemon = Self { process: None, port, args };
        daemon.restart(namespace);
        daemon
    }

    pub fn restart(&mut self, namespace: &Namespace) {
        self.process = None;
        let args: Vec<&str> = self.args.iter().map(String::as_str).collect();
        self.process = Some(namespace.daemon(&args));
    }

    /// As a CPU limit of 1 would have it.
    pub fn restart_with_one_worker(&mut self, namespace: &Namespace) {
        self.process = None;
        let args: Vec<&str> = self.args.iter().map(String::as_str).collect();
        let mut command = namespace.daemon_command(&args);
        self.process = Some(Process::spawn(command.env("TOKIO_WORKER_THREADS", "1")));
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("it is running")
    }

    pub async fn ready(&self) {
        let ready = async || (self.process().page("/readyz").await.0 == 200).then_some(());
        eventually("the daemon to be ready", ready).await;
    }

    /// A Redis client of this router.
    pub async fn client(&self) -> MultiplexedConnection {
        valkey::connect(format!("redis://127.0.0.1:{}", self.port)).await.unwrap()
    }
}

impl Deployment {
    /// Only the controller.
    pub async fn empty() -> Self {
        Self::within(Namespace::new().await)
    }

    pub fn within(namespace: Namespace) -> Self {
        let controller = Some(namespace.controller());
        let scratch = TempDir::new_in(&REAPER.scratch).unwrap();
        Self { routers: Vec::new(), nodes: Vec::new(), controller, namespace, scratch }
    }

    /// Nodes, a settled map and two routers.
    pub async fn start(kind: StoreKind, nodes: usize, spec: &Value) -> Self {
        let mut deployment = Self::empty().await;
        deployment.apply(spec);
        for _ in 0..nodes {
            deployment.add_node(kind, &[]).await;
        }
        deployment.settled().await;
        for _ in 0..2 {
            deployment.add_router(&[]).await;
        }
        deployment
    }

    pub async fn add_node(&mut self, kind: StoreKind, flags: &[&str]) {
        let valkey = match kind {
            StoreKind::Folder => None,
            StoreKind::Valkey => Some(Valkey::start(&[]).await),
        };
        self.add_node_on(valkey, flags);
    }

    /// Without a server, the node gets a folder.
    pub fn add_node_on(&mut self, valkey: Option<Valkey>, flags: &[&str]) {
        self.add_node_at(free_port(), valkey, flags);
    }

    pub fn add_node_at(&mut self, port: u16, valkey: Option<Valkey>, flags: &[&str]) {
        let name = node_name(self.nodes.len());
        let store = valkey.as_ref().map_or(self.path(&name).display().to_string(), Valkey::url);
        let args = ["node", "--name", &name, "--store", &store];
        let daemon = Daemon::start(&self.namespace, port, &args, flags);
        self.nodes.push(Node { daemon, store, valkey });
    }

    /// Starts a router and waits until it is ready.
    pub async fn add_router(&mut self, flags: &[&str]) -> &Daemon {
        let router =
            self.routers.push_mut(Daemon::start(&self.namespace, free_port(), &["router"], flags));
        router.ready().await;
        router
    }

    /// A place for a file that lasts as long as the deployment.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Creates the map or replaces its spec, in Acknowledged mode.
    pub fn apply(&self, spec: &Value) {
        let mut map = json!({
            "apiVersion": "shardmap.dev/v1alpha1",
            "kind": "ShardMap",
            "metadata": {"name": MAP},
            "spec": spec,
        });
        map["spec"]["migration"]["mode"] = "Acknowledged".into();
        self.namespace.apply(&map.to_string());
    }

    /// Waits for a status of the latest spec that `wanted` accepts.
    pub async fn status_when(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || {
            let map = self.namespace.maps().get(MAP).await.ok()?;
            let status = serde_json::to_value(map.status?).unwrap();
            let current = status["observedGeneration"].as_i64() == map.metadata.generation;
            (current && wanted(&status)).then_some(status)
        })
        .await
    }

    pub async fn settled(&self) -> Value {
        self.status_when("the map to be Ready", |status| holds(status, "Ready")).await
    }

    pub async fn migrate(&self, spec: &Value) -> Value {
        self.apply(spec);
        self.settled().await
    }

    /// The status, once replication is in force and needs every node.
    pub async fn in_sync(&self) -> Value {
        let is_whole = |status: &Value| {
            holds(status, "Ready")
                && !holds(status, "Degraded")
                && status["replication"]["confirmed"] == true
        };
        self.status_when("every node to be in sync", is_whole).await
    }

    pub async fn left_out(&self, node: usize) -> Value {
        let is_listed = |status: &Value| status["outOfSync"][0]["node"] == node_name(node);
        self.status_when("a node to be left out", is_listed).await
    }
}

/// Whether a condition of `status` is True.
pub fn holds(status: &Value, condition: &str) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|found| found["type"] == condition && found["status"] == "True")
}

pub fn node_name(index: usize) -> String {
    format!("{MAP}-{index}")
}

/// The spec of a calendar of days on these nodes.
pub fn calendar(nodes: impl IntoIterator<Item = usize>) -> Value {
    json!({"placement": "TimeRange", "partitions": {"every": "1d"}, "ring": ring(nodes, 1)})
}

/// A `spec.ring` of these nodes.
pub fn ring(nodes: impl IntoIterator<Item = usize>, replicas: usize) -> Value {
    let nodes: Vec<Value> = nodes.into_iter().map(|n| json!({"name": node_name(n)})).collect();
    json!({"nodes": nodes, "replicas": replicas})
}
