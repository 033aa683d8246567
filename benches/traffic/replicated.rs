//! Writes with `replication`, beside Valkey primaries that wait for their replicas.
//!
//! `redis-benchmark` cannot end a pipeline with `WAIT`, so both sides get the clients here.

use std::io::Write;
use std::time::Instant;

use futures::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::failover::spec;
use crate::harness::deployment::{Deployment, StoreKind};
use crate::harness::{eventually, valkey::Valkey};
use crate::load::{KEYS, PIPELINED, ROUNDS, TURN, VALUE, report};

const NODES: usize = 3;

#[derive(Clone, Copy)]
enum Command {
    Set,
    /// Of this many keys.
    Incr(usize),
}

/// Each client keeps to one of the ports, so the peer has no proxy to pay for.
struct Side {
    ports: Vec<u16>,
    waits: bool,
}

pub async fn beside_wait() {
    let mut store = Deployment::start(StoreKind::Valkey, NODES, &spec(0..NODES, 2)).await;
    store.routers.truncate(1);
    store.in_sync().await;
    let pairs = join_all((0..NODES).map(|_| primary_and_replica())).await;
    let ours = Side { ports: vec![store.routers[0].port], waits: false };
    let peer = Side { ports: pairs.iter().map(|[primary, _]| primary.port).collect(), waits: true };

    for (name, command) in [("SET", Command::Set), ("INCR", Command::Incr(KEYS))] {
        let turns =
            [("Valkey with WAIT 1", &peer, command), ("router, 2 replicas", &ours, command)];
        compare(&format!("Replicated {name}s a second"), turns).await;
    }
    let turns = [("many keys", &ours, Command::Incr(KEYS)), ("one key", &ours, Command::Incr(1))];
    compare("Replicated INCRs a second, through the router", turns).await;
}

async fn primary_and_replica() -> [Valkey; 2] {
    let primary = Valkey::start(&["--repl-diskless-sync-delay", "0"]).await;
    let replica = Valkey::start(&["--replicaof", "127.0.0.1", &primary.port.to_string()]).await;
    eventually("the replica", async || {
        primary
            .call::<String>(&["INFO", "replication"])
            .await
            .contains("state=online")
            .then_some(())
    })
    .await;
    [primary, replica]
}

async fn compare(title: &str, turns: [(&str, &Side, Command); 2]) {
    let mut series = turns.map(|(name, ..)| (name, Vec::new()));
    for _ in 0..ROUNDS {
        for ((_, side, command), (_, rates)) in turns.iter().zip(&mut series) {
            let began = Instant::now();
            let clients = (0..PIPELINED.clients).map(|n| {
                tokio::spawn(client(side.ports[n % side.ports.len()], *command, side.waits, began))
            });
            let done: usize = join_all(clients).await.into_iter().map(Result::unwrap).sum();
            rates.push(done as f64 / began.elapsed().as_secs_f64());
        }
    }
    report(title, &series);
}

/// Returns how many commands it has had answered in one turn.
async fn client(port: u16, command: Command, waits: bool, began: Instant) -> usize {
    let stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (mut stream, mut buffer, mut done) = (BufReader::new(stream), Vec::new(), 0);
    while began.elapsed() < TURN {
        buffer.clear();
        (0..PIPELINED.pipeline).for_each(|_| command.encode(&mut buffer).unwrap());
        if waits {
            buffer.extend(b"*3\r\n$4\r\nWAIT\r\n$1\r\n1\r\n$1\r\n0\r\n");
        }
        stream.write_all(&buffer).await.unwrap();
        for _ in 0..PIPELINED.pipeline + usize::from(waits) {
            buffer.clear();
            stream.read_until(b'\n', &mut buffer).await.unwrap();
            assert!(matches!(buffer[..], [b'+' | b':', ..]), "{}", buffer.escape_ascii());
        }
        done += PIPELINED.pipeline;
    }
    done
}

impl Command {
    fn encode(self, out: &mut Vec<u8>) -> std::io::Result<()> {
        match self {
            Self::Set => {
                let (n, length) = (rand::random_range(0..KEYS), VALUE.len());
                write!(out, "*3\r\n$3\r\nSET\r\n$16\r\nkey:{n:012}\r\n${length}\r\n")?;
                out.extend_from_slice(VALUE);
                write!(out, "\r\n")
            }
            Self::Incr(keys) => {
                let n = rand::random_range(0..keys);
                write!(out, "*2\r\n$4\r\nINCR\r\n$16\r\nsum:{n:012}\r\n")
            }
        }
    }
}
