//! The router as a daemon that speaks the Redis protocol.
//!
//! A `connection` takes each `request` from its `inbox`, and its `session` makes a `command` of it.
//! `execute` carries that out, and the `reply` leaves through the `outbox`. Both boxes draw on `memory`.

mod buffer;
mod command;
mod connection;
mod execute;
mod hangup;
mod inbox;
mod memory;
mod metrics;
mod outbox;
mod reply;
mod request;
mod session;
mod socket;
#[cfg(test)]
mod tests;
mod values;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{memory::Budget, metrics::Metrics, outbox::End};
use super::Router;
use crate::{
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
}

impl Default for Config {
    fn default() -> Self {
        Self {
            security: Security::default(),
            max_connections: 1000,
            memory_budget: 96 << 20,
            telemetry: Telemetry::default(),
        }
    }
}

/// What the connections share.
struct Port {
    router: Router,
    security: Security,
    budget: Budget,
    metrics: Metrics,
}

/// Serves clients until `stop`, then finishes the commands under way.
///
/// Get the listener from [`Security::listen`], which refuses to expose a port without a token.
pub async fn serve(router: Router, listener: TcpListener, config: Config, stop: CancellationToken) {
    let port = Arc::new(Port {
        router,
        security: config.security,
        budget: Budget::new(config.memory_budget, &config.telemetry),
        metrics: Metrics::register(&config.telemetry),
    });
    let clients = TaskTracker::new();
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
                drop(clients.spawn(host(stream, peer, port.clone(), stop.child_token())))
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

async fn host(stream: TcpStream, peer: SocketAddr, port: Arc<Port>, stop: CancellationToken) {
    let _present = Presence::new(&port.metrics.connections);
    let overstayed = async {
        stop.cancelled().await;
        sleep(port.router.0.deadline + LAST_REPLIES).await;
    };
    tokio::select! {
        biased;
        ended = greet(stream, &port, &stop) => if let Err(error) = ended {
            tracing::debug!(%peer, %error, "a client's connection ended badly");
        },
        () = overstayed => {}
    }
}

async fn greet(stream: TcpStream, port: &Port, stop: &CancellationToken) -> Result<(), End> {
    socket::configure(&stream)?;
    match port.security.acceptor() {
        Some(tls) => {
            let stream = timeout(PATIENCE, tls.accept(stream)).await.map_err(io::Error::from)??;
            connection::serve(stream, port, stop).await
        }
        None => connection::serve(stream, port, stop).await,
    }
}
