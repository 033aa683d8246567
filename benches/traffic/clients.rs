//! Clients that write and read without a pause, and note what a fault does to them.

use std::fmt;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use itertools::Itertools;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::harness::valkey::connect;

/// Each writes new keys, and reads every one back at once.
const CLIENTS: usize = 16;
/// These more all write the same key.
const CONTENDERS: usize = 4;
const PAUSE: Duration = Duration::from_millis(2);
/// A client of a cluster gives a server this long, and then tries the next.
const SERVER_TIMEOUT: Duration = Duration::from_secs(1);

/// A thread of their own, since the harness blocks while it runs a command.
pub static APART: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

pub struct Clients {
    tasks: Vec<JoinHandle<(Client, Vec<String>)>>,
    stop: CancellationToken,
}

#[derive(Default)]
pub struct Outcome {
    longest: Duration,
    requests: usize,
    errors: Vec<String>,
    /// Acknowledged writes that a later read did not find.
    lost: usize,
}

struct Client {
    ports: Vec<u16>,
    connection: Option<MultiplexedConnection>,
    outcome: Outcome,
}

impl Clients {
    /// With one port they try each request once. With more they go round until one takes it, as
    /// clients of Valkey Cluster do. Every key begins with `prefix`.
    pub fn start(ports: &[u16], prefix: &str) -> Self {
        let stop = CancellationToken::new();
        let tasks = (0..CLIENTS + CONTENDERS).map(|id| {
            let client =
                Client { ports: ports.into(), connection: None, outcome: Outcome::default() };
            APART.spawn(client.run(prefix.to_owned(), id, stop.clone()))
        });
        Self { tasks: tasks.collect(), stop }
    }

    /// Waits for the requests under way, and reads every acknowledged key once more.
    pub async fn finish(self) -> Outcome {
        self.stop.cancel();
        let mut all = Outcome::default();
        for task in self.tasks {
            let (mut client, written) = task.await.unwrap();
            all.longest = all.longest.max(client.outcome.longest);
            all.requests += client.outcome.requests;
            for keys in written.chunks(500) {
                let found: Option<Vec<Option<u8>>> = client.send(&Cmd::mget(keys)).await;
                all.lost += found.unwrap().iter().filter(|value| value.is_none()).count();
            }
            all.lost += client.outcome.lost;
            all.errors.append(&mut client.outcome.errors);
        }
        all
    }
}

impl Client {
    async fn run(
        mut self,
        prefix: String,
        id: usize,
        stop: CancellationToken,
    ) -> (Self, Vec<String>) {
        let mut written = Vec::new();
        for n in 0.. {
            if stop.run_until_cancelled(sleep(PAUSE)).await.is_none() {
                break;
            }
            let key =
                if id < CLIENTS { format!("{prefix}:{id}:{n}") } else { format!("{prefix}:hot") };
            if self.send::<()>(&Cmd::set(&key, 1)).await.is_some() && id < CLIENTS {
                match self.send::<Option<u8>>(&Cmd::get(&key)).await {
                    Some(None) => self.outcome.lost += 1,
                    _ => written.push(key),
                }
            }
        }
        (self, written)
    }

    async fn send<T: FromRedisValue>(&mut self, command: &Cmd) -> Option<T> {
        let began = Instant::now();
        let answer = loop {
            if self.ports.len() == 1 {
                break self.try_once(command).await;
            }
            if let Ok(Ok(answer)) = timeout(SERVER_TIMEOUT, self.try_once(command)).await {
                break Ok(answer);
            }
            assert!(began.elapsed() < crate::harness::PATIENCE, "no server takes {command:?}");
            self.connection = None;
            self.ports.rotate_left(1);
            sleep(10 * PAUSE).await;
        };
        self.outcome.longest = self.outcome.longest.max(began.elapsed());
        self.outcome.requests += 1;
        answer.map_err(|error| self.outcome.errors.push(error.to_string())).ok()
    }

    async fn try_once<T: FromRedisValue>(&mut self, command: &Cmd) -> redis::RedisResult<T> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(connect(format!("redis://127.0.0.1:{}", self.ports[0])).await?),
        };
        command.query_async(connection).await
    }
}

impl Outcome {
    pub const HEADER: &str = "longest wait  requests  errors  lost";
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { longest, requests, errors, lost } = self;
        write!(f, "{:>10.2} s{requests:>10}{:>8}{lost:>6}", longest.as_secs_f64(), errors.len())?;
        errors.iter().unique().take(3).try_for_each(|error| write!(f, "\n      {error}"))
    }
}
