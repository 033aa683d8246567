//! A loopback TCP proxy that a test can cut, silence or slow down.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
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
    /// Each with the port that it comes from.
    connections: Vec<(u16, watch::Sender<Flow>)>,
    newcomers: Flow,
    /// Exceptions, by the id of the process that connects.
    callers: HashMap<u32, Flow>,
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
        connections.retain(|(_, connection)| !connection.is_closed());
        for (index, (_, connection)) in connections.iter().enumerate() {
            connection.send_replace(flow(index));
            *harmed += usize::from(flow(index) != Flow::Open);
        }
    }

    /// Applies to the connections of one process, present or new.
    pub fn set_from(&self, process: u32, flow: Flow) {
        self.state.lock().callers.insert(process, flow);
        let own = owners_by_port(&[process]);
        let State { connections, harmed, .. } = &mut *self.state.lock();
        for (_, connection) in connections.iter().filter(|(port, _)| own.contains_key(port)) {
            *harmed += usize::from(connection.send(flow).is_ok());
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
        self.state.lock().callers.clear();
        self.set(Flow::Open);
        self.state.lock().harmed = 0;
    }
}

async fn accept(listener: TcpListener, upstream: u16, shared: Arc<Mutex<State>>) {
    let mut tasks = JoinSet::new();
    loop {
        let (client, from) = listener.accept().await.unwrap();
        let mut caller = None;
        let processes = Vec::from_iter(shared.lock().callers.keys().copied());
        if !processes.is_empty() {
            // It is slow, and would make other links time out, which brings more connections.
            let owners = spawn_blocking(move || owners_by_port(&processes)).await.unwrap();
            caller = owners.get(&from.port()).copied();
        }
        let mut state = shared.lock();
        let first = *caller.and_then(|it| state.callers.get(&it)).unwrap_or(&state.newcomers);
        let (sender, flow) = watch::channel(first);
        state.harmed += usize::from(first != Flow::Open);
        state.connections.push((from.port(), sender));
        tasks.spawn(forward(client, upstream, flow, shared.clone()));
        while tasks.try_join_next().is_some() {}
    }
}

/// The local ports of these processes' connections, and whose each is.
fn owners_by_port(processes: &[u32]) -> HashMap<u16, u32> {
    let mut sockets = HashMap::new();
    for &process in processes {
        let files = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
        sockets.extend(files.flat_map(|file| fs::read_link(file.path())).map(|it| (it, process)));
    }
    let owner = |row: &str| {
        let cells: Vec<_> = row.split_whitespace().collect();
        let process = sockets.get(Path::new(&format!("socket:[{}]", cells[9])))?;
        Some((u16::from_str_radix(cells[1].split_once(':')?.1, 16).ok()?, *process))
    };
    fs::read_to_string("/proc/net/tcp").unwrap().lines().skip(1).filter_map(owner).collect()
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
