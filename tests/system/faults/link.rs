//! A loopback TCP proxy that a test can cut, silence or slow down.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

/// What becomes of a connection's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Flow {
    #[default]
    Open,
    /// They are held without a sign to either end, and arrive late once the link is mended.
    Silent,
    /// The connection is closed.
    Cut,
}

#[derive(Clone, Copy)]
pub struct Speed {
    /// Each way.
    pub delay: Duration,
    /// For all connections together.
    pub bytes_per_second: u32,
}

impl Speed {
    pub const FULL: Self = Self { delay: Duration::ZERO, bytes_per_second: u32::MAX };
}

pub struct Link {
    pub port: u16,
    state: Arc<Mutex<State>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    connections: Vec<watch::Sender<Flow>>,
    newcomers: Flow,
    harmed: usize,
    speed: Option<Speed>,
    /// When the bytes so far will have crossed, at that speed.
    busy_until: Option<Instant>,
    carried: usize,
}

impl State {
    /// When bytes that enter now come out, if that is not at once.
    fn carry(&mut self, bytes: usize) -> Option<Instant> {
        self.carried += bytes;
        let Speed { delay, bytes_per_second } = self.speed?;
        let start = self.busy_until.unwrap_or_else(Instant::now).max(Instant::now());
        let end = start + Duration::from_secs(bytes as u64) / bytes_per_second;
        Some(*self.busy_until.insert(end) + delay)
    }
}

impl Link {
    pub async fn to(upstream: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::default());
        let task = tokio::spawn(accept(listener, upstream, Arc::clone(&state)));
        Self { port, state, _task: AbortOnDropHandle::new(task) }
    }

    /// Applies to every connection, present or new.
    pub fn set(&self, flow: Flow) {
        self.state.lock().newcomers = flow;
        self.set_present(|_| flow);
    }

    /// Applies to the present connections, counted from the oldest.
    pub fn set_present(&self, flow: impl Fn(usize) -> Flow) {
        let State { connections, harmed, .. } = &mut *self.state.lock();
        connections.retain(|connection| !connection.is_closed());
        for (index, connection) in connections.iter().enumerate() {
            connection.send_replace(flow(index));
            *harmed += usize::from(flow(index) != Flow::Open);
        }
    }

    pub fn set_speed(&self, speed: Speed) {
        self.state.lock().speed = Some(speed);
    }

    /// How many bytes it has taken in.
    pub fn carried(&self) -> usize {
        self.state.lock().carried
    }

    pub fn connections(&self) -> usize {
        self.state.lock().connections.len()
    }

    /// How many connections were cut or silenced since the link was last mended.
    pub fn harmed(&self) -> usize {
        self.state.lock().harmed
    }

    pub fn mend(&self) {
        self.set(Flow::Open);
        self.state.lock().harmed = 0;
    }
}

async fn accept(listener: TcpListener, upstream: u16, shared: Arc<Mutex<State>>) {
    let mut tasks = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.unwrap();
        let mut state = shared.lock();
        let (sender, flow) = watch::channel(state.newcomers);
        state.harmed += usize::from(state.newcomers != Flow::Open);
        state.connections.push(sender);
        tasks.spawn(forward(client, upstream, flow, shared.clone()));
        while tasks.try_join_next().is_some() {}
    }
}

async fn forward(
    client: TcpStream,
    port: u16,
    mut flow: watch::Receiver<Flow>,
    state: Arc<Mutex<State>>,
) -> io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    // Each direction ends by itself, so that a dead client's last bytes still reach the server.
    let both = futures::future::join(
        pump(from_client, to_server, flow.clone(), &state),
        pump(from_server, to_client, flow.clone(), &state),
    );
    tokio::select! {
        biased;
        _ = flow.wait_for(|flow| *flow == Flow::Cut) => Ok(()),
        (up, down) = both => up.and(down),
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut flow: watch::Receiver<Flow>,
    state: &Mutex<State>,
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        if flow.wait_for(|flow| *flow == Flow::Open).await.is_err() || length == 0 {
            return Ok(());
        }
        let arrival = state.lock().carry(length);
        if let Some(arrival) = arrival {
            sleep_until(arrival).await;
        }
        to.write_all(&buffer[..length]).await?;
    }
}
