//! What clients see when a node of a map with replication fails, beside Valkey Cluster.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::clients::{APART, Clients, Outcome};
use crate::cluster;
use crate::harness::deployment::{Deployment, ring};
use crate::harness::{free_port, valkey::Valkey};
use crate::link::{Flow, Link};

const NODES: usize = 4;
/// The clients run for this long before a fault, and after each of its stages.
const MARGIN: Duration = Duration::from_secs(2);
/// Longer than a lease.
const OUTAGE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Stopped,
    Killed,
    Frozen,
    CutOff,
    Full,
    /// It is killed, and returns with an empty store.
    Wiped,
    /// It is killed, and a migration takes it out of the spec.
    Replaced,
}

pub fn spec(nodes: impl IntoIterator<Item = usize>, replicas: usize) -> Value {
    json!({"placement": "Ring", "ring": ring(nodes, replicas), "replication": {}})
}

pub async fn beside_valkey_cluster() {
    for replicas in [2, 3] {
        println!("\n{:<46}{}  Degraded", format!("With {replicas} replicas"), Outcome::HEADER);
        shardmap(replicas).await;
        for signal in [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGSTOP] {
            let (servers, ports) = cluster::start(replicas).await;
            let clients = Clients::start(&ports, cluster::TAG);
            sleep(MARGIN).await;
            servers[0].process().signal(signal);
            sleep(MARGIN).await;
            println!("  {:<44}{}", format!("Valkey Cluster: {signal}"), clients.finish().await);
        }
    }
}

/// Each fault hits the next node, and the clients go on until that is back in sync.
async fn shardmap(replicas: usize) {
    let (mut store, mut links) = (Deployment::empty().await, Vec::new());
    store.apply(&spec(0..NODES, replicas));
    for _ in 0..NODES {
        let port = free_port();
        let link = links.push_mut(APART.spawn(Link::to(port)).await.unwrap());
        let advertise = format!("--advertise=127.0.0.1:{}", link.port);
        store.add_node_at(port, Some(Valkey::start(&[]).await), &[&advertise]);
    }
    store.in_sync().await;
    let port = store.add_router(&[]).await.port;

    let clients = Clients::start(&[port], "outage");
    let api_server = fs::read_to_string(store.namespace.kubeconfig.with_file_name("apiserver.pid"));
    let api_server = Pid::from_raw(api_server.unwrap().trim().parse().unwrap());
    store.controller = None;
    kill(api_server, Signal::SIGSTOP).unwrap();
    sleep(OUTAGE).await;
    println!("  {:<44}{}", "shardmap: no controller and no API server", clients.finish().await);
    kill(api_server, Signal::SIGCONT).unwrap();
    store.controller = Some(store.namespace.controller());

    use Fault::*;
    for (turn, fault) in
        [Stopped, Killed, Frozen, CutOff, Full, Wiped, Replaced].into_iter().enumerate()
    {
        let (victim, clients) = (turn % NODES, Clients::start(&[port], &format!("{fault:?}")));
        sleep(MARGIN).await;
        let began = Instant::now();
        fault.cause(&mut store, victim, &links[victim]).await;
        store.left_out(victim).await;
        let noticed = began.elapsed().as_secs_f64();
        sleep(MARGIN).await;
        fault.mend(&mut store, victim, &links[victim], replicas).await;
        store.in_sync().await;
        sleep(MARGIN).await;
        println!(
            "  {:<44}{}{noticed:>8.2} s",
            format!("shardmap: {fault:?}"),
            clients.finish().await
        );
    }
}

impl Fault {
    async fn cause(self, store: &mut Deployment, victim: usize, link: &Link) {
        let node = &mut store.nodes[victim];
        match self {
            Self::Stopped => node.daemon.process().signal(Signal::SIGTERM),
            Self::Killed | Self::Wiped | Self::Replaced => node.daemon.process = None,
            Self::Frozen => node.daemon.process().signal(Signal::SIGSTOP),
            Self::CutOff => link.set(Flow::Silent),
            Self::Full => set_limit(node.valkey.as_ref(), "1").await,
        }
    }

    async fn mend(self, store: &mut Deployment, victim: usize, link: &Link, replicas: usize) {
        let node = &mut store.nodes[victim];
        match self {
            Self::Stopped | Self::Killed => node.daemon.restart(&store.namespace),
            Self::Frozen => node.daemon.process().signal(Signal::SIGCONT),
            Self::CutOff => link.mend(),
            Self::Full => set_limit(node.valkey.as_ref(), "0").await,
            Self::Wiped => {
                node.valkey.as_mut().unwrap().restart().await;
                node.daemon.restart(&store.namespace);
            }
            Self::Replaced => {
                store.apply(&spec((0..NODES).filter(|&node| node != victim), replicas))
            }
        }
    }
}

async fn set_limit(valkey: Option<&Valkey>, bytes: &str) {
    valkey.unwrap().call::<()>(&["CONFIG", "SET", "maxmemory", bytes]).await;
}
