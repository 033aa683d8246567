//! Fills a server and puts it under load.

use std::process::Command;
use std::time::{Duration, Instant};

use redis::{IntoConnectionInfo, RedisConnectionInfo, aio::MultiplexedConnection};
use tokio::task::JoinSet;

use crate::harness::{run, valkey::connect};

const ROUNDS: usize = 7;
const TURN: Duration = Duration::from_secs(2);

/// How many clients there are, and how many GETs each has in flight.
#[derive(Clone, Copy)]
pub struct Load {
    clients: usize,
    pipeline: usize,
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

/// Takes turns between the servers, each a name and a port, and reports their GETs a second.
pub fn compare(title: &str, load: Load, keys: usize, servers: &[(&str, u16)]) {
    // A trial warms each server up, and tells how many requests fill a turn.
    let trial = 20 * load.clients * load.pipeline;
    let turn = |port| (gets_per_second(port, load, keys, trial) * TURN.as_secs_f64()) as usize;
    let turns: Vec<_> = servers.iter().map(|&(_, port)| (port, turn(port))).collect();
    let mut series: Vec<_> = servers.iter().map(|&(name, _)| (name, Vec::new())).collect();
    for _ in 0..ROUNDS {
        for (&(port, requests), (_, rates)) in turns.iter().zip(&mut series) {
            rates.push(gets_per_second(port, load, keys, requests));
        }
    }
    let Load { clients, pipeline } = load;
    report(&format!("{title}: GETs a second, clients {clients}, pipeline {pipeline}"), &series);
}

/// It fails on any error reply.
fn gets_per_second(
    port: u16,
    Load { clients, pipeline }: Load,
    keys: usize,
    requests: usize,
) -> f64 {
    let flags = format!(
        "-h 127.0.0.1 -p {port} -t get -c {clients} -P {pipeline} -r {keys} -n {requests} --csv"
    );
    let table = run(Command::new("redis-benchmark").args(flags.split(' ')), "").success();
    let row = table.lines().find(|row| row.starts_with("\"GET\"")).unwrap();
    row.split(',').nth(1).unwrap().trim_matches('"').parse().unwrap()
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
pub fn report(title: &str, series: &[(&str, Vec<f64>)]) {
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
