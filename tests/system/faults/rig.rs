//! A whole store under traffic, with a proxy in every link that a test may want to break.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use futures::{StreamExt, TryStreamExt};
use kube::config::Kubeconfig;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::Value;
use shardmap::api::{ShardMap, ShardMember};
use shardmap::engine::status::{Condition, Report, Status};
use tempfile::TempDir;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::clients::{Clients, Tally};
use super::link::Link;
use super::shape::{NODES, Shape, node_name};
use super::skew::{Skew, TWO_HOURS, reports_skew};
use crate::harness::valkey::Valkey;
use crate::harness::{Namespace, PATIENCE, Process, eventually, free_port};

pub const MAP: &str = "store";
/// How many seconds each router's clock is ahead.
const ROUTER_SKEWS: [i64; 2] = [180, -480];
/// A map has two nodes at least, so one of them can always tell the routers the time.
const NODE_SKEWS: [i64; NODES] = [0, TWO_HOURS, 0, 0];
/// Short enough for purges throughout a run, and longer than any fault delays a write.
const GRACE: &str = "--tombstone-grace-seconds=5";
/// Shorter than a filter lease, so that faults make writes fail halfway.
const DEADLINE: &str = "--deadline-ms=1500";

pub struct Rig {
    pub clients: Clients,
    pub routers: Vec<Daemon>,
    pub nodes: Vec<Node>,
    pub controller: Daemon,
    pub shape: Shape,
    pub namespace: Namespace,
    /// Every version of the map so far.
    pub versions: watch::Receiver<Vec<ShardMap>>,
    _watching: AbortOnDropHandle<()>,
    _scratch: TempDir,
}

pub struct Daemon {
    command: Command,
    process: Option<Process>,
    /// Its way to the API server.
    pub api: Link,
    pub clock: Skew,
    /// How far ahead its clock is between faults.
    pub skew: i64,
}

pub struct Node {
    pub daemon: Daemon,
    /// The way to it, for routers and other nodes.
    pub link: Link,
    pub store: Store,
}

pub enum Store {
    Folder(PathBuf),
    Valkey(Valkey),
}

impl Daemon {
    /// Starts `shardmap ARGS`. A write beyond its file size limit fails instead of killing it, and
    /// its log goes through a pipe, which has no such limit.
    async fn start(
        namespace: &Namespace,
        api: u16,
        scratch: &Path,
        skew: i64,
        args: &[&str],
    ) -> Self {
        let api = Link::to(api).await;
        let mut config = Kubeconfig::read_from(namespace.kubeconfig).unwrap();
        let server = format!("https://127.0.0.1:{}", api.port);
        config.clusters[0].cluster.as_mut().unwrap().server = Some(server);
        let kubeconfig = scratch.join(format!("kubeconfig-{}", api.port));
        let mut config = serde_json::to_value(config).unwrap();
        config["users"][0]["user"] = user(namespace);
        fs::write(&kubeconfig, config.to_string()).unwrap();

        let mut command = Command::new("bash");
        command.args(["-c", r#"trap '' XFSZ; exec "$@" > >(exec cat) 2>&1"#, "bash", "env"]);
        let clock = Skew::new(skew);
        command.arg(format!("LD_PRELOAD={}", clock.library.display()));
        command.arg(env!("CARGO_BIN_EXE_shardmap")).args(args);
        command.args(["-n", &namespace.name, "--metrics-addr=127.0.0.1:0", "--kubeconfig"]);
        command.arg(kubeconfig).env_remove("RUST_LOG");
        Self { process: Some(Process::spawn(&mut command)), command, api, clock, skew }
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("it is running")
    }

    /// `kill -9`
    pub fn kill(&mut self) {
        assert!(self.process.as_mut().unwrap().is_running(), "it has died by itself");
        self.process = None;
    }

    /// SIGTERM
    pub async fn stop(&mut self) {
        assert!(self.process.take().unwrap().terminate().await.success());
    }

    pub fn revive(&mut self) {
        assert!(self.process.is_none());
        self.process = Some(Process::spawn(&mut self.command));
    }
}

/// The credentials in the namespace's kubeconfig, which its parsed form keeps to itself.
fn user(namespace: &Namespace) -> Value {
    let config: Value = serde_yaml::from_slice(&fs::read(namespace.kubeconfig).unwrap()).unwrap();
    config["users"][0]["user"].clone()
}

/// The port of the API server that all tests share.
pub fn shared_api_port(namespace: &Namespace) -> u16 {
    let cluster = Kubeconfig::read_from(namespace.kubeconfig).unwrap().clusters.remove(0).cluster;
    cluster.unwrap().server.unwrap().rsplit(':').next().unwrap().parse().unwrap()
}

impl Rig {
    pub async fn start(shape: Shape, spec: &Value, seed: u64) -> Self {
        let namespace = Namespace::new().await;
        Self::start_on(shared_api_port(&namespace), namespace, shape, spec, seed).await
    }

    /// The daemons use the API server at the port `api`. Every other node has a durable Valkey.
    pub async fn start_on(
        api: u16,
        namespace: Namespace,
        shape: Shape,
        spec: &Value,
        seed: u64,
    ) -> Self {
        let scratch = TempDir::new().unwrap();
        let start = async |skew, args: &[&str]| {
            Daemon::start(&namespace, api, scratch.path(), skew, args).await
        };
        let (sender, versions) = watch::channel(Vec::new());
        let maps = watcher(namespace.maps(), watcher::Config::default()).default_backoff();
        let watching = maps.applied_objects().into_stream().for_each(move |map| {
            sender.send_modify(|versions| versions.extend(map));
            async {}
        });
        let _watching = AbortOnDropHandle::new(tokio::spawn(watching));
        namespace.put(MAP, spec).await;
        let controller = start(0, &["controller", "--watch-namespace", &namespace.name]).await;

        let mut nodes = Vec::new();
        for (index, skew) in NODE_SKEWS.into_iter().enumerate() {
            let (name, port) = (node_name(index), free_port());
            let (location, store) = if index % 2 == 0 {
                let folder = scratch.path().join(&name);
                (folder.display().to_string(), Store::Folder(folder))
            } else {
                let valkey = Valkey::start(Valkey::DURABLE).await;
                (valkey.url(), Store::Valkey(valkey))
            };
            let link = Link::to(port).await;
            let listen = format!("--listen=127.0.0.1:{port}");
            let advertise = format!("--advertise=127.0.0.1:{}", link.port);
            let args = ["node", "--map", MAP, "--name", &name, "--store", &location];
            let daemon = start(skew, &[&args[..], &[&listen, &advertise, GRACE]].concat()).await;
            nodes.push(Node { daemon, link, store });
        }
        namespace.ready(MAP).await;

        let (mut routers, ports) = (Vec::new(), ROUTER_SKEWS.map(|_| free_port()));
        for (skew, port) in ROUTER_SKEWS.into_iter().zip(ports) {
            let listen = format!("--listen=127.0.0.1:{port}");
            routers.push(start(skew, &["router", "--map", MAP, &listen, DEADLINE]).await);
        }
        for daemon in nodes.iter().map(|node| &node.daemon).chain(&routers) {
            reports_skew(daemon.process(), daemon.skew != 0).await;
        }
        let clients = Clients::start(shape, ports.into(), seed);
        clients.are_served().await;
        let _scratch = scratch;
        Self {
            clients,
            routers,
            nodes,
            controller,
            shape,
            namespace,
            versions,
            _watching,
            _scratch,
        }
    }

    pub fn daemons(&mut self) -> impl Iterator<Item = &mut Daemon> {
        let nodes = self.nodes.iter_mut().map(|node| &mut node.daemon);
        nodes.chain(&mut self.routers).chain([&mut self.controller])
    }

    pub async fn status(&self) -> Status {
        self.namespace.maps().get(MAP).await.unwrap().status.unwrap_or_default()
    }

    pub async fn report(&self, node: usize) -> Option<Report> {
        let name = ShardMember::name_for(MAP, &node_name(node));
        self.namespace.members().get_opt(&name).await.unwrap()?.status
    }

    /// Applies `spec` and returns the first of its statuses that is `wanted` or Ready, at once.
    pub async fn edit_until(&mut self, spec: &Value, wanted: impl Fn(&Status) -> bool) -> Status {
        let edit = self.namespace.put(MAP, spec).await.metadata;
        let find = |versions: &Vec<ShardMap>| {
            let own = versions.iter().filter(|map| map.metadata.uid == edit.uid);
            let mut statuses = own.filter_map(|map| map.status.as_ref());
            let found = statuses.find(|status| {
                Some(status.observed_generation) == edit.generation
                    && (wanted(status) || status.is(Condition::READY))
            });
            found.cloned()
        };
        let seen = self.versions.wait_for(|versions| find(versions).is_some());
        let found = tokio::time::timeout(PATIENCE, seen).await.map(|seen| find(&seen.unwrap()));
        match found {
            Ok(status) => status.unwrap(),
            Err(_) => panic!("the map is stuck: {:#?}", self.status().await.summary),
        }
    }

    /// Waits until the map is Ready, with every node in sync, and traffic flows.
    pub async fn settle(&self) -> Status {
        let is_settled = |status: &Status| {
            status.is(Condition::READY)
                && (status.replication.is_none() || !status.is(Condition::DEGRADED))
        };
        let status = self.namespace.status_where(MAP, is_settled).await;
        self.clients.are_served().await;
        status
    }

    pub async fn migrate(&self, spec: &Value) -> Status {
        self.namespace.put(MAP, spec).await;
        self.settle().await
    }

    /// Waits until the map is Degraded, or is not.
    pub async fn until_blamed(&self, is_degraded: bool) {
        let is_so =
            async || (self.status().await.is(Condition::DEGRADED) == is_degraded).then_some(());
        eventually("the Degraded condition", is_so).await;
    }

    /// Waits until the map has stopped counting on this store of the node.
    pub async fn struck(&self, node: usize, store_id: &str) {
        let is_struck = |status: Status| status.store_id(&node_name(node)) != Some(store_id);
        eventually("a strike", async || is_struck(self.status().await).then_some(())).await;
    }

    /// How many records the nodes have purged since each last started.
    pub async fn purged(&self) -> usize {
        let mut sum = 0.0;
        for node in &self.nodes {
            sum += node.daemon.process().metric("shardmap_node_purged_records_total").await;
        }
        sum as usize
    }

    /// The command goes through the links, so it must not block them.
    async fn verify(&self) -> bool {
        let mut verify = Process::spawn(&mut self.namespace.shardmap(&["verify", MAP]));
        let are_equal = verify.exit().await.success();
        eprint!("{}", verify.log());
        assert!(!verify.log().contains("Compared 0 "));
        are_equal && !verify.log().contains("Out of sync")
    }

    /// Reads every key back, from every replica, and checks every read of the run.
    pub async fn finish(mut self) -> Tally {
        self.settle().await;
        self.clients.stop().await;
        for router in 0..self.routers.len() {
            self.clients.read_everything(router).await;
        }
        if self.shape.has_primaries {
            let verify = async || self.verify().await.then_some(());
            eventually("the replicas to be equal", verify).await;
        }
        for node in (0..NODES).filter(|_| self.shape.replicas > 1 && !self.shape.has_primaries) {
            self.nodes[node].link.set(super::link::Flow::Cut);
            self.clients.read_everything(node % self.routers.len()).await;
            self.nodes[node].link.mend();
        }
        self.daemons().for_each(Daemon::kill);
        self.clients.check()
    }
}
