//! Notices that a client has gone while its commands wait.
//!
//! A write that starts long after that could overwrite what the client, or another, has written
//! since. But a client that has only closed its sending half looks the same, and wants its replies.
//! So its commands go on for as long as they make progress.

use std::time::Duration;

use tokio::{
    io::{AsyncRead, AsyncWrite, Interest},
    net::TcpStream,
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};
use tokio_rustls::server::TlsStream;

/// How long a run of commands may take once its client has hung up.
const LONGEST_RUN: Duration = Duration::from_secs(1);
/// Unread input keeps a socket ready, so there is no event to wait for.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A client's connection, with or without TLS.
pub trait Socket: AsyncRead + AsyncWrite + Unpin {
    fn tcp(&self) -> &TcpStream;
}

impl Socket for TcpStream {
    fn tcp(&self) -> &TcpStream {
        self
    }
}

impl Socket for TlsStream<TcpStream> {
    fn tcp(&self) -> &TcpStream {
        self.get_ref().0
    }
}

/// Returns once the client has hung up, and the run that `began` is held up or slow. It reads nothing.
pub async fn abandoned(socket: &TcpStream, held_up: &Notify, began: Instant) {
    while socket.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
        sleep(POLL_INTERVAL).await;
    }
    _ = timeout_at(began + LONGEST_RUN, held_up.notified()).await;
}
