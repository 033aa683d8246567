//! Runs the commands of docs/do/backup.md. Those for the example store are left to tests/e2e.

use std::path::Path;
use std::{env, fs};

use kube::config::Kubeconfig;
use serde_json::{Value, json};

use super::tool;
use crate::harness::deployment::{Deployment, MAP, node_name, ring};
use crate::harness::valkey::Valkey;
use crate::harness::{BINARY, Namespace, Process, ROOT};

const NODES: usize = 3;
const KEYS: usize = 300;

#[derive(Clone, Copy)]
enum Kind {
    Folder,
    Snapshots,
    AppendOnly,
}

#[tokio::test]
async fn folders_are_backed_up_and_restored_as_documented() {
    restore_in_every_way(Kind::Folder).await;
}

#[tokio::test]
async fn valkeys_with_snapshots_are_backed_up_and_restored_as_documented() {
    restore_in_every_way(Kind::Snapshots).await;
}

#[tokio::test]
async fn valkeys_with_a_log_are_backed_up_and_restored_as_documented() {
    restore_in_every_way(Kind::AppendOnly).await;
}

async fn restore_in_every_way(kind: Kind) {
    let mut site = Site::start(kind).await;
    site.back_up().await;

    // The layout has changed since the backup.
    let mut reweighted = spec();
    reweighted["ring"]["nodes"][0]["weight"] = 300.into();
    site.deployment.migrate(&reweighted).await;
    site.spoil_and_stop().await;
    site.restore("Restoring into the same map").await;

    // A new cluster has the same names, and none of the objects.
    site.spoil_and_stop().await;
    site.deployment.namespace.kubectl(&["delete", "shardmaps,shardmembers", "--all"]).success();
    site.restore("Restoring into a new map").await;

    site.spoil_and_stop().await;
    site.rename("staging").await;
    site.restore("Restoring into a new map").await;
}

fn spec() -> Value {
    json!({"placement": "Ring", "ring": ring(0..NODES, 2), "migration": {"mode": "Acknowledged"}})
}

/// The blocks of commands under a heading of the page.
fn commands<const N: usize>(heading: &str) -> [String; N] {
    let page = fs::read_to_string(format!("{ROOT}/docs/do/backup.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).expect(heading);
    let blocks = section.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    Vec::from_iter(blocks.map(String::from)).try_into().expect("a block that no test runs")
}

struct Site {
    deployment: Deployment,
    kind: Kind,
    map: &'static str,
}

impl Site {
    async fn start(kind: Kind) -> Self {
        let mut deployment = Deployment::empty().await;
        deployment.apply(&spec());
        for _ in 0..NODES {
            let valkey = match kind {
                Kind::Folder => None,
                Kind::Snapshots => Some(Valkey::start(&["--save", "3600 1"]).await),
                Kind::AppendOnly => Some(Valkey::start(Valkey::DURABLE).await),
            };
            deployment.add_node_on(valkey, &[]);
        }
        deployment.settled().await;
        deployment.add_router(&[]).await;
        fs::create_dir(deployment.path("backup")).unwrap();
        Self { deployment, kind, map: MAP }
    }

    /// Each node's copy has another value of the keys `moving-N`, so the replicas differ.
    async fn back_up(&mut self) {
        self.write("kept", "before").await;
        for index in 0..NODES {
            self.write("moving", &index.to_string()).await;
            if let Kind::Folder = self.kind {
                let [copy] = commands("Backing up a folder");
                self.stop_node(index).await;
                self.run(&copy, index).await;
                self.start_node(index).await;
            } else {
                let [dump] = commands("Backing up Valkey");
                self.run(&dump, index).await;
            }
        }
    }

    /// Writes what a restore must undo.
    async fn spoil_and_stop(&mut self) {
        for keys in ["kept", "moving", "later"] {
            self.write(keys, "after").await;
        }
        self.deployment.routers[0].process.take().unwrap().terminate().await;
        for index in 0..NODES {
            self.stop_node(index).await;
            if let Some(valkey) = &mut self.deployment.nodes[index].valkey {
                valkey.stop().await;
            }
        }
    }

    /// Moves to another namespace and map name.
    async fn rename(&mut self, map: &'static str) {
        let Deployment { nodes, routers, namespace, controller, .. } = &mut self.deployment;
        *namespace = Namespace::new().await;
        *controller = Some(namespace.controller());
        let daemons = nodes.iter_mut().map(|node| &mut node.daemon).chain(routers);
        for argument in daemons.flat_map(|daemon| &mut daemon.args).filter(|it| *it == self.map) {
            *argument = map.into();
        }
        self.map = map;
    }

    async fn restore(&mut self, heading: &str) {
        eprintln!("{heading}, {}", self.map);
        let put_in_place: [String; 3] = commands("Putting a copy in place");
        for index in 0..NODES {
            self.run(&put_in_place[self.kind as usize], index).await;
            if let Some(valkey) = &mut self.deployment.nodes[index].valkey {
                valkey.restart().await;
            }
            self.start_node(index).await;
        }
        let [recover] = commands(heading);
        self.run(&recover, 0).await;
        self.deployment.routers[0].restart(&self.deployment.namespace);
        self.deployment.routers[0].ready().await;

        // Of a key's two holders, the later one was copied second or third.
        let moving = self.read("moving").await;
        assert!(
            moving.iter().all(|value| matches!(value.as_deref(), Some("1" | "2"))),
            "{moving:?}"
        );
        for absent in 0..NODES {
            self.stop_node(absent).await;
            assert_eq!(self.read("kept").await, vec![Some("before".to_owned()); KEYS]);
            assert_eq!(self.read("later").await, vec![None; KEYS]);
            assert_eq!(self.read("moving").await, moving, "the replicas differ");
            self.start_node(absent).await;
        }
    }

    async fn stop_node(&mut self, index: usize) {
        let mut process = self.deployment.nodes[index].daemon.process.take().unwrap();
        assert!(process.terminate().await.success());
    }

    async fn start_node(&mut self, index: usize) {
        let daemon = &mut self.deployment.nodes[index].daemon;
        daemon.restart(&self.deployment.namespace);
        daemon.process().logged("opened the store").await;
    }

    async fn write(&self, prefix: &str, value: &str) {
        let pairs = Vec::from_iter((0..KEYS).map(|n| (format!("{prefix}-{n}"), value)));
        let mut client = self.deployment.routers[0].client().await;
        redis::Cmd::mset(&pairs).exec_async(&mut client).await.unwrap();
    }

    async fn read(&self, prefix: &str) -> Vec<Option<String>> {
        let keys = Vec::from_iter((0..KEYS).map(|n| format!("{prefix}-{n}")));
        let mut client = self.deployment.routers[0].client().await;
        redis::Cmd::mget(keys).query_async(&mut client).await.unwrap()
    }

    /// Runs a block with the page's variables set for one node, and answers yes.
    async fn run(&self, block: &str, index: usize) {
        let (deployment, node) = (&self.deployment, &self.deployment.nodes[index]);
        let [kubeconfig, manifest] = ["kubeconfig", "map.json"].map(|name| deployment.path(name));
        let mut config = Kubeconfig::read_from(deployment.namespace.kubeconfig).unwrap();
        config.contexts[0].context.as_mut().unwrap().namespace =
            Some(deployment.namespace.name.clone());
        fs::write(&kubeconfig, json!(config).to_string()).unwrap();
        let map = json!({
            "apiVersion": "shardmap.dev/v1alpha1",
            "kind": "ShardMap",
            "metadata": {"name": self.map},
            "spec": spec(),
        });
        fs::write(&manifest, map.to_string()).unwrap();

        let programs = Path::new(BINARY).parent().unwrap().display();
        let mut shell = tool("bash", &["-euxc", &format!("exec <<<y\n{block}")]);
        shell.env("PATH", format!("{programs}:{}", env::var("PATH").unwrap()));
        shell.env("KUBECONFIG", kubeconfig).env("KUBECACHEDIR", deployment.path("cache"));
        shell
            .env("map", self.map)
            .env("manifest", manifest)
            .env("backup", deployment.path("backup"));
        shell.env("node", node_name(index)).env("url", &node.store);
        shell.env("nodes", Vec::from_iter((0..NODES).map(node_name)).join(" "));
        shell.env("data", node.valkey.as_ref().map_or(Path::new(&node.store), Valkey::folder));
        let mut process = Process::spawn(&mut shell);
        assert!(process.exit().await.success());
    }
}
