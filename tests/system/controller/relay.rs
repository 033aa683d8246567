//! A go-between that shows a controller's requests to a test, and lets the test withhold them.

use std::io::Write;
use std::sync::Arc;

use jiff::{SignedDuration, fmt::rfc2822};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{Namespace, Process};

const METHODS: [&str; 5] = ["GET /", "PUT /", "POST /", "PATCH /", "DELETE /"];

pub struct Relay {
    kubeconfig: NamedTempFile,
    state: Arc<Mutex<State>>,
    _task: AbortOnDropHandle<()>,
    /// `kubectl proxy`, which takes plain HTTP.
    _proxy: Process,
}

type Rule = Box<dyn FnMut(&str) -> bool + Send>;

struct State {
    passed: Vec<String>,
    may_pass: Rule,
    /// How far ahead the API server's clock seems.
    ahead: SignedDuration,
    /// Ends every connection.
    cut: CancellationToken,
}

impl Relay {
    pub async fn new(namespace: &Namespace) -> Self {
        let proxy = namespace.kubectl_daemon(&["proxy", "--port=0"]);
        let upstream =
            proxy.logged("Starting to serve").await.rsplit(' ').next().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let mut kubeconfig = NamedTempFile::new().unwrap();
        let config = json!({
            "current-context": "relay",
            "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
            "clusters": [{"name": "relay", "cluster": {"server": server}}],
        });
        write!(kubeconfig, "{config}").unwrap();

        let (passed, ahead, cut) = Default::default();
        let state = State { passed, may_pass: Box::new(|_| true), ahead, cut };
        let state = Arc::new(Mutex::new(state));
        let task = tokio::spawn(accept(listener, upstream, state.clone()));
        Self { kubeconfig, state, _task: AbortOnDropHandle::new(task), _proxy: proxy }
    }

    pub fn controller(&self, namespace: &Namespace, args: &[&str]) -> Process {
        let through = ["--watch-namespace", &namespace.name, &self.flag()];
        namespace.daemon(&[&["controller"][..], &through, args].concat())
    }

    /// Sends a daemon's requests through the relay.
    pub fn flag(&self) -> String {
        format!("--kubeconfig={}", self.kubeconfig.path().display())
    }

    /// Shows `rule` each request's first line. A request that it refuses is never answered.
    pub fn pass_only(&self, rule: impl FnMut(&str) -> bool + Send + 'static) {
        self.state.lock().may_pass = Box::new(rule);
    }

    /// Moves the `Date` of every answer.
    pub fn set_clock_ahead(&self, seconds: i64) {
        self.state.lock().ahead = SignedDuration::from_secs(seconds);
    }

    /// Ends all connections, and every new one until [`Self::mend`].
    pub fn cut(&self) {
        self.state.lock().cut.cancel();
    }

    pub fn mend(&self) {
        self.state.lock().cut = CancellationToken::new();
    }

    /// The first lines of the requests that passed since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().passed)
    }
}

async fn accept(listener: TcpListener, upstream: String, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.unwrap();
        let cut = state.lock().cut.clone();
        let work = forward(client, upstream.clone(), state.clone());
        connections.spawn(cut.run_until_cancelled_owned(work));
    }
}

/// The client does not pipeline, so each request starts a read.
async fn forward(client: TcpStream, upstream: String, state: Arc<Mutex<State>>) -> io::Result<()> {
    let (mut from_server, mut to_server) = TcpStream::connect(upstream).await?.into_split();
    let (mut from_client, mut to_client) = client.into_split();
    let requests = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            let text = String::from_utf8_lossy(&buffer[..length]);
            let line = text.lines().next().unwrap_or_default();
            let is_request = METHODS.iter().any(|method| line.starts_with(method));
            if is_request && !state.lock().admit(line) {
                return io::copy(&mut from_client, &mut io::sink()).await.map(drop);
            }
            to_server.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    let answers = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            move_date(&mut buffer[..length], state.lock().ahead);
            to_client.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        end = requests => end,
        end = answers => end,
    }
}

fn move_date(answer: &mut [u8], by: SignedDuration) {
    const HEADER: &[u8] = b"\r\nDate: ";
    if let Some(at) = answer.windows(HEADER.len()).take(1024).position(|it| it == HEADER) {
        let date = &mut answer[at + HEADER.len()..][.."Thu, 01 Jan 1970 00:00:00 GMT".len()];
        let time = rfc2822::DateTimeParser::new().parse_timestamp(&date).unwrap() + by;
        date.copy_from_slice(
            rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&time).unwrap().as_bytes(),
        );
    }
}

impl State {
    fn admit(&mut self, request: &str) -> bool {
        let may_pass = (self.may_pass)(request);
        self.passed.extend(may_pass.then(|| request.to_owned()));
        may_pass
    }
}
