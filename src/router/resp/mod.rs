//! The router as a daemon that speaks the Redis protocol.
//!
//! A `connection` takes each `request` from its `inbox`, and its `session` admits it as a call, or
//! queues it for `exec`. The call becomes a `task`, which `execute` carries out through `values`,
//! `spread`, `atomic` or `listing`. The `reply` leaves through the `outbox`. Both boxes draw on `memory`.

mod atomic;
mod buffer;
mod client;
mod connection;
mod exec;
mod execute;
mod hangup;
mod inbox;
mod inline;
mod listing;
mod memory;
mod metrics;
mod multi;
mod outbox;
mod reply;
mod request;
mod scripts;
mod server;
mod session;
mod socket;
mod spread;
mod task;
#[cfg(test)]
mod tests;
mod values;

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{client::Client, memory::Budget, metrics::Metrics, outbox::End, scripts::Scripts};
use super::Router;
use crate::{
    engine::command::{Reply, table::Verb},
    retry::Backoff,
    telemetry::{Telemetry, instruments::Presence},
    wire::security::Security,
};

/// How long a client may take to authenticate, to finish a request or to make room for replies.
const PATIENCE: Duration = Duration::from_secs(10);
/// After a stop, clients have one deadline for their commands, and this long to read the replies.
const LAST_REPLIES: Duration = Duration::from_secs(2);

/// How clients are served.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The token that clients give to `AUTH`, and the port's certificate.
    pub security: Security,
    /// A client beyond this many is refused at once.
    pub max_connections: usize,
    /// The bytes that the requests and replies of all clients may take. Beyond it they wait.
    pub memory_budget: usize,
    /// Where its metrics and readiness go.
    pub telemetry: Telemetry,
    /// Whether a `MULTI` that cannot be atomic, and watches nothing, runs as a plain pipeline.
    pub multi_as_pipeline: bool,
    /// What clients may not do.
    pub forbidden: Vec<Forbidden>,
}

/// Commands that a router can refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
#[non_exhaustive]
pub enum Forbidden {
    /// FLUSHDB and FLUSHALL
    FlushDb,
    /// KEYS
    Keys,
    /// DBSIZE, which also reads every key
    DbSize,
    /// Every command that may change a key
    Writes,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            security: Security::default(),
            max_connections: 1000,
            memory_budget: 96 << 20,
            telemetry: Telemetry::default(),
            multi_as_pipeline: false,
            forbidden: Vec::new(),
        }
    }
}

/// What the connections share.
struct Port {
    router: Router,
    config: Config,
    budget: Budget,
    scripts: Scripts,
    metrics: Metrics,
    since: Instant,
}

impl Port {
    /// The reply of a command about the router, which asks no node.
    async fn answer(&self, verb: Verb, words: &[Bytes]) -> Reply {
        let outcome = match verb {
            Verb::Info => Ok(server::info(self, &words[1..])),
            Verb::Config => server::config(words),
            Verb::Command => server::command(words),
            Verb::Function => server::function(words),
            Verb::Script => self.scripts.answer(words).await,
            _ => Ok(server::role()),
        };
        outcome.unwrap_or_else(|error| error)
    }
}

/// Serves clients until `stop`, then finishes the commands under way.
///
/// Get the listener from [`Security::listen`], which refuses to expose a port without a token.
pub async fn serve(router: Router, listener: TcpListener, config: Config, stop: CancellationToken) {
    let port = Arc::new(Port {
        router,
        config: config.clone(),
        scripts: Scripts::new(),
        since: Instant::now(),
        budget: Budget::new(config.memory_budget, &config.telemetry),
        metrics: Metrics::register(&config.telemetry),
    });
    let (clients, mut last_id) = (TaskTracker::new(), 0);
    // For when `accept` fails, as it does while there are no file descriptors.
    let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(100));
    config.telemetry.set_ready(true);
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) if clients.len() >= config.max_connections => {
                port.metrics.refused_connections.inc();
                refuse(stream).await;
            }
            Ok((stream, peer)) => {
                last_id += 1;
                clients.spawn(host(stream, (last_id, peer), port.clone(), stop.child_token()));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a client");
                backoff.wait().await;
            }
        }
    }
    config.telemetry.set_ready(false);
    drop(listener);
    clients.close();
    clients.wait().await;
}

async fn refuse(mut stream: TcpStream) {
    // A new socket has room for this, so it does not hold up the next client.
    _ = stream.write_all(b"-ERR max number of clients reached\r\n").await;
}

async fn host(
    stream: TcpStream,
    (id, peer): (i64, SocketAddr),
    port: Arc<Port>,
    stop: CancellationToken,
) {
    let _present = Presence::new(&port.metrics.connections);
    let overstayed = async {
        stop.cancelled().await;
        sleep(port.router.0.deadline + LAST_REPLIES).await;
    };
    tokio::select! {
        biased;
        ended = greet(stream, Client::new(id, peer), &port, &stop) => if let Err(error) = ended {
            tracing::debug!(%peer, %error, "a client's connection ended badly");
        },
        () = overstayed => {}
    }
}

async fn greet(
    stream: TcpStream,
    client: Client,
    port: &Port,
    stop: &CancellationToken,
) -> Result<(), End> {
    socket::configure(&stream)?;
    match port.config.security.acceptor() {
        Some(tls) => {
            let stream = timeout(PATIENCE, tls.accept(stream)).await.map_err(io::Error::from)??;
            connection::serve(stream, client, port, stop).await
        }
        None => connection::serve(stream, client, port, stop).await,
    }
}
