//! Addresses that work alike on IPv4, IPv6 and dual-stack hosts.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

/// Room for all of a router's clients to connect at once. Beyond it the kernel may reset them.
const BACKLOG: u32 = 1024;

/// Listens on `address`. `[::]` stands for both families, or for IPv4 on a host without IPv6.
#[doc(hidden)]
pub async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    match bind(address) {
        Err(error)
            if address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != ErrorKind::AddrInUse =>
        {
            bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        listener => listener,
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() {
        // The default is a setting of the host.
        SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Takes the brackets off an IPv4 host, so that a manifest can say `[$(POD_IP)]:7070` in any cluster.
pub(crate) fn normalized(address: &str) -> String {
    match address.strip_prefix('[').and_then(|rest| rest.split_once("]:")) {
        Some((host, port)) if host.parse::<Ipv4Addr>().is_ok() => format!("{host}:{port}"),
        _ => address.to_owned(),
    }
}
