//! The router as a daemon that speaks the Redis protocol.

mod command;
mod connection;
mod execute;
mod hangup;
mod reply;
mod request;
mod session;
#[cfg(test)]
mod tests;

use std::{io, sync::Arc, time::Duration};

use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::Router;
use crate::{retry::Backoff, telemetry::Telemetry, wire::security::Security};

/// How clients are served.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The token that clients give to `AUTH`, and the port's certificate.
    pub security: Security,
    /// A client beyond this many is refused at once.
    pub max_connections: usize,
    /// Where its readiness goes.
    pub telemetry: Telemetry,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            security: Security::default(),
            max_connections: 1000,
            telemetry: Telemetry::default(),
        }
    }
}

/// Serves clients until `stop`, then finishes the commands under way.
///
/// Get the listener from [`Security::listen`], which refuses to expose a port without a token.
pub async fn serve(router: Router, listener: TcpListener, config: Config, stop: CancellationToken) {
    let shared = Arc::new((router, config.security));
    let clients = TaskTracker::new();
    // For when `accept` fails, as it does while there are no file descriptors.
    let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(100));
    config.telemetry.set_ready(true);
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) if clients.len() >= config.max_connections => refuse(stream).await,
            Ok((stream, peer)) => {
                let (shared, stop) = (shared.clone(), stop.child_token());
                clients.spawn(async move {
                    if let Err(error) = greet(stream, &shared.0, &shared.1, &stop).await {
                        tracing::debug!(%peer, %error, "a client's connection ended badly");
                    }
                });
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

async fn greet(
    stream: TcpStream,
    router: &Router,
    security: &Security,
    stop: &CancellationToken,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    match security.acceptor() {
        Some(tls) => {
            let stream = timeout(connection::PATIENCE, tls.accept(stream)).await??;
            connection::serve(stream, router, security, stop).await
        }
        None => connection::serve(stream, router, security, stop).await,
    }
}
