//! Clients that know every right answer, and bear only the errors that a restart explains.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use redis::{FromRedisValue, RedisError, RedisResult, aio::MultiplexedConnection};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Part;
use crate::harness::deployment::{Deployment, node_name};
use crate::harness::{PATIENCE, eventually, valkey};

const CLIENTS: usize = 2;
const FIRST_KEYS: usize = 200;
/// An `ExplicitRange` map covers `0..POSITIONS`.
pub const POSITIONS: usize = 1000;
const DAY: i64 = 24 * 60 * 60;

pub struct Clients {
    tasks: JoinSet<()>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    restarts: Mutex<Vec<Restart>>,
    rounds: AtomicU64,
    errors: AtomicU64,
    stop: CancellationToken,
}

/// From a process's SIGTERM until its successor is ready.
struct Restart {
    part: Part,
    ended: Option<Instant>,
}

struct Failure {
    error: RedisError,
    is_write: bool,
    router: usize,
    connected: Instant,
    sent: Instant,
}

impl Restart {
    /// A router's restart may end or refuse connections to that router. A node's may fail the
    /// writes that overlap it, in that node's name. Nothing else may fail, so no read gets an error.
    fn explains(&self, failure: &Failure) -> bool {
        let overlaps = |start| self.ended.is_none_or(|ended| start < ended);
        match self.part {
            Part::Router(router) => {
                failure.router == router
                    && failure.error.is_io_error()
                    && overlaps(failure.connected)
            }
            Part::Node(node) => {
                failure.is_write
                    && failure.error.to_string().contains(&node_name(node))
                    && overlaps(failure.sent)
            }
            Part::Controller => false,
        }
    }
}

impl Clients {
    /// Returns once each has written its first keys.
    pub async fn start(deployment: &Deployment, gives_positions: bool) -> Self {
        let (mut tasks, shared) = <(JoinSet<()>, Arc<Shared>)>::default();
        for id in 0..CLIENTS {
            let routers = [0, 1].map(|index| (deployment.routers[index].port, None));
            let (shared, random) = (Arc::clone(&shared), StdRng::seed_from_u64(id as u64));
            let keys = Vec::new();
            let mut client = Client { id, gives_positions, routers, random, keys, shared };
            for key in 0..FIRST_KEYS {
                client.write(key, key % 2).await;
            }
            tasks.spawn(client.run());
        }
        Self { tasks, shared }
    }

    pub async fn during_restart(&self, part: Part, restart: impl Future<Output = ()>) {
        self.shared.restarts.lock().push(Restart { part, ended: None });
        restart.await;
        self.shared.restarts.lock().last_mut().unwrap().ended = Some(Instant::now());
    }

    pub async fn run_a_while(&mut self) {
        let enough = self.shared.rounds.load(Ordering::Relaxed) + 30;
        eventually("the clients to make progress", async || {
            self.tasks.try_join_next().transpose().expect("a client failed");
            (self.shared.rounds.load(Ordering::Relaxed) >= enough).then_some(())
        })
        .await;
    }

    /// Reads every key through both routers, and returns a line for the log.
    pub async fn finish(self) -> String {
        self.shared.stop.cancel();
        self.tasks.join_all().await;
        let Shared { rounds, errors, .. } = &*self.shared;
        format!("{rounds:?} writes with two reads each; {errors:?} errors from restarts")
    }
}

/// A key's last write.
#[derive(Clone, Copy, Debug)]
enum Written {
    Lasting(u64),
    ForADay(u64),
    ForASecond(u64),
    Deleted,
}

/// The only writer of its keys. It repeats what failed, which settles the key.
struct Client {
    id: usize,
    gives_positions: bool,
    /// Each one's port, and the connection to it with the time that it was opened.
    routers: [(u16, Option<(MultiplexedConnection, Instant)>); 2],
    random: StdRng,
    keys: Vec<Written>,
    shared: Arc<Shared>,
}

impl Client {
    async fn run(mut self) {
        while !self.shared.stop.is_cancelled() {
            let [old, other] = [(); 2].map(|()| self.random.random_range(0..self.keys.len()));
            // A new key is the one that the other router's filter could lack.
            let key = if self.random.random_bool(0.3) { self.keys.len() } else { old };
            let router = self.random.random_range(0..2);
            self.write(key, router).await;
            self.read(key, 1 - router).await;
            self.read(other, 1 - router).await;
            self.shared.rounds.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        for key in 0..self.keys.len() {
            for router in 0..2 {
                self.read(key, router).await;
                self.check_expiry(key, router).await;
            }
        }
    }

    async fn write(&mut self, key: usize, router: usize) {
        let (name, value) = (self.name(key), self.random.random());
        let set = match self.gives_positions {
            true => format!("SHARDMAP.SETAT {} {name} {value}", key * 37 % POSITIONS),
            false => format!("SET {name} {value}"),
        };
        let (written, line) = match self.random.random_range(0..6) {
            0 => (Written::Deleted, format!("DEL {name}")),
            1 => (Written::ForADay(value), format!("{set} EX {DAY}")),
            2 => (Written::ForASecond(value), format!("{set} EX 1")),
            _ => (Written::Lasting(value), set),
        };
        self.call::<()>(router, &line, true).await;
        self.keys.resize(self.keys.len().max(key + 1), written);
        self.keys[key] = written;
    }

    async fn read(&mut self, key: usize, router: usize) {
        let (name, written) = (self.name(key), self.keys[key]);
        let found: Option<u64> = self.call(router, &format!("GET {name}"), false).await;
        let is_right = match written {
            Written::Lasting(value) | Written::ForADay(value) => found == Some(value),
            Written::ForASecond(value) => found.is_none_or(|found| found == value),
            Written::Deleted => found.is_none(),
        };
        assert!(is_right, "router {router} read {found:?} for {name}, which is {written:?}");
    }

    async fn check_expiry(&mut self, key: usize, router: usize) {
        let (line, written) = (format!("TTL {}", self.name(key)), self.keys[key]);
        let wanted = match written {
            Written::Lasting(_) => -1..=-1,
            Written::ForADay(_) => DAY / 2..=DAY,
            Written::ForASecond(_) | Written::Deleted => -2..=-2,
        };
        let start = Instant::now();
        let mut left: i64 = self.call(router, &line, false).await;
        while matches!((written, left), (Written::ForASecond(_), 0..=1)) {
            assert!(start.elapsed() < PATIENCE, "{line} never runs out");
            tokio::time::sleep(Duration::from_millis(100)).await;
            left = self.call(router, &line, false).await;
        }
        assert!(wanted.contains(&left), "{line} is {left} at router {router} after {written:?}");
    }

    fn name(&self, key: usize) -> String {
        format!("key:{}:{key}", self.id)
    }

    /// Turns to the other router after an error, as a Service would.
    async fn call<T: FromRedisValue>(
        &mut self,
        mut router: usize,
        line: &str,
        is_write: bool,
    ) -> T {
        loop {
            let sent = Instant::now();
            let error = match self.try_call(router, line).await {
                Ok(reply) => return reply,
                Err(error) => error,
            };
            let connected = self.routers[router].1.take().map_or(sent, |(_, opened)| opened);
            let failure = Failure { error, is_write, router, connected, sent };
            let is_explained = self.shared.restarts.lock().iter().any(|r| r.explains(&failure));
            assert!(is_explained, "{line} through router {router}: {}", failure.error);
            self.shared.errors.fetch_add(1, Ordering::Relaxed);
            router = 1 - router;
        }
    }

    async fn try_call<T: FromRedisValue>(&mut self, router: usize, line: &str) -> RedisResult<T> {
        let (port, slot) = &mut self.routers[router];
        let (connection, _) = match slot {
            Some(open) => open,
            None => {
                let opened = Instant::now();
                slot.insert((valkey::connect(format!("redis://127.0.0.1:{port}")).await?, opened))
            }
        };
        let words: Vec<&str> = line.split(' ').collect();
        redis::cmd(words[0]).arg(&words[1..]).query_async(connection).await
    }
}
