//! A connection to a router, to Valkey or to Redis. No error repeats a URL, which may hold a password.

use std::{
    fmt, fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use itertools::Itertools;
use redis::{
    AsyncConnectionConfig, Client, FromRedisValue, InfoDict, IntoConnectionInfo, Pipeline,
    RedisError, TlsCertificates, Value, aio::MultiplexedConnection,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Several times a router's own deadline.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    /// A file whose first line is a token or a password.
    pub secret: Option<&'a Path>,
    pub authority: Option<&'a Path>,
}

#[derive(Clone)]
pub struct Server {
    connection: MultiplexedConnection,
    /// Its address and database.
    name: String,
    pub database: i64,
}

/// A router's time. Expiries are converted by it, so no other clock can shorten a key's life.
#[derive(Clone, Copy)]
pub struct Clock {
    read: u64,
    at: Instant,
}

pub fn is_url(place: &str) -> bool {
    place.contains("://")
}

impl Server {
    /// `flag` is where the URL was given.
    pub async fn connect(flag: &str, url: &str, credentials: Credentials<'_>) -> Result<Self> {
        let server = url.into_connection_info().ok().filter(|_| is_url(url));
        let mut server = server.with_context(|| {
            format!("{flag} must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]")
        })?;
        // A proxy ends the connection at a command that it does not know.
        let mut settings = server.redis_settings().clone().set_skip_set_lib_name();
        if let Some(path) = credentials.secret {
            let text = String::from_utf8(read(path)?)?;
            let first = text.lines().map(str::trim).find(|line| !line.is_empty());
            let first = first.with_context(|| format!("{} is empty", path.display()))?;
            settings = settings.set_password(first);
        }
        let database = settings.db();
        let name = format!("{}/{database}", server.addr());
        server = server.set_redis_settings(settings);
        let client = match credentials.authority.filter(|_| url.starts_with("rediss:")) {
            None => Client::open(server)?,
            Some(path) => {
                let root_cert = Some(read(path)?);
                Client::build_with_tls(server, TlsCertificates { client_tls: None, root_cert })?
            }
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        let connection = client.get_multiplexed_async_connection_with_config(&config).await;
        let connection = connection.with_context(|| format!("cannot connect to {name}"))?;
        Ok(Self { connection, name, database })
    }

    /// The same for what must be a router, with its time.
    pub async fn router(
        flag: &str,
        url: &str,
        credentials: Credentials<'_>,
    ) -> Result<(Self, Clock)> {
        let router = Self::connect(flag, url, credentials).await?;
        let is_router = router.info().await?.contains_key(&"shardmap_uid");
        ensure!(is_router, "{flag} must be a shardmap router of this release, and {router} is not");
        let (seconds, microseconds): (u64, u64) = router.call(&redis::cmd("TIME")).await?;
        let clock = Clock { read: seconds * 1000 + microseconds / 1000, at: Instant::now() };
        Ok((router, clock))
    }

    pub async fn info(&self) -> Result<InfoDict> {
        self.call(&redis::cmd("INFO")).await
    }

    pub async fn call<T: FromRedisValue>(&self, command: &redis::Cmd) -> Result<T> {
        let reply = command.query_async(&mut self.connection.clone()).await;
        reply.map_err(|error| self.failure(error))
    }

    /// One reply for each command, which may be an error.
    pub async fn call_all(&self, mut commands: Pipeline) -> Result<Vec<Value>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let replies = commands.ignore_errors().query_async(&mut self.connection.clone()).await;
        replies.map_err(|error| self.failure(error))
    }

    fn failure(&self, error: RedisError) -> anyhow::Error {
        match error.code() {
            Some("NOAUTH") => anyhow!("{self} needs --password-file, or --token-file for a router"),
            _ => anyhow!(error).context(format!("{self} has failed")),
        }
    }

    /// The keys for which the command answers 0.
    pub async fn declined(&self, command: &str, keys: Vec<Bytes>) -> Result<Vec<Bytes>> {
        let mut commands = redis::pipe();
        keys.iter().for_each(|key| _ = commands.cmd(command).arg(&key[..]));
        let replies = keys.into_iter().zip(self.call_all(commands).await?);
        let answers = replies.map(|(key, reply)| Ok((self.read::<bool>(&key, reply)?, key)));
        answers.filter_map_ok(|(is_so, key)| (!is_so).then_some(key)).collect()
    }

    /// Its reply to a command about `key`.
    pub fn read<T: FromRedisValue>(&self, key: &[u8], reply: Value) -> Result<T> {
        let parsed = reply.extract_error().and_then(|reply| Ok(T::from_redis_value(reply)?));
        parsed.map_err(|error| anyhow!("{self} has failed on \"{}\": {error}", key.escape_ascii()))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.strip_suffix("/0").unwrap_or(&self.name))
    }
}

impl Clock {
    /// In Unix milliseconds.
    pub fn now(self) -> u64 {
        self.read + self.at.elapsed().as_millis() as u64
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
