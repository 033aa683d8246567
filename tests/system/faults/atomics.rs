//! Clients that race with commands which read and then write, and whether some one order explains it all.
//!
//! They share a counter, a lock and two accounts. A history that is linearizable has no `INCR` that is
//! missing or counted twice, no lock with two holders, and no half of a transfer.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use redis::aio::MultiplexedConnection;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::commands::{replicated, replicated_ring};
use crate::harness::deployment::StoreKind;
use crate::harness::{PATIENCE, eventually, valkey};

/// After so many commands the clients go on to new keys, which keeps the search short.
const COMMANDS_IN_GROUP: i64 = 150;
const RELEASE: &str =
    "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1]) or 0";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Command {
    Count,
    Acquire(i64),
    Release(i64),
    Transfer(i64),
    Audit,
}

#[derive(Clone, Debug)]
struct Step {
    group: i64,
    command: Command,
    /// None if its outcome is unknown.
    reply: Option<Vec<i64>>,
}

/// The keys of one group. 0 stands for none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Keys {
    counter: i64,
    holder: i64,
    accounts: [i64; 2],
}

pub struct Atomics {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

struct Shared {
    ports: Vec<u16>,
    began: Instant,
    commands: AtomicI64,
    history: Mutex<Vec<Operation<Keys>>>,
    errors: Mutex<Vec<String>>,
}

impl Model for Keys {
    type State = Self;
    type Op = Step;
    type Metadata = ();

    fn init() -> Self {
        Self::default()
    }

    fn step(before: &Self, step: &Step) -> (bool, Self) {
        let (Self { counter, holder, accounts: [a, b] }, mut after) =
            (before.clone(), before.clone());
        let reply = match step.command {
            Command::Count => {
                after.counter += 1;
                vec![after.counter]
            }
            Command::Acquire(token) => {
                after.holder = if holder == 0 { token } else { holder };
                vec![holder]
            }
            Command::Release(token) => {
                after.holder = if holder == token { 0 } else { holder };
                vec![(holder == token).into()]
            }
            Command::Transfer(amount) => {
                after.accounts = [a - amount, b + amount];
                after.accounts.into()
            }
            Command::Audit => vec![counter, holder, a, b],
        };
        (step.reply.as_ref().is_none_or(|found| *found == reply), after)
    }
}

impl Atomics {
    /// So many clients of each router, which each `pause` between two commands.
    pub fn start(ports: &[u16], clients: usize, pause: Duration, seed: u64) -> Self {
        let (commands, history, errors) = Default::default();
        let shared = Arc::new(Shared {
            ports: ports.into(),
            began: Instant::now(),
            commands,
            history,
            errors,
        });
        let (mut tasks, stop) = (JoinSet::new(), CancellationToken::new());
        for (number, &port) in (0..).zip(ports.iter().cycle().take(clients * ports.len())) {
            let random = StdRng::seed_from_u64(seed << 8 | number);
            tasks.spawn(shared.clone().work(port, random, pause, stop.clone()));
        }
        Self { shared, tasks, stop }
    }

    /// Reads every key a last time, and checks the history. Returns its length, and the errors.
    pub async fn finish(self) -> (usize, Vec<String>) {
        self.stop.cancel();
        self.tasks.join_all().await;
        let (shared, client) = (self.shared.clone(), connect(self.shared.ports[0]).await.unwrap());
        for group in 0..=shared.commands.load(Relaxed) / COMMANDS_IN_GROUP {
            eventually("an audit", async || shared.run(&client, group, Command::Audit).await).await;
        }
        let history = std::mem::take(&mut *shared.history.lock());
        let commands = history.len();
        for steps in history.into_iter().into_group_map_by(|it| it.op.group).into_values() {
            let lines =
                steps.iter().map(|it| format!("{} {} {:?}", it.call_time, it.return_time, it.op));
            let verdict = check_operations_timeout(&steps, PATIENCE);
            assert_eq!(verdict, CheckResult::Ok, "\n{}", { lines }.join("\n"));
        }
        (commands, std::mem::take(&mut shared.errors.lock()))
    }

    async fn are_served(&self) {
        let wanted = self.shared.commands.load(Relaxed) + 200;
        eventually("commands", async || {
            (self.shared.commands.load(Relaxed) > wanted).then_some(())
        })
        .await;
    }
}

impl Shared {
    async fn work(
        self: Arc<Self>,
        port: u16,
        mut random: StdRng,
        pause: Duration,
        stop: CancellationToken,
    ) {
        let (mut kept, mut held) = (None, None);
        while stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
            let Some(client) = &kept else {
                kept = connect(port).await;
                continue;
            };
            let number = self.commands.fetch_add(1, Relaxed) + 1;
            let command = match random.random_range(0..8) {
                0..3 => Command::Count,
                3..5 => held.take().map_or(Command::Acquire(number), Command::Release),
                5..7 => Command::Transfer(number),
                _ => Command::Audit,
            };
            let reply = self.run(client, number / COMMANDS_IN_GROUP, command).await;
            if command == Command::Acquire(number) && reply.as_ref().is_none_or(|it| it == &[0]) {
                held = Some(number);
            }
            kept.take_if(|_| reply.is_none());
        }
    }

    async fn run(
        &self,
        client: &MultiplexedConnection,
        group: i64,
        command: Command,
    ) -> Option<Vec<i64>> {
        let keys =
            ["counter", "lock", "a", "b"].map(|name| format!("{{{}}}{name}", group * 37 % 1000));
        let [counter, lock, a, b] = &keys.map(|key| format!("{key}:{group}"));
        let mut request = redis::pipe();
        match command {
            Command::Count => request.cmd("INCR").arg(counter),
            Command::Acquire(token) => request.cmd("SET").arg((lock, token, "NX", "GET")),
            Command::Release(token) => request.cmd("EVAL").arg((RELEASE, 1, lock, token)),
            Command::Transfer(amount) => request.atomic().decr(a, amount).incr(b, amount),
            Command::Audit => request.cmd("MGET").arg((counter, lock, a, b)),
        };
        let now = || self.began.elapsed().as_micros() as i64;
        let call_time = now();
        let outcome = match command {
            Command::Audit => request.query_async::<(_,)>(&mut client.clone()).await.map(|it| it.0),
            _ => request.query_async::<Vec<Option<i64>>>(&mut client.clone()).await,
        };
        let (reply, return_time) = match outcome {
            Ok(reply) => (Some(reply.into_iter().map(|it| it.unwrap_or(0)).collect()), now()),
            Err(error) => {
                self.errors.lock().push(error.to_string());
                // Any other error from a router means that the command has done nothing.
                let is_unknown =
                    error.code().is_none() || error.to_string().contains("outcome unknown");
                (is_unknown && command != Command::Audit).then_some((None, i64::MAX))?
            }
        };
        let op = Step { group, command, reply: reply.clone() };
        self.history.lock().push(Operation {
            client_id: None,
            call_time,
            return_time,
            op,
            metadata: None,
        });
        reply
    }
}

async fn connect(port: u16) -> Option<MultiplexedConnection> {
    valkey::connect(format!("redis://127.0.0.1:{port}")).await.ok()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn healthy_migrations_and_planned_stops_fail_no_conditional_write() {
    let mut deployment = replicated(StoreKind::Valkey, 3).await;
    let ports = deployment.routers.iter().map(|router| router.port).collect_vec();
    let atomics = Atomics::start(&ports, 3, Duration::ZERO, 1);
    for _ in 0..std::env::var("ROUNDS").map_or(1, |count| count.parse().unwrap()) {
        for nodes in [&[0, 1][..], &[1, 2], &[0, 1, 2]] {
            atomics.are_served().await;
            deployment.migrate(&replicated_ring(nodes.iter().copied())).await;
        }
        for node in 0..3 {
            deployment.nodes[node].daemon.process.as_mut().unwrap().terminate().await;
            atomics.are_served().await;
            deployment.nodes[node].daemon.restart(&deployment.namespace);
            deployment.in_sync().await;
        }
    }
    let (commands, errors) = atomics.finish().await;
    eprintln!("{commands} commands");
    assert_eq!(errors, [""; 0]);
}

#[test]
fn the_checker_refuses_a_lost_count_a_double_one_two_holders_and_half_a_transfer() {
    let accepts = |steps: &[(Command, Option<&[i64]>)]| {
        let history = (0..).zip(steps).map(|(time, &(command, reply))| Operation::<Keys> {
            client_id: None,
            call_time: 2 * time,
            return_time: reply.map_or(i64::MAX, |_| 2 * time + 1),
            op: Step { group: 0, command, reply: reply.map(Vec::from) },
            metadata: None,
        });
        porcupine_rs::check_operations(&history.collect_vec())
    };
    let counts =
        |first, second| accepts(&[(Command::Count, first), (Command::Count, Some(&[second]))]);
    assert_eq!([1, 2, 3].map(|second| counts(Some(&[1]), second)), [false, true, false]);
    assert_eq!([1, 2, 3].map(|second| counts(None, second)), [true, true, false]);
    assert!(!accepts(&[(Command::Acquire(1), Some(&[0])), (Command::Acquire(2), Some(&[0]))]));
    assert!(!accepts(&[(Command::Transfer(5), None), (Command::Audit, Some(&[0, 0, 0, 5]))]));
}
