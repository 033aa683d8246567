//! A real Valkey server with a folder and a port of its own.

use std::path::Path;
use std::process::Command;

use redis::FromRedisValue;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Process, eventually, free_port, reaper::REAPER};

pub struct Valkey {
    process: Option<Process>,
    pub port: u16,
    folder: TempDir,
    settings: Vec<String>,
}

impl Valkey {
    /// The settings with which a server keeps every acknowledged write through a crash.
    pub const DURABLE: &[&str] = &["--appendonly", "yes", "--appendfsync", "always"];

    /// Starts a server that saves nothing, unless `settings` say so.
    pub async fn start(settings: &[&str]) -> Self {
        let mut server = Self::stopped(settings);
        server.restart().await;
        server
    }

    pub fn stopped(settings: &[&str]) -> Self {
        let folder = TempDir::new_in(&REAPER.scratch).unwrap();
        let settings = settings.iter().map(ToString::to_string).collect();
        Self { process: None, port: free_port(), folder, settings }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("it is running")
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// SIGTERM, on which a server saves what its settings say.
    pub async fn stop(&mut self) {
        assert!(self.process.take().unwrap().terminate().await.success());
    }

    /// `kill -9`, then a new server on the same port and folder.
    pub async fn restart(&mut self) {
        self.kill();
        let mut command = Command::new("valkey-server");
        command.args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", ""]);
        self.process = Some(Process::spawn(command.args(&self.settings).current_dir(&self.folder)));
        eventually("Valkey to answer", async || self.try_call::<u64>(&["DBSIZE"]).await.ok()).await;
    }

    pub async fn call<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_call(words).await.unwrap()
    }

    /// How many keys have records in the stores on this server.
    pub async fn stored_keys(&self) -> usize {
        let mut count = 0;
        for hash in self.call::<Vec<String>>(&["KEYS", "shardmap:*:slots"]).await {
            let fields: Vec<Vec<u8>> = self.call(&["HKEYS", &hash]).await;
            count += fields.iter().filter(|field| field.starts_with(b":")).count();
        }
        count
    }

    async fn try_call<T: FromRedisValue>(&self, words: &[&str]) -> redis::RedisResult<T> {
        let mut connection = connect(self.url()).await?;
        redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await
    }
}

/// A client of Valkey or of a router, as patient as the tests are.
pub async fn connect(
    server: impl redis::IntoConnectionInfo,
) -> redis::RedisResult<redis::aio::MultiplexedConnection> {
    let config = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(Some(super::PATIENCE))
        .set_response_timeout(Some(super::PATIENCE));
    redis::Client::open(server)?.get_multiplexed_async_connection_with_config(&config).await
}

/// A proxy over the servers, with its port. Its settings go to the file `config`.
pub async fn twemproxy(backends: &[Valkey], config: &Path) -> (u16, Process) {
    let port = free_port();
    let servers = backends.iter().map(|backend| format!("127.0.0.1:{}:1", backend.port));
    let pool = json!({"pool": {
        "listen": format!("127.0.0.1:{port}"),
        "hash": "murmur",
        "distribution": "ketama",
        "redis": true,
        "servers": servers.collect::<Value>(),
    }});
    std::fs::write(config, serde_yaml::to_string(&pool).unwrap()).unwrap();
    let mut command = Command::new("nutcracker");
    command.arg("-c").arg(config).args(["-a", "127.0.0.1", "-s", &free_port().to_string()]);
    // Debian's defaults are in folders that only an installed package has.
    command.args(["-o", "/dev/stderr", "-p"]).arg(config.with_extension("pid"));
    let process = Process::spawn(&mut command);
    eventually("twemproxy", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await;
    (port, process)
}
