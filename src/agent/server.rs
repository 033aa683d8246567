//! An HTTP server whose connections are bounded in number, in bytes and in idle time.

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::Error;
use crate::wire;

/// One more closes the oldest, so that no client can keep a service from its assignment.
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
    let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front();
        }
        let service = TowerToHyperService::new(routes.clone());
        let served = tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
        connections.push_back(AbortOnDropHandle::new(served));
    }
}
