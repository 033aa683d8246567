//! Redis clients that race each other on shared keys through every router, and record it all.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::atomics::Atomics;
use super::history::{Action, Operation, wrong_answers};
use super::shape::Shape;
use crate::harness::{eventually, valkey};

/// Most commands go to this many of the newest keys. Older ones are seldom written again, so a
/// record that a migration drops stays missing until it is read.
const HOT_KEYS: u64 = 24;
const WRITES_AT_ONCE: usize = 8;
const READS_AT_ONCE: usize = 24;
/// Between one client's batches. It leaves the cores to the servers.
const PAUSE: Duration = Duration::from_millis(20);
/// One runs out during a run. The other does so only by a clock that is wrong.
const SHORT_TTL: Duration = Duration::from_secs(4);
const LONG_TTL: Duration = Duration::from_secs(3600);
/// A router that starts with a wrong clock has asked a node for the time by then.
const DOUBT: Duration = Duration::from_secs(5);

pub struct Clients {
    shared: Arc<Shared>,
    /// Where keys have primaries.
    atomics: Option<Atomics>,
    /// How many commands of theirs were linearizable.
    conditional: usize,
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

struct Shared {
    shape: Shape,
    ports: Vec<u16>,
    began: Instant,
    /// By router: when a client last had to connect to it anew, as after a restart.
    connected: Mutex<Vec<Duration>>,
    keys: AtomicU64,
    values: AtomicU64,
    history: Mutex<Vec<Operation>>,
    errors: Mutex<BTreeSet<String>>,
}

struct Write {
    key: u64,
    /// `None` is a delete.
    value: Option<u64>,
    ttl: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub reads: usize,
    pub writes: usize,
    pub conditional: usize,
    pub errors: usize,
}

impl Clients {
    /// Readers are apart from writers, so that reads go on while a fault holds up writes.
    pub fn start(shape: Shape, ports: Vec<u16>, seed: u64) -> Self {
        let is_atomic = shape.has_primaries && !shape.placement.uses_filters();
        let atomics = is_atomic.then(|| Atomics::start(&ports, 2, PAUSE, seed));
        let shared = Arc::new(Shared {
            shape,
            connected: Mutex::new(vec![Duration::ZERO; ports.len()]),
            ports,
            began: Instant::now(),
            keys: HOT_KEYS.into(),
            values: 0.into(),
            history: Mutex::default(),
            errors: Mutex::default(),
        });
        let (mut tasks, stop) = (JoinSet::new(), CancellationToken::new());
        let mut seeds = StdRng::seed_from_u64(seed);
        for (router, writes) in (0..shared.ports.len()).cartesian_product([false, true]) {
            let random = StdRng::seed_from_u64(seeds.random());
            tasks.spawn(shared.clone().work(router, writes, random, stop.clone()));
        }
        Self { shared, atomics, conditional: 0, tasks, stop }
    }

    pub fn elapsed(&self) -> Duration {
        self.shared.began.elapsed()
    }

    /// Whether a client has had an error with this text since the last call that said so.
    pub fn were_told(&self, text: &str) -> bool {
        self.shared.errors.lock().extract_if(.., |error| error.contains(text)).count() > 0
    }

    /// Waits until every router has answered new reads and acknowledged new writes.
    pub async fn are_served(&self) {
        let (since, skipped) = (self.elapsed(), self.shared.history.lock().len());
        eventually("every router to serve reads and writes", async || {
            let history = self.shared.history.lock();
            let served = history[skipped..].iter().filter(|o| o.start > since && o.end.is_some());
            let counts = served.counts_by(|o| (o.router, matches!(o.action, Action::Write(_))));
            let enough = counts.values().filter(|&&count| count >= 4 * WRITES_AT_ONCE).count();
            (enough == 2 * self.shared.ports.len()).then_some(())
        })
        .await;
    }

    pub async fn stop(&mut self) {
        self.stop.cancel();
        std::mem::take(&mut self.tasks).join_all().await;
        if let Some(atomics) = self.atomics.take() {
            self.conditional = atomics.finish().await.0;
        }
    }

    /// Reads every key through `router`, each until it gets an answer.
    pub async fn read_everything(&self, router: usize) {
        let mut unread = Vec::from_iter(0..self.shared.keys.load(Relaxed));
        eventually("every key to be readable", async || {
            let connection = self.shared.connect(router).await?;
            while !unread.is_empty() {
                let batch = unread.split_off(unread.len().saturating_sub(256));
                let reads = batch.iter().map(|&key| self.shared.read(&connection, router, key));
                if join_all(reads).await.contains(&false) {
                    unread.extend(batch);
                    return None;
                }
            }
            Some(())
        })
        .await;
    }

    /// Fails if any read so far was wrong. The clients must have stopped.
    pub fn check(&self) -> Tally {
        let history = self.shared.history.lock();
        let wrong = wrong_answers(&history);
        assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong.iter().take(5).join(""));
        let mut tally = Tally { conditional: self.conditional, ..Tally::default() };
        for operation in history.iter() {
            *match (operation.end, operation.action) {
                (None, _) => &mut tally.errors,
                (_, Action::Read(_)) => &mut tally.reads,
                (_, Action::Write(_)) => &mut tally.writes,
            } += 1;
        }
        tally
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let errors = self.shared.errors.lock();
            eprintln!("the clients' errors:\n{}", errors.iter().take(40).join("\n"));
        }
    }
}

impl Shared {
    async fn work(
        self: Arc<Self>,
        router: usize,
        writes: bool,
        mut random: StdRng,
        stop: CancellationToken,
    ) {
        let mut kept = None;
        while stop.run_until_cancelled(sleep(PAUSE)).await.is_some() {
            let Some(connection) = &kept else {
                kept = self.connect(router).await;
                self.connected.lock()[router] = self.began.elapsed();
                continue;
            };
            let outcomes = if writes {
                let batch = (0..WRITES_AT_ONCE).map(|_| self.choose_write(&mut random));
                join_all(batch.map(|write| self.write(connection, router, write))).await
            } else {
                let batch = (0..READS_AT_ONCE).map(|_| self.choose_key(&mut random, 0.5));
                join_all(batch.map(|key| self.read(connection, router, key))).await
            };
            kept.take_if(|_| !outcomes.contains(&true));
        }
    }

    fn choose_key(&self, random: &mut StdRng, hot: f64) -> u64 {
        let keys = self.keys.load(Relaxed);
        let first = if random.random_bool(hot) { keys - HOT_KEYS } else { 0 };
        random.random_range(first..keys)
    }

    /// A failed delete or short TTL excuses "not found" for ever, so half the keys get neither.
    fn choose_write(&self, random: &mut StdRng) -> Write {
        let key = if random.random_bool(0.2) {
            self.keys.fetch_add(1, Relaxed)
        } else {
            self.choose_key(random, 0.8)
        };
        let deletes = key.is_multiple_of(4) && random.random_bool(0.5);
        let ttl = if key.is_multiple_of(2) && random.random_bool(0.4) {
            Some(SHORT_TTL)
        } else {
            random.random_bool(0.3).then_some(LONG_TTL)
        };
        let value = (!deletes).then(|| self.values.fetch_add(1, Relaxed));
        Write { key, value, ttl: ttl.filter(|_| !deletes) }
    }

    async fn connect(&self, router: usize) -> Option<MultiplexedConnection> {
        valkey::connect(format!("redis://127.0.0.1:{}", self.ports[router])).await.ok()
    }

    async fn write(
        &self,
        connection: &MultiplexedConnection,
        router: usize,
        Write { key, value, ttl }: Write,
    ) -> bool {
        let put = value.map(|value| self.shape.put(key, value));
        let mut command = put.unwrap_or_else(|| Cmd::del(self.shape.key(key)));
        command.arg(ttl.map(|ttl| ("EX", ttl.as_secs())));
        let start = self.began.elapsed();
        let end = self.send::<()>(connection, command).await.map(|()| self.began.elapsed());
        let (action, is_in_doubt) = (Action::Write(value), self.is_in_doubt(router, start));
        self.record(Operation { key, router, action, ttl, is_in_doubt, start, end })
    }

    async fn read(&self, connection: &MultiplexedConnection, router: usize, key: u64) -> bool {
        let start = self.began.elapsed();
        let found = self.send::<Option<String>>(connection, Cmd::get(self.shape.key(key))).await;
        let end = found.as_ref().map(|_| self.began.elapsed());
        // No put has this value, so one that is not a number counts as wrong.
        let value = found.flatten().map(|text| text.parse().unwrap_or(u64::MAX));
        let (action, is_in_doubt) = (Action::Read(value), self.is_in_doubt(router, start));
        self.record(Operation { key, router, action, ttl: None, is_in_doubt, start, end })
    }

    fn is_in_doubt(&self, router: usize, at: Duration) -> bool {
        at < self.connected.lock()[router] + DOUBT
    }

    async fn send<T: FromRedisValue>(
        &self,
        connection: &MultiplexedConnection,
        command: Cmd,
    ) -> Option<T> {
        let outcome = command.query_async(&mut connection.clone()).await;
        outcome.map_err(|error| self.errors.lock().insert(error.to_string())).ok()
    }

    /// Returns whether it was answered.
    fn record(&self, operation: Operation) -> bool {
        self.history.lock().push(operation);
        operation.end.is_some()
    }
}
