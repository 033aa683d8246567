//! The options of a client's socket.

use std::{io, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

/// As in Valkey, a client that has vanished loses its place after some minutes.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(300))
    .with_interval(Duration::from_secs(100))
    .with_retries(3);
/// The kernel's buffers count towards a container's memory, and would grow to megabytes for each client.
const KERNEL_BYTES: u32 = 64 << 10;

pub fn configure(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    socket.set_recv_buffer_size(KERNEL_BYTES as usize)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(KERNEL_BYTES)?;
    Ok(())
}
