//! One API server for all tests, a namespace for each, and processes that cannot outlive them.

mod control_plane;
pub mod deployment;
mod maps;
mod namespace;
pub mod postgres;
mod process;
mod reaper;
pub mod secret;
pub mod valkey;

use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

pub use self::{
    control_plane::ControlPlane,
    namespace::Namespace,
    process::{Process, Ran, run, shardmap},
};

/// The top of the checkout.
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The binary under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_shardmap");

/// Long enough for a busy machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `check` gives a value.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        let pause = (start.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1));
        tokio::time::sleep(pause).await;
    }
}

/// A loopback port that no other test gets. It lies below the kernel's ephemeral ports, so it
/// stays free while a server restarts.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 18) as u16 * 500;
    std::iter::repeat_with(|| first + TAKEN.fetch_add(1, Ordering::Relaxed))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}
