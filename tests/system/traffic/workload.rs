//! Clients that write through one router, read through the other, and know every right answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::*;

const CLIENTS: usize = 3;
const FIRST_KEYS: usize = 150;
/// Maps whose positions are not hashes cover `0..POSITIONS`.
pub const POSITIONS: usize = 1000;

/// How a placement learns a record's position.
#[derive(Clone, Copy)]
pub enum Positions {
    FromKey,
    FromWriter,
}

pub struct Workload {
    clients: JoinSet<()>,
    rounds: Arc<AtomicU64>,
    stop: CancellationToken,
}

impl Workload {
    pub async fn start(deployment: &Deployment, positions: Positions) -> Self {
        let (mut clients, rounds, stop) = <(JoinSet<()>, Arc<_>, CancellationToken)>::default();
        for id in 0..CLIENTS {
            let routers =
                [deployment.routers[0].client().await, deployment.routers[1].client().await];
            let mut client = Client { id, routers, positions, values: vec![Some(0); FIRST_KEYS] };
            call_all::<()>(&client.routers[0], (0..FIRST_KEYS).map(|n| client.write(n))).await;
            let (rounds, stop): (Arc<AtomicU64>, _) = (Arc::clone(&rounds), stop.clone());
            clients.spawn(async move {
                let mut random = StdRng::seed_from_u64(id as u64);
                while !stop.is_cancelled() {
                    client.round(&mut random, rounds.fetch_add(1, Ordering::Relaxed)).await;
                    // Leaves the cores to the other tests.
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                client.check_every_key().await;
            });
        }
        Self { clients, rounds, stop }
    }

    /// Lets the clients work for a while in the present state of the map.
    pub async fn run_a_while(&mut self) {
        let enough = self.rounds.load(Ordering::Relaxed) + 30;
        eventually("the clients to make progress", async || {
            self.clients.try_join_next().transpose().expect("a client got a wrong answer");
            (self.rounds.load(Ordering::Relaxed) >= enough).then_some(())
        })
        .await;
    }

    /// Fails if any client got an error or a wrong answer, or if any key is wrong now.
    pub async fn finish(mut self) {
        self.run_a_while().await;
        self.stop.cancel();
        self.clients.join_all().await;
    }
}

/// The only writer of its keys.
struct Client {
    id: usize,
    routers: [MultiplexedConnection; 2],
    positions: Positions,
    values: Vec<Option<u64>>,
}

impl Client {
    async fn round(&mut self, random: &mut StdRng, value: u64) {
        let mut n = random.random_range(0..self.values.len());
        match random.random_range(0..4) {
            0 => self.values[n] = None,
            // A new key is the one that the other router's filter could lack.
            1 => {
                n = self.values.len();
                self.values.push(Some(value));
            }
            _ => self.values[n] = Some(value),
        }
        let through = random.random_range(0..2);
        let write = self.write(n);
        call::<()>(&self.routers[through], &write).await.expect(&write);
        for n in [n, random.random_range(0..self.values.len())] {
            let read = self.read(n);
            let found: Option<u64> = call(&self.routers[1 - through], &read).await.expect(&read);
            assert_eq!(found, self.values[n], "{read} after {write}");
        }
    }

    async fn check_every_key(&self) {
        for router in &self.routers {
            let reads = (0..self.values.len()).map(|n| self.read(n));
            assert_eq!(call_all::<Option<u64>>(router, reads).await, self.values);
        }
    }

    fn read(&self, n: usize) -> String {
        format!("GET {}", self.key(n))
    }

    fn write(&self, n: usize) -> String {
        match (self.values[n], self.positions) {
            (None, _) => format!("DEL {}", self.key(n)),
            (Some(value), Positions::FromKey) => format!("SET {} {value}", self.key(n)),
            (Some(value), Positions::FromWriter) => {
                format!("SHARDMAP.SETAT {} {} {value}", self.position(n), self.key(n))
            }
        }
    }

    fn key(&self, n: usize) -> String {
        format!("{{{}}}:{}:{n}", self.position(n), self.id)
    }

    fn position(&self, n: usize) -> usize {
        (n * CLIENTS + self.id) * 37 % POSITIONS
    }
}
