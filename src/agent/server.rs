//! An HTTP server whose connections are bounded in number, in bytes and in idle time.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, task::JoinSet, time::sleep};

use super::Error;
use crate::wire;

/// Further ones wait to be accepted.
const MAX_CONNECTIONS: usize = 900;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const IDLE: Duration = Duration::from_secs(30);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(super) async fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    let listener = wire::listen(address).await.map_err(|error| Error::Listen(address, error))?;
    tracing::info!(bound = %listener.local_addr().unwrap_or(address), "listening");
    Ok(listener)
}

pub(super) async fn serve(listener: TcpListener, routes: axum::Router) -> Infallible {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MAX_REQUEST_BYTES);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    let service = TowerToHyperService::new(routes.clone());
                    connections.spawn(http.serve_connection(TokioIo::new(stream), service));
                }
                Err(_) => sleep(PAUSE_AFTER_ERROR).await,
            },
        }
    }
}
