//! Traffic without the control plane, and migrations once it is back.

use std::fs;
use std::process::Command;

use shardmap::engine::spec::Placement;
use shardmap::engine::status::Step;

use super::fault::cut;
use super::link::Flow;
use super::rig::{MAP, Rig};
use super::shape::{Shape, throttled};
use crate::harness::{Namespace, Process, free_port};

/// A second kube-apiserver on the shared one's etcd. Only one test's daemons use it.
fn spare_api_server(namespace: &Namespace, port: u16) -> Command {
    let shared = fs::read_to_string(namespace.kubeconfig.with_file_name("apiserver.pid")).unwrap();
    let words = fs::read_to_string(format!("/proc/{}/cmdline", shared.trim())).unwrap();
    let mut words = words.split_terminator('\0');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg(format!("--secure-port={port}"));
    command
}

/// Starts it, and waits until it serves ShardMaps.
async fn serve(server: &mut Command) -> Process {
    let server = Process::spawn(server);
    server.logged("Adding GroupVersion shardmap.dev").await;
    server
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn traffic_outlives_an_api_server_that_is_killed_in_the_middle_of_a_copy() {
    let (namespace, port) = (Namespace::new().await, free_port());
    let mut command = spare_api_server(&namespace, port);
    let server = serve(&mut command).await;
    let shape = Shape::new(Placement::ExplicitRange, 1);
    let mut rig = Rig::start_on(port, namespace, shape, &shape.rotated(0), 1).await;
    let is_copying = |status: &shardmap::engine::status::Status| {
        status.migration.as_ref().is_some_and(|migration| migration.progress.is_some())
    };
    let before = rig.edit_until(&throttled(shape.rotated(1)), is_copying).await;
    assert_eq!(before.step(), Some(Step::DataCopied));

    drop(server);
    rig.namespace.put(MAP, &shape.rotated(1)).await;
    for daemon in rig.nodes.iter().map(|node| &node.daemon).chain(&rig.routers) {
        daemon.process().logged("cannot watch").await;
    }
    for _ in 0..5 {
        rig.clients.are_served().await;
    }
    assert_eq!(rig.status().await.sequence, before.sequence);

    let _server = serve(&mut command).await;
    rig.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn routers_without_the_api_server_follow_a_range_away_and_back() {
    let shape = Shape::new(Placement::TimeRange, 1);
    let rig = Rig::start(shape, &shape.rotated(0), 2).await;
    for router in &rig.routers {
        cut(&router.api).await;
    }
    for turn in [1, 0, 2] {
        rig.migrate(&shape.rotated(turn)).await;
    }
    rig.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_node_whose_watch_dies_in_silence_does_not_hold_up_a_migration_for_long() {
    let shape = Shape::new(Placement::KeyRange, 1);
    let mut rig = Rig::start(shape, &shape.rotated(0), 3).await;
    rig.clients.stop().await;
    let api = &rig.nodes[0].daemon.api;
    api.set_present(|_| Flow::Silent);
    assert!(api.harmed() > 0);

    rig.namespace.put(MAP, &shape.rotated(1)).await;
    rig.namespace.ready(MAP).await;
    rig.clients.read_everything(0).await;
    rig.clients.check();
}
