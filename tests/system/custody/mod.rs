//! Nodes that start on the wrong store, an old one or another map's, and `shardmap recover`.

mod formats;
mod names;
mod recover;
mod restarts;
mod wrong_store;

use std::fs;
use std::path::Path;
use std::process::Command;

use redis::aio::MultiplexedConnection;
use serde_json::{Value, json};
use shardmap::engine::status::{Condition, Report, Status};

use crate::harness::deployment::{Daemon, Deployment, MAP, Node, StoreKind, node_name};
use crate::harness::valkey::Valkey;
use crate::harness::{Ran, eventually, free_port, run};
use crate::traffic::{assert_filled, call, call_all, fill, ring_map};

const KEYS: usize = 200;
const AOF: &[&str] = &["--appendonly", "yes"];
const RDB: &[&str] = &["--save", "3600 1"];

/// What each node keeps its records in.
#[derive(Clone, Copy)]
enum Kind {
    Folder,
    /// A server with these settings.
    Valkey(&'static [&'static str]),
}

impl Deployment {
    /// A settled ring with [`KEYS`] keys, and a client of it.
    async fn filled(kind: Kind, nodes: usize, replicas: usize) -> (Self, MultiplexedConnection) {
        let mut deployment = Self::unstarted(kind, nodes).await;
        deployment.apply(&ring_map(nodes, replicas));
        deployment.start_nodes().await;
        deployment.settled().await;
        let client = deployment.patient_client().await;
        fill(&client, KEYS).await;
        (deployment, client)
    }

    /// A controller, and nodes and servers that do not run yet.
    async fn unstarted(kind: Kind, nodes: usize) -> Self {
        let mut deployment = Self::empty().await;
        for name in (0..nodes).map(node_name) {
            let valkey = match kind {
                Kind::Folder => None,
                Kind::Valkey(settings) => Some(Valkey::stopped(settings)),
            };
            let folder = deployment.path(&name).display().to_string();
            let (store, port) = (valkey.as_ref().map_or(folder, Valkey::url), free_port());
            let listen = format!("--listen=127.0.0.1:{port}");
            let args = ["node", "--map", MAP, "--name", &name, "--store", &store, &listen];
            let daemon = Daemon { process: None, port, args: args.map(String::from).into() };
            deployment.nodes.push(Node { daemon, store, valkey });
        }
        deployment
    }

    async fn patient_client(&mut self) -> MultiplexedConnection {
        self.add_router(&[]).await.client().await
    }

    /// A client whose requests fail soon.
    async fn hasty_client(&mut self) -> MultiplexedConnection {
        self.add_router(&["--deadline-ms=300"]).await.client().await
    }

    async fn start_node(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if let Some(valkey) = node.valkey.as_mut().filter(|valkey| !valkey.is_running()) {
            valkey.restart().await;
        }
        node.daemon.restart(&self.namespace);
    }

    async fn start_nodes(&mut self) {
        for index in 0..self.nodes.len() {
            self.start_node(index).await;
        }
    }

    /// SIGTERM for the node, and then for its server.
    async fn stop_node(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        assert!(node.daemon.process.take().unwrap().terminate().await.success());
        if let Some(valkey) = &mut node.valkey {
            valkey.stop().await;
        }
    }

    async fn stop_nodes(&mut self) {
        for index in 0..self.nodes.len() {
            self.stop_node(index).await;
        }
    }

    fn kill_nodes(&mut self) {
        for node in &mut self.nodes {
            node.daemon.process = None;
            node.valkey.iter_mut().for_each(Valkey::kill);
        }
    }

    /// Where a node's data is on disk.
    fn volume(&self, index: usize) -> &Path {
        let node = &self.nodes[index];
        node.valkey.as_ref().map_or(Path::new(&node.store), Valkey::folder)
    }

    /// Copies a node's volume aside.
    fn back_up(&self, index: usize, backup: &str) {
        mirror(self.volume(index), &self.path(&format!("{backup}-{index}")));
    }

    fn restore(&self, index: usize, backup: &str) {
        mirror(&self.path(&format!("{backup}-{index}")), self.volume(index));
    }

    fn empty_volume(&self, index: usize) {
        fs::remove_dir_all(self.volume(index)).unwrap();
        fs::create_dir(self.volume(index)).unwrap();
    }

    async fn status(&self) -> Status {
        self.namespace.maps().get(MAP).await.unwrap().status.unwrap()
    }

    async fn store_ids(&self) -> Vec<Option<String>> {
        self.status().await.nodes.into_iter().map(|node| node.store_id).collect()
    }

    /// Waits for a stall with this reason, and returns its message.
    async fn stalled(&self, reason: &str) -> String {
        let stall = |status: &Status| {
            let stalled = status.condition(Condition::STALLED);
            stalled.filter(|it| it.is_true() && it.reason == reason).map(|it| it.message.clone())
        };
        stall(&self.namespace.status_where(MAP, |status| stall(status).is_some()).await).unwrap()
    }

    async fn report_where(&self, index: usize, wanted: impl Fn(&Report) -> bool) -> Report {
        let name = format!("{MAP}.{}", node_name(index));
        let report = async || self.namespace.members().get_opt(&name).await.unwrap()?.status;
        eventually(&format!("a report in {name}"), async || report().await.filter(&wanted)).await
    }

    async fn all_are_quarantined(&self) {
        for index in 0..self.nodes.len() {
            self.report_where(index, |report| report.quarantine.is_some()).await;
        }
    }

    /// Waits until the map is Ready, and this node has been given another store than `old`.
    async fn refilled(&self, index: usize, old: &Option<String>) {
        self.namespace
            .status_where(MAP, |status| {
                let store = &status.nodes[index].store_id;
                status.is(Condition::READY) && store.is_some() && store != old
            })
            .await;
    }

    fn cli(&self, args: &[&str], input: &str) -> Ran {
        run(&mut self.namespace.shardmap(args), input)
    }

    /// Returns what `recover` printed, once the map is Ready again.
    async fn recover(&self, nodes: &[&str]) -> String {
        let said = self.cli(&[&["recover", MAP, "--yes"], nodes].concat(), "").success();
        assert_eq!(self.namespace.ready(MAP).await.format_version, 1);
        said
    }

    /// Runs `check` with each node down in turn, so that every replica must give its own answers.
    async fn with_each_node_down(&mut self, check: impl AsyncFn()) {
        for index in 0..self.nodes.len() {
            self.nodes[index].daemon.process = None;
            check().await;
            self.start_node(index).await;
        }
    }
}

/// Whether a node says that it keeps its records until `holder` has answered.
fn waits_for(holder: &str) -> impl Fn(&Report) -> bool {
    let complaint = format!("until it hears from {holder}");
    move |report| report.message.as_ref().is_some_and(|message| message.contains(&complaint))
}

fn mirror(from: &Path, to: &Path) {
    _ = fs::remove_dir_all(to);
    run(Command::new("cp").arg("-a").args([from, to]), "").success();
}

/// Reads every key, and fails on an answer that is wrong. Returns how many reads failed.
async fn count_errors(client: &MultiplexedConnection) -> usize {
    let read = async |n| call::<Option<usize>>(client, &format!("GET key-{n}")).await;
    let found = futures::future::join_all((0..KEYS).map(read)).await;
    for (n, found) in found.iter().enumerate() {
        assert!(found.as_ref().is_err() || *found == Ok(Some(n)), "key-{n} is {found:?}");
    }
    found.iter().filter(|found| found.is_err()).count()
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
