//! Each kind of fault: how it is caused, shown to have happened, and mended.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use shardmap::engine::migration::FILTER_LEASE;

use super::link::{Flow, Link};
use super::partition::Partition;
use super::rig::{Daemon, MAP, Rig, Store};
use super::shape::{NODES, node_name};
use super::skew::{TWO_HOURS, reports_skew};
use crate::harness::{Process, eventually, run};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Controller,
    Node,
    Router,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill(Role),
    Freeze(Role),
    CutFromApi(Role),
    /// Its wall clock jumps by hours, and later back.
    JumpClock(Role),
    /// Nobody reaches the API server.
    ApiOutage,
    /// Connections to a node are closed.
    CutNode,
    /// Every other connection to a node goes silent, so routers and streams fare differently.
    SilenceNode,
    RestartValkey,
    FillFolder,
    FillValkey,
    WipeFolder,
    WipeValkey,
    /// A node dies with its store, and a person says so before a new one starts.
    DeclareLost,
    /// A node starts on an empty volume, and then on its own again.
    MissMount,
    /// A node's volume is replaced by a copy from before its last start.
    RestoreOldCopy,
    StopNode,
    /// Links between nodes, or between them and routers, go silent.
    Split(Partition),
    /// A node freezes again each time that the map has stopped blaming it.
    Flap,
    /// A node is killed, and so is the controller just after.
    KillNodeAndController,
    /// A node freezes while another cannot reach the API server.
    FreezeNodeAndCutPeerFromApi,
    /// A node freezes, and another is killed.
    LoseTwoNodes,
}

use {Fault::*, Role::*};

impl Fault {
    pub const ALL: [Self; 31] = [
        Kill(Controller),
        Kill(Node),
        Kill(Router),
        Freeze(Controller),
        Freeze(Node),
        Freeze(Router),
        CutFromApi(Controller),
        CutFromApi(Node),
        CutFromApi(Router),
        JumpClock(Node),
        JumpClock(Router),
        ApiOutage,
        CutNode,
        SilenceNode,
        RestartValkey,
        FillFolder,
        FillValkey,
        WipeFolder,
        WipeValkey,
        DeclareLost,
        MissMount,
        RestoreOldCopy,
        StopNode,
        Split(Partition::OneWay),
        Split(Partition::OnePair),
        Split(Partition::FromPeers),
        Split(Partition::WithRouter),
        Flap,
        KillNodeAndController,
        FreezeNodeAndCutPeerFromApi,
        LoseTwoNodes,
    ];

    /// Whether it is meant for maps with replication. In others it is much like a simpler one.
    pub fn tests_failover(self) -> bool {
        self >= StopNode
    }

    /// Whether it destroys a store, which only a replica can make good.
    pub fn destroys(self) -> bool {
        matches!(self, WipeFolder | WipeValkey | DeclareLost | RestoreOldCopy)
    }

    pub fn hits_store(self) -> bool {
        self.destroys() || matches!(self, RestartValkey | FillFolder | FillValkey | MissMount)
    }

    /// Whether it can hit this node.
    pub fn suits(self, store: &Store) -> bool {
        match self {
            FillFolder | WipeFolder => matches!(store, Store::Folder(_)),
            RestartValkey | FillValkey | WipeValkey => matches!(store, Store::Valkey(_)),
            _ => true,
        }
    }

    /// How long it lasts. Silence mostly outlasts a filter lease.
    pub fn duration(self, random: &mut StdRng) -> Duration {
        let (short, long) = (Duration::from_millis(300), FILTER_LEASE + Duration::from_millis(500));
        match self {
            Split(_) | FreezeNodeAndCutPeerFromApi => short * 4,
            Freeze(Node | Router) | SilenceNode => *[short, long, long].choose(random).unwrap(),
            _ => short * random.random_range(1..4),
        }
    }

    /// Hits the router or the node with this index, which must hold data. Returns once it has bitten.
    pub async fn cause(self, rig: &mut Rig, victim: usize) {
        match self {
            Kill(role) => daemon(rig, role, victim).kill(),
            Freeze(role) => freeze(daemon(rig, role, victim).process()).await,
            CutFromApi(role) => cut(&daemon(rig, role, victim).api).await,
            JumpClock(role) => {
                let daemon = daemon(rig, role, victim);
                daemon.clock.set(if daemon.skew > 0 { -TWO_HOURS } else { TWO_HOURS });
                reports_skew(daemon.process(), true).await;
            }
            ApiOutage => {
                rig.daemons().for_each(|daemon| daemon.api.set(Flow::Cut));
                for daemon in rig.daemons() {
                    cut(&daemon.api).await;
                }
            }
            CutNode => cut(&rig.nodes[victim].link).await,
            SilenceNode => {
                let link = &rig.nodes[victim].link;
                eventually("a connection to silence", async || {
                    link.set_present(|n| [Flow::Silent, Flow::Open][(n + victim) % 2]);
                    (link.harmed() > 0).then_some(())
                })
                .await;
            }
            RestartValkey | WipeValkey => {
                let Store::Valkey(valkey) = &mut rig.nodes[victim].store else { unreachable!() };
                valkey.call::<()>(&["PING"]).await;
                valkey.kill();
            }
            FillFolder | FillValkey => {
                let refusal = set_full(rig, victim, true).await;
                let log = || rig.nodes[victim].daemon.process().log();
                let (known, told) = (log().len(), || rig.clients.were_told(refusal));
                told();
                let is_refused =
                    async || (told() || log()[known..].contains(refusal)).then_some(());
                eventually("a write to be refused", is_refused).await;
            }
            WipeFolder => rig.nodes[victim].daemon.kill(),
            DeclareLost => {
                rig.nodes[victim].daemon.kill();
                let declare = ["declare-lost", MAP, &node_name(victim)];
                run(&mut rig.namespace.shardmap(&declare), "").success();
            }
            MissMount => {
                let before = rig.report(victim).await.unwrap().store_id;
                remount(rig, victim, |volume, aside| {
                    fs::rename(volume, aside).and_then(|()| fs::create_dir(volume)).unwrap();
                })
                .await;
                let is_other = async || rig.report(victim).await.filter(|it| it.store_id != before);
                eventually("the empty store to be reported", is_other).await;
            }
            RestoreOldCopy => {
                let epoch = async |rig: &Rig| Some(rig.report(victim).await?.watermark?.epoch);
                let before = epoch(rig).await;
                remount(rig, victim, |volume, aside| {
                    run(Command::new("cp").arg("-a").args([volume, aside]), "").success();
                })
                .await;
                let has_risen = async || epoch(rig).await.filter(|&now| Some(now) > before);
                eventually("the node to serve again", has_risen).await;
            }
            StopNode => rig.nodes[victim].daemon.stop().await,
            Split(partition) => partition.cause(rig, victim).await,
            Flap => {
                for _ in 0..2 {
                    freeze(rig.nodes[victim].daemon.process()).await;
                    rig.until_blamed(true).await;
                    rig.nodes[victim].daemon.process().signal(Signal::SIGCONT);
                    rig.until_blamed(false).await;
                }
                freeze(rig.nodes[victim].daemon.process()).await;
            }
            KillNodeAndController => {
                rig.nodes[victim].daemon.kill();
                rig.until_blamed(true).await;
                rig.controller.kill();
            }
            FreezeNodeAndCutPeerFromApi => {
                cut(&rig.nodes[next(victim)].daemon.api).await;
                freeze(rig.nodes[victim].daemon.process()).await;
            }
            LoseTwoNodes => {
                freeze(rig.nodes[victim].daemon.process()).await;
                rig.nodes[next(victim)].daemon.kill();
            }
        }
    }

    /// `store_id` is what the map recorded for the node before the fault.
    pub async fn mend(self, rig: &mut Rig, victim: usize, store_id: &str) {
        match self {
            Kill(role) => daemon(rig, role, victim).revive(),
            Freeze(role) => daemon(rig, role, victim).process().signal(Signal::SIGCONT),
            JumpClock(role) => {
                let daemon = daemon(rig, role, victim);
                daemon.clock.set(daemon.skew);
            }
            CutFromApi(_) | ApiOutage => rig.daemons().for_each(|daemon| daemon.api.mend()),
            CutNode | SilenceNode => rig.nodes[victim].link.mend(),
            RestartValkey => {
                let Store::Valkey(valkey) = &mut rig.nodes[victim].store else { unreachable!() };
                valkey.restart().await;
            }
            FillFolder | FillValkey => drop(set_full(rig, victim, false).await),
            MissMount | RestoreOldCopy => {
                remount(rig, victim, |volume, aside| {
                    fs::remove_dir_all(volume).and_then(|()| fs::rename(aside, volume)).unwrap();
                })
                .await;
            }
            WipeValkey => wipe(&mut rig.nodes[victim].store).await,
            WipeFolder | DeclareLost => {
                if self == DeclareLost {
                    rig.struck(victim, store_id).await;
                }
                wipe(&mut rig.nodes[victim].store).await;
                rig.nodes[victim].daemon.revive();
            }
            StopNode => rig.nodes[victim].daemon.revive(),
            KillNodeAndController => {
                rig.nodes[victim].daemon.revive();
                rig.controller.revive();
            }
            Split(_) | Flap | FreezeNodeAndCutPeerFromApi | LoseTwoNodes => {
                rig.daemons().for_each(|daemon| daemon.api.mend());
                rig.nodes.iter().for_each(|node| node.link.mend());
                rig.nodes[victim].daemon.process().signal(Signal::SIGCONT);
                if self == LoseTwoNodes {
                    rig.nodes[next(victim)].daemon.revive();
                }
            }
        }
        if self.destroys() {
            rig.struck(victim, store_id).await;
        }
    }
}

fn next(node: usize) -> usize {
    (node + 1) % NODES
}

fn daemon(rig: &mut Rig, role: Role, index: usize) -> &mut Daemon {
    let routers = rig.routers.len();
    match role {
        Controller => &mut rig.controller,
        Node => &mut rig.nodes[index].daemon,
        Router => &mut rig.routers[index % routers],
    }
}

pub async fn freeze(process: &Process) {
    process.signal(Signal::SIGSTOP);
    eventually("the process to stop", async || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
        stat.contains(") T ").then_some(())
    })
    .await;
}

pub async fn cut(link: &Link) {
    link.set(Flow::Cut);
    eventually("a connection to cut", async || (link.harmed() > 0).then_some(())).await;
}

/// Kills a node and its server, lets `change` at its volume and a place beside it, and starts both.
async fn remount(rig: &mut Rig, node: usize, change: impl FnOnce(&Path, &Path)) {
    let node = &mut rig.nodes[node];
    node.daemon.kill();
    match &mut node.store {
        Store::Folder(folder) => change(folder, &folder.with_extension("aside")),
        Store::Valkey(valkey) => {
            valkey.kill();
            change(&valkey.folder().join("appendonlydir"), &valkey.folder().join("aside"));
            valkey.restart().await;
        }
    }
    node.daemon.revive();
}

async fn wipe(store: &mut Store) {
    match store {
        Store::Folder(folder) => fs::remove_dir_all(folder).unwrap(),
        Store::Valkey(valkey) => {
            valkey.kill();
            fs::remove_dir_all(valkey.folder().join("appendonlydir")).unwrap();
            valkey.restart().await;
        }
    }
}

/// Takes away the room for a node's store, or gives it back. Returns what a refused write says.
pub async fn set_full(rig: &Rig, node: usize, is_full: bool) -> &'static str {
    let node = &rig.nodes[node];
    match &node.store {
        Store::Folder(_) => {
            let limit = if is_full { "--fsize=4096:" } else { "--fsize=unlimited:" };
            let process = format!("--pid={}", node.daemon.process().id());
            run(Command::new("prlimit").args([limit, &process]), "").success();
            "File too large"
        }
        Store::Valkey(valkey) => {
            let limit = if is_full { "1" } else { "0" };
            valkey.call::<()>(&["CONFIG", "SET", "maxmemory", limit]).await;
            "maxmemory"
        }
    }
}
