//! Child processes: commands that run to their end, and daemons.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{BINARY, ROOT, eventually, reaper::REAPER};

/// The binary under test, at the top of the checkout, with no cluster to reach.
pub fn shardmap(args: &[&str]) -> Command {
    shardmap_from(Path::new(BINARY), args)
}

pub(super) fn shardmap_from(binary: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(binary);
    command.args(args).current_dir(ROOT).env("KUBECONFIG", REAPER.scratch.join("absent"));
    command.env_remove("KUBERNETES_SERVICE_HOST").env_remove("RUST_LOG");
    command
}

/// What a finished command left.
#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{}\n{}{}", self.status, self.stdout, self.stderr);
        self.stdout
    }

    /// Standard error of a command that must have failed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(!self.status.success(), "it succeeded:\n{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

/// Runs a command to its end, with `input` on its standard input.
pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = REAPER.spawn(command);
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
    let output = thread::scope(|scope| {
        // A command may rightly exit without reading it all.
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A daemon. Dropping it is `kill -9`, and prints the end of its log if the test is failing.
pub struct Process {
    child: Child,
    description: String,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new_in(&REAPER.scratch).unwrap();
        let writer = || log.as_file().try_clone().unwrap();
        let child = REAPER.spawn(command.stdin(Stdio::null()).stdout(writer()).stderr(writer()));
        Self { child, description: format!("{command:?}"), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// Waits for a line of the log that holds `text`.
    pub async fn logged(&self, text: &str) -> String {
        let line = async || self.log().lines().find(|line| line.contains(text)).map(String::from);
        eventually(&format!("{text:?} in the log"), line).await
    }

    /// Does something, and waits for this many more lines that hold `text`.
    pub async fn logs_after(&self, change: impl FnOnce(), lines: usize, text: &str) {
        let count = || self.log().matches(text).count();
        let wanted = count() + lines;
        change();
        eventually(&format!("{text:?} in the log"), async || (count() >= wanted).then_some(()))
            .await;
    }

    /// The most memory that it has had resident.
    pub fn peak_mib(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak.unwrap().trim().parse::<usize>().unwrap() >> 10
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id().cast_signed()), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process to exit", async || self.child.try_wait().unwrap()).await
    }

    /// Sends SIGTERM and waits.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exit().await
    }

    /// Of a daemon that has `--metrics-addr=127.0.0.1:0`.
    pub async fn metrics_port(&self) -> u16 {
        let line = self.logged("serving metrics").await;
        let (_, rest) = line.split_once("127.0.0.1:").unwrap();
        rest.split('"').next().unwrap().parse().unwrap()
    }

    /// The code and body of a page on that port.
    pub async fn page(&self, path: &str) -> (u16, String) {
        let port = self.metrics_port().await;
        let mut stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    /// The sum of the series that start with `prefix`.
    pub async fn metric(&self, prefix: &str) -> f64 {
        let (_, page) = self.page("/metrics").await;
        let series = page.lines().filter(|line| line.starts_with(prefix));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        let log = self.log();
        if thread::panicking() {
            let lines: Vec<&str> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(60)..].join("\n");
            eprintln!("---- {}\n{end}", self.description);
        } else {
            assert!(!log.contains("panicked at"), "{} panicked:\n{log}", self.description);
        }
    }
}
