//! `shardmap agent` and `check-hooks`, with services of the tests' own and with the PostgreSQL example.

mod accidents;
mod check;
mod lookups;
mod moves;
mod postgres;
mod service;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use shardmap::engine::status::{Condition, Status, Step};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use self::service::{Service, Services};
use crate::harness::{Namespace, Process, eventually, free_port, run};

/// The status and the body of an answer from loopback, if there is one.
async fn http(method: &str, port: u16, path: &str, body: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    let request =
        format!("{method} {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).await.ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await.ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().unwrap(), body.to_owned()))
}

/// An agent of the map `m`, which can be started again.
pub struct Agent {
    ns: Namespace,
    flags: Vec<String>,
    port: u16,
    pub process: Option<Process>,
}

impl Agent {
    fn new(ns: &Namespace, flags: &[String]) -> Self {
        let mut agent =
            Self { ns: ns.clone(), flags: flags.into(), port: free_port(), process: None };
        agent.restart();
        agent
    }

    fn of(ns: &Namespace, name: &str, hooks: u16, service: u16, state: &Path) -> Self {
        let flags = [
            format!("--name={name}"),
            format!("--hooks=http://127.0.0.1:{hooks}"),
            format!("--advertise=127.0.0.1:{service}"),
            format!("--state={}", state.display()),
        ];
        Self::new(ns, &flags)
    }

    fn restart(&mut self) {
        self.process = None;
        let listen = format!("--listen=127.0.0.1:{}", self.port);
        let flags = self.flags.iter().map(String::as_str);
        let args: Vec<_> = ["agent", "--map=m", &listen].into_iter().chain(flags).collect();
        self.process = Some(self.ns.daemon(&args));
    }

    async fn get(&self, path: &str) -> (u16, Value) {
        let (status, body) =
            eventually(path, async || http("GET", self.port, path, "").await).await;
        (status, serde_json::from_str(&body).unwrap())
    }

    /// The first answer that passes `check`.
    async fn get_where(&self, path: &str, check: impl Fn(&Value) -> bool) -> Value {
        eventually(path, async || Some(self.get(path).await.1).filter(&check)).await
    }
}

/// An Exclusive map whose shards `s0`, `s1`, … cover 0..9, 10..19, …, each on the node of one letter.
fn pinned(owners: &str) -> Value {
    let shard = |(at, owner): (usize, char)| json!({"id": format!("s{at}"), "start": at * 10, "end": at * 10 + 9, "owners": [owner]});
    let shards: Vec<_> = owners.chars().enumerate().map(shard).collect();
    json!({"shards": shards, "migration": {"mode": "Acknowledged", "handover": "Exclusive"}})
}

/// A controller, and the nodes `a`, `b` and `c` of the map `m`.
pub struct Cluster {
    ns: Namespace,
    pub agents: [Agent; 3],
    services: [Service; 3],
    all: Services,
    folder: TempDir,
    _controller: Process,
}

impl Cluster {
    /// Settled, and with no call on record.
    async fn start(spec: &Value) -> Self {
        let (ns, folder, all) =
            (Namespace::new().await, TempDir::new().unwrap(), Services::default());
        let services = ["a", "b", "c"].map(|name| all.start(name));
        let agents = services.each_ref().map(|Service { name, port, .. }| {
            Agent::of(&ns, name, *port, *port, &folder.path().join(name))
        });
        let cluster = Self { _controller: ns.controller(), ns, agents, services, all, folder };
        cluster.settle(spec).await;
        let have_begun = || cluster.services.iter().all(Service::was_called).then_some(());
        eventually("each agent's first call", async || have_begun()).await;
        cluster.all.take_calls();
        cluster
    }

    pub async fn of_two_shards() -> Self {
        Self::start(&pinned("ab")).await
    }

    async fn settle(&self, spec: &Value) -> Status {
        self.ns.put("m", spec).await;
        self.ns.ready("m").await
    }

    fn state(&self, node: &str) -> PathBuf {
        self.folder.path().join(node)
    }

    fn shardmap(&self, args: &[&str]) -> String {
        run(&mut self.ns.shardmap(args), "").success()
    }

    async fn says(&self, text: &str) -> Status {
        self.ns
            .status_where("m", |status| status.summary.iter().any(|line| line.contains(text)))
            .await
    }

    /// Waits until these nodes, one letter each, serve the positions 0, 10, …; `-` stands for none.
    async fn served_by(&self, wanted: &str) {
        let servers =
            || (0..wanted.len()).map(|at| self.all.server_of(at as i64 * 10).unwrap_or("-"));
        eventually(wanted, async || (servers().collect::<String>() == wanted).then_some(())).await;
    }
}
