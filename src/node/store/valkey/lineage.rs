//! Starts sessions, and decides each time whether the server still holds the same store.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use redis::{AsyncConnectionConfig, Client, InfoDict, aio::MultiplexedConnection};

use super::session::{Failure, INDEX_MARK, Keys, Session, disturbed};
use crate::node::store::{
    Error,
    encoding::{FORMAT, check_format},
    random_id,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long callers share a failure to connect, instead of each waiting for its own.
const REST: Duration = Duration::from_millis(100);

/// What this process knows of its store.
pub struct Lineage {
    process: String,
    /// Empty until the store has been opened.
    store_id: String,
    acknowledged: Arc<AtomicU64>,
    /// Why the last session could not start. Only [`Error::Failed`] passes with time.
    failure: Option<(Instant, Error)>,
}

impl Lineage {
    pub fn new() -> Self {
        let (store_id, acknowledged) = Default::default();
        Self { process: random_id(), store_id, acknowledged, failure: None }
    }

    pub fn store_id(&self) -> &str {
        &self.store_id
    }

    /// Takes the store over, under a new id if it may have lost writes.
    pub async fn open(&mut self, client: &Client, keys: &Keys) -> Result<Session, Error> {
        let found = Found::read(client, keys).await?;
        found.server.check_keeps_keys()?;
        let same = match &self.failure {
            _ if self.store_id.is_empty() => found.kept_every_write(),
            Some((_, Error::InUse)) => return Err(Error::InUse),
            _ if self.is_replaced(&found) => return Err(Error::InUse),
            Some((_, Error::Lost)) => false,
            _ => self.is_continued(&found),
        };
        if !same && (found.id.is_some() || !self.store_id.is_empty()) {
            tracing::warn!("the server may have lost writes, so it counts as a new store");
        }
        let store_id = found.id.clone().filter(|_| same).unwrap_or_else(random_id);
        self.claim(found, keys, store_id).await
    }

    /// Goes on with the same store after a session broke.
    pub async fn resume(&mut self, client: &Client, keys: &Keys) -> Result<Session, Error> {
        match &self.failure {
            _ if self.store_id.is_empty() => return Err(Error::failed("it has not been opened")),
            Some((_, error @ (Error::Lost | Error::InUse))) => return Err(error.clone()),
            Some((at, error)) if at.elapsed() < REST => return Err(error.clone()),
            _ => {}
        }
        let outcome = match Found::read(client, keys).await {
            Ok(found) if self.is_replaced(&found) => Err(Error::InUse),
            Ok(found) if !self.is_continued(&found) => Err(Error::Lost),
            Ok(found) => self.claim(found, keys, self.store_id.clone()).await,
            Err(failure) => Err(failure.into()),
        };
        outcome.inspect_err(|error| self.failure = Some((Instant::now(), error.clone())))
    }

    /// A server saves and loads its data as of one moment. So if it has the count of the last
    /// acknowledged change, it has them all, however it came by them.
    fn is_continued(&self, found: &Found) -> bool {
        found.is_whole()
            && found.id.as_ref() == Some(&self.store_id)
            && found.changes >= self.acknowledged.load(Ordering::SeqCst)
    }

    /// Tells a later process's claim from an earlier one's that came back with an old snapshot.
    fn is_replaced(&self, found: &Found) -> bool {
        let reset = found.id.as_ref() != Some(&self.store_id) && found.is_same_run();
        found.process.as_ref().is_some_and(|process| *process != self.process)
            && (self.is_continued(found) || reset)
    }

    async fn claim(&mut self, found: Found, keys: &Keys, id: String) -> Result<Session, Error> {
        let token = random_id();
        let mut claim = redis::pipe();
        claim.atomic();
        if !found.is_whole() {
            // Half a store is no use: slots without entries could never be cleared.
            claim.unlink(&[&keys.slots, &keys.index]).ignore();
            claim.zadd(&keys.index, INDEX_MARK, 0).ignore();
        }
        if found.id.as_ref() != Some(&id) {
            claim.hdel(&keys.slots, "state").ignore();
        }
        let fields: [(&str, &[u8]); _] = [
            ("format", &[FORMAT]),
            ("id", id.as_bytes()),
            ("process", self.process.as_bytes()),
            ("session", token.as_bytes()),
            ("run", found.server.run_id.as_bytes()),
            ("synced", if found.server.syncs_every_write { b"1" } else { b"0" }),
        ];
        claim.hset_multiple(&keys.slots, &fields).ignore().hincr(&keys.slots, "changes", 1);

        let mut connection = found.connection;
        let done: Option<(u64,)> =
            claim.query_async(&mut connection).await.map_err(Failure::from)?;
        let (changes,) = done.ok_or_else(disturbed)?;
        if id != self.store_id {
            (self.store_id, self.acknowledged) = (id, Arc::default());
        }
        self.acknowledged.fetch_max(changes, Ordering::SeqCst);
        self.failure = None;
        let acknowledged = self.acknowledged.clone();
        Ok(Session { connection, keys: keys.clone(), token, acknowledged })
    }
}

/// What a new connection finds. It watches the keys, so a claim fails if this is out of date.
struct Found {
    connection: MultiplexedConnection,
    server: Server,
    has_index: bool,
    id: Option<String>,
    changes: u64,
    /// The process that made the last claim, and the server's run and durability at the time.
    process: Option<String>,
    run_id: Option<String>,
    was_synced: bool,
}

impl Found {
    async fn read(client: &Client, keys: &Keys) -> Result<Self, Failure> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        let server = Server::read(&mut connection).await?;
        let (mark, fields): (Option<f64>, [Option<String>; 6]) = (keys.watch())
            .zscore(&keys.index, INDEX_MARK)
            .hmget(&keys.slots, &["format", "id", "changes", "process", "run", "synced"])
            .query_async(&mut connection)
            .await?;
        let [format, id, changes, process, run_id, synced] = fields;
        format.map(|format| check_format(format.as_bytes())).transpose()?;
        Ok(Self {
            connection,
            server,
            has_index: mark.is_some(),
            id,
            changes: changes.and_then(|count| count.parse().ok()).unwrap_or(0),
            process,
            run_id,
            was_synced: synced.as_deref() == Some("1"),
        })
    }

    fn is_whole(&self) -> bool {
        self.id.is_some() && self.has_index
    }

    fn is_same_run(&self) -> bool {
        self.run_id.as_ref() == Some(&self.server.run_id)
    }

    /// What a process that has just started, and so remembers no count, can tell.
    fn kept_every_write(&self) -> bool {
        let Server { syncs_every_write, was_replica, .. } = self.server;
        self.is_whole()
            && (self.is_same_run() || (self.was_synced && syncs_every_write && !was_replica))
    }
}

struct Server {
    run_id: String,
    syncs_every_write: bool,
    /// A promoted replica may lack the last writes, whatever it does with its own disk.
    was_replica: bool,
    evicts_any_key: bool,
}

impl Server {
    async fn read(connection: &mut MultiplexedConnection) -> Result<Self, Failure> {
        let info: InfoDict = redis::cmd("INFO").query_async(connection).await?;
        let field = |name| info.get::<String>(name).unwrap_or_default();
        let wanted =
            [("appendonly", "yes"), ("appendfsync", "always"), ("no-appendfsync-on-rewrite", "no")];
        let mut config = redis::cmd("CONFIG");
        let config = config.arg("GET").arg("*append*").query_async(connection).await;
        let config: HashMap<String, String> = match config {
            // Hosted servers often forbid CONFIG, and then nothing is known to be durable.
            Err(refusal) if refusal.code().is_some() => HashMap::new(),
            answer => answer?,
        };
        Ok(Self {
            // A server that does not name its run has always just restarted.
            run_id: info.get("run_id").unwrap_or_else(random_id),
            syncs_every_write: (wanted.iter())
                .all(|(name, value)| config.get(*name).is_some_and(|set| set == value)),
            was_replica: field("second_repl_offset") != "-1",
            evicts_any_key: field("maxmemory_policy").starts_with("allkeys")
                && field("maxmemory") != "0",
        })
    }

    fn check_keeps_keys(&self) -> Result<(), Error> {
        if self.evicts_any_key {
            let advice = "the server may evict any key; set its maxmemory-policy to noeviction";
            return Err(Error::Unsuitable(advice.into()));
        }
        Ok(())
    }
}
