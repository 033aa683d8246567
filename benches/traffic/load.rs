//! Fills a server and puts it under load.

use std::fmt::Display;
use std::process::Command;
use std::time::{Duration, Instant};

use redis::{IntoConnectionInfo, RedisConnectionInfo, aio::MultiplexedConnection};
use serde_json::json;
use tokio::task::JoinSet;

use crate::harness::deployment::{Deployment, MAP, holds};
use crate::harness::{run, valkey::connect};

pub const ROUNDS: usize = 7;
pub const TURN: Duration = Duration::from_secs(2);
/// How many keys a load draws from, unless a benchmark is about their number.
pub const KEYS: usize = 100_000;
pub const VALUE: &[u8] = &[b'v'; 64];

/// How many clients there are, and how many commands each has in flight.
#[derive(Clone, Copy)]
pub struct Load {
    pub clients: usize,
    pub pipeline: usize,
}

pub const ONE_AT_A_TIME: Load = Load { clients: 1, pipeline: 1 };
pub const CONCURRENT: Load = Load { clients: 50, pipeline: 1 };
pub const PIPELINED: Load = Load { clients: 50, pipeline: 16 };
pub const DEEPLY_PIPELINED: Load = Load { clients: 50, pipeline: 64 };

/// The name that redis-benchmark gives its key number `n`.
pub fn key(n: usize) -> String {
    format!("key:{n:012}")
}

pub async fn client(port: u16) -> MultiplexedConnection {
    // twemproxy hangs up on a client that tells its library's name.
    let nameless = RedisConnectionInfo::default().set_skip_set_lib_name();
    let server = ("127.0.0.1", port).into_connection_info().unwrap();
    connect(server.set_redis_settings(nameless)).await.unwrap()
}

/// Sends the command that `write` makes for each number below `keys`, then reads a sample back.
pub async fn fill(port: u16, keys: usize, write: impl Fn(usize) -> redis::Cmd) {
    let mut client = client(port).await;
    for first in (0..keys).step_by(5000) {
        let mut pipeline = redis::pipe();
        for n in first..keys.min(first + 5000) {
            pipeline.add_command(write(n));
        }
        pipeline.exec_async(&mut client).await.unwrap();
    }
    assert_filled(port, keys).await;
}

pub async fn assert_filled(port: u16, keys: usize) {
    let mut client = client(port).await;
    for n in (0..keys).step_by(keys / 997) {
        assert!(get(&mut client, n).await, "{} is missing", key(n));
    }
}

async fn get(client: &mut MultiplexedConnection, n: usize) -> bool {
    redis::Cmd::get(key(n)).query_async::<Option<Vec<u8>>>(client).await.unwrap().is_some()
}

/// Takes turns between the servers, each a name and a port, and reports their commands a second.
pub fn compare(title: &str, command: &str, load: Load, keys: usize, servers: &[(&str, u16)]) {
    let rate = |port, requests| per_second(port, command, load, keys, requests);
    // A trial warms each server up, and tells how many requests fill a turn.
    let turn =
        |port| (rate(port, 100 * load.clients * load.pipeline) * TURN.as_secs_f64()) as usize;
    let turns: Vec<_> = servers.iter().map(|&(_, port)| (port, turn(port))).collect();
    let mut series: Vec<_> = servers.iter().map(|&(name, _)| (name, Vec::new())).collect();
    for _ in 0..ROUNDS {
        for (&(port, requests), (_, rates)) in turns.iter().zip(&mut series) {
            rates.push(rate(port, requests));
        }
    }
    let Load { clients, pipeline } = load;
    report(
        &format!("{title}: {command}s a second, clients {clients}, pipeline {pipeline}"),
        &series,
    );
}

/// Runs `redis-benchmark`, which fails on any error reply.
pub fn per_second(port: u16, command: &str, load: Load, keys: usize, requests: usize) -> f64 {
    let (Load { clients, pipeline }, bytes) = (load, VALUE.len());
    let flags = format!(
        "-h 127.0.0.1 -p {port} -t {command} -c {clients} -P {pipeline} -d {bytes} -r {keys} \
         -n {requests} --csv"
    );
    let table = run(Command::new("redis-benchmark").args(flags.split(' ')), "").success();
    let row = table.lines().find(|row| row.starts_with(&format!("\"{command}\""))).unwrap();
    row.split(',').nth(1).unwrap().trim_matches('"').parse().unwrap()
}

/// How long it takes until `is_done`. Unlike a test, this looks again at once.
pub async fn time_until(what: &str, limit: Duration, is_done: impl AsyncFn() -> bool) -> Duration {
    let began = Instant::now();
    while !is_done().await {
        assert!(began.elapsed() < limit, "gave up waiting for {what}");
        tokio::time::sleep(began.elapsed() / 50).await;
    }
    began.elapsed()
}

/// Whether the map is Ready under its latest spec.
pub async fn is_ready(store: &Deployment) -> bool {
    let map = store.namespace.maps().get(MAP).await.unwrap();
    let status = json!(map.status);
    status["observedGeneration"].as_i64() == map.metadata.generation && holds(&status, "Ready")
}

/// The sorted latencies of GETs that are sent at a steady rate, answered or not, until `end`.
pub async fn latencies(
    port: u16,
    keys: usize,
    per_millisecond: usize,
    end: impl Future,
) -> Vec<Duration> {
    let client = client(port).await;
    let (mut gets, mut latencies) = (JoinSet::new(), Vec::new());
    let mut ticks = tokio::time::interval(Duration::from_millis(1));
    let mut end = std::pin::pin!(end);
    loop {
        tokio::select! {
            _ = &mut end => break,
            Some(done) = gets.join_next() => latencies.push(done.unwrap()),
            _ = ticks.tick() => for _ in 0..per_millisecond {
                let (mut client, sent) = (client.clone(), Instant::now());
                gets.spawn(async move {
                    assert!(get(&mut client, rand::random_range(0..keys)).await, "a GET missed");
                    sent.elapsed()
                });
            }
        }
    }
    latencies.extend(gets.join_all().await);
    latencies.sort();
    latencies
}

/// Prints the median of each series, and of its ratios to the first series, round by round.
pub fn report(title: &str, series: &[(impl Display, Vec<f64>)]) {
    let sorted = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        (values[0], values[values.len() / 2], values[values.len() - 1])
    };
    println!("\n{title}");
    for (name, values) in series {
        let (_, median, _) = sorted(values.clone());
        let (low, ratio, high) =
            sorted(values.iter().zip(&series[0].1).map(|(ours, peer)| ours / peer).collect());
        println!("  {name:<44}{median:>10.0}  {ratio:>6.2}x ({low:.2} to {high:.2})");
    }
}
