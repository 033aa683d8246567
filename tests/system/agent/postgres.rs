//! `examples/postgres`, on real servers.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::harness::postgres::{Installation, Postgres};
use crate::harness::{ROOT, shardmap};

const NAMES: [&str; 3] = ["notes-0", "notes-1", "notes-2"];
const TENANTS: u32 = 12;
const OLD_ROWS: usize = 24_000;

/// A server with the example's service.
struct Server {
    service: Option<Process>,
    database: Postgres,
    port: u16,
    hooks: u16,
}

impl Server {
    async fn new(installation: &Installation) -> Self {
        Self {
            service: None,
            database: installation.start().await,
            port: free_port(),
            hooks: free_port(),
        }
    }

    fn restart(&mut self, agent: u16) {
        self.service = None;
        let mut python = Command::new("python3");
        python.arg(format!("{ROOT}/examples/postgres/service.py")).envs([
            ("PGHOST", "127.0.0.1".to_owned()),
            ("PGUSER", "postgres".to_owned()),
            ("PGPORT", self.database.port.to_string()),
            ("AGENT", format!("http://127.0.0.1:{agent}")),
            ("HOOKS", format!("127.0.0.1:{}", self.hooks)),
            ("LISTEN", format!("127.0.0.1:{}", self.port)),
        ]);
        self.service = Some(Process::spawn(&mut python));
    }
}

/// The example's map, on nodes that are listed: no StatefulSet runs here.
fn map_of(servers: usize) -> Value {
    let manifest = std::fs::read_to_string(format!("{ROOT}/examples/postgres/shardmap.yaml"));
    let mut spec = serde_yaml::from_str::<Value>(&manifest.unwrap()).unwrap()["spec"].take();
    spec["ring"].as_object_mut().unwrap().remove("statefulSet");
    spec["ring"]["nodes"] = NAMES[..servers].iter().map(|name| json!({"name": name})).collect();
    spec
}

/// What the client of one tenant has seen.
#[derive(Default)]
struct Seen {
    /// By note: what was last acknowledged, and any later change that got no answer. "" is a delete.
    notes: BTreeMap<u32, BTreeSet<String>>,
    /// The server of each acknowledged write, in order.
    servers: Vec<usize>,
}

/// Adds, changes and deletes notes. It offers each write to every server, as a client with the worst
/// of lookups would, so a second server that served the tenant would take it.
async fn write(tenant: u32, ports: [u16; 3], seen: Arc<Mutex<Seen>>, stop: CancellationToken) {
    for round in (0..).take_while(|_| !stop.is_cancelled()) {
        let (method, id, body) = match round % 4 {
            2 => ("PUT", round / 2, format!("changed in {round}")),
            3 => ("DELETE", round / 3, String::new()),
            _ => ("PUT", round, format!("added in {round}")),
        };
        let path = format!("/tenants/{tenant}/notes/{id}");
        for (server, port) in ports.into_iter().enumerate() {
            if TcpStream::connect(("127.0.0.1", port)).await.is_err() {
                continue;
            }
            let answer = http(method, port, &path, &body).await;
            let mut seen = seen.lock();
            let possible = seen.notes.entry(id).or_insert_with(|| [String::new()].into());
            match answer {
                Some((200, _)) => {
                    *possible = [body.clone()].into();
                    seen.servers.push(server);
                }
                Some((421, _)) => {}
                Some(other) => panic!("{path}: {other:?}"),
                None => _ = possible.insert(body.clone()),
            }
        }
        sleep(Duration::from_millis(60)).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tenants_move_to_a_third_server_and_back_under_writes_while_processes_are_killed() {
    let (ns, folder, installation) =
        (Namespace::new().await, TempDir::new().unwrap(), Installation::new());
    let (mut controller, mut servers, mut agents) = (Some(ns.controller()), Vec::new(), Vec::new());
    for name in NAMES {
        let mut server = Server::new(&installation).await;
        let agent = Agent::of(&ns, name, server.hooks, server.port, &folder.path().join(name));
        server.restart(agent.port);
        servers.push(server);
        agents.push(agent);
    }
    ns.put("m", &map_of(2)).await;
    let first = ns.ready("m").await;
    for shard in &first.shards {
        let server = &servers[NAMES.iter().position(|name| *name == shard.owners[0]).unwrap()];
        let rows = format!("generate_series(1, {})", OLD_ROWS / TENANTS as usize);
        server.database.query(&format!(
            "INSERT INTO notes SELECT {} + 1, n, 'old' FROM {rows} n",
            shard.start
        ));
    }
    let ports = [0, 1, 2].map(|index| servers[index].port);

    let (stop, tenants) = (CancellationToken::new(), (0..TENANTS).map(|shard| shard * 1000));
    let seen: BTreeMap<u32, Arc<Mutex<Seen>>> = tenants.map(|it| (it, Arc::default())).collect();
    let writers = seen
        .iter()
        .map(|(&tenant, seen)| tokio::spawn(write(tenant, ports, seen.clone(), stop.clone())));
    let writers = writers.collect_vec();
    let more_writes = async || {
        let counts = || seen.values().map(|seen| seen.lock().servers.len()).collect_vec();
        let before = counts();
        let have_grown = || counts().iter().zip(&before).all(|(now, before)| *now >= before + 4);
        eventually("writes of every tenant", async || have_grown().then_some(())).await;
    };
    let waits_at = async |step: Step, node: usize| {
        let is_waiting = |it: &shardmap::engine::status::Migration| {
            it.step == step && it.waiting_for == [NAMES[node]]
        };
        ns.status_where("m", |status| status.migration.as_ref().is_some_and(is_waiting)).await
    };
    more_writes().await;

    // Growing: the target's agent and a source's service die while it copies. Writes go on between
    // the copy and the freeze, for the target to fetch.
    servers[0].service = None;
    ns.put("m", &map_of(3)).await;
    ns.status_where("m", |status| status.summary.concat().contains("copy hook answered 500")).await;
    agents[2].restart();
    run(&mut ns.shardmap(&["pause", "m"]), "").success();
    servers[0].restart(agents[0].port);
    ns.status_where("m", |status| status.is(Step::DataCopied.name())).await;
    more_writes().await;
    run(&mut ns.shardmap(&["resume", "m"]), "").success();
    let grown = ns.ready("m").await;
    more_writes().await;

    // Shrinking: the source's agent dies in the freeze, and the controller and a target's service
    // while the ranges are frozen.
    servers[1].service = None;
    ns.put("m", &map_of(2)).await;
    waits_at(Step::DataCopied, 1).await;
    agents[2].process = None;
    servers[1].restart(agents[1].port);
    waits_at(Step::TargetFiltersUpdated, 2).await;
    more_writes().await;
    servers[1].service = None;
    agents[2].restart();
    waits_at(Step::RoutingSwitched, 1).await;
    controller.take();
    servers[1].restart(agents[1].port);
    more_writes().await;
    controller.replace(ns.controller());
    assert_eq!(ns.ready("m").await.digest, first.digest);
    more_writes().await;
    stop.cancel();
    join_all(writers).await.into_iter().for_each(Result::unwrap);

    let count = |server: &Server, rows: &str| -> usize {
        server
            .database
            .query(&format!("SELECT count(*) FROM notes WHERE {rows}"))
            .trim()
            .parse()
            .unwrap()
    };
    assert_eq!(servers.iter().map(|server| count(server, "body = 'old'")).sum::<usize>(), OLD_ROWS);
    let tenants_on = |server: &Server| server.database.query("SELECT DISTINCT tenant FROM notes");
    let stored = servers.iter().map(tenants_on).collect_vec();
    assert!(stored[2].is_empty() && stored.concat().lines().all_unique(), "{stored:?}");
    for (&tenant, seen) in &seen {
        let Seen { notes, servers: took } = std::mem::take(&mut *seen.lock());
        let owners =
            [&first, &grown, &first].map(|it| it.locate(tenant.into()).unwrap().reads.concat());
        assert_eq!(
            took.iter().dedup().map(|&it| NAMES[it]).collect_vec(),
            owners.iter().dedup().collect_vec()
        );

        let path = format!("/tenants/{tenant}/notes");
        let (_, stored) = http("GET", ports[took[0]], &path, "").await.unwrap();
        let stored: BTreeMap<u32, String> = serde_json::from_str(&stored).unwrap();
        assert!(stored.keys().all(|id| notes.contains_key(id)));
        for (id, possible) in notes {
            let body = stored.get(&id).map_or("", String::as_str);
            assert!(
                possible.contains(body),
                "note {id} of {tenant} is {body:?}, not one of {possible:?}"
            );
        }
    }
    assert_ne!(grown.digest, first.digest);
}

#[tokio::test]
async fn the_example_passes_check_hooks() {
    let (installation, agent) = (Installation::new(), free_port());
    let mut servers = [Server::new(&installation).await, Server::new(&installation).await];
    servers.iter_mut().for_each(|server| server.restart(agent));
    let [own, peer] = &servers;
    let flags = format!(
        "check-hooks http://127.0.0.1:{} --listen=127.0.0.1:{agent} --range=0..9 --timeout-seconds=90 \
         --probe=http://127.0.0.1:{}/tenants/5/notes --peer-hooks=http://127.0.0.1:{} --peer-address=127.0.0.1:{}",
        own.hooks, own.port, peer.hooks, peer.port
    );
    let ran = run(&mut shardmap(&flags.split(' ').collect_vec()), "");
    assert_eq!(ran.stderr, "");
    ran.success();
}
