//! Starts sessions, and decides each time whether the server still holds the same store.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use redis::aio::MultiplexedConnection;

use super::{
    access::Access,
    failure::Failure,
    keys::{INDEX_MARK, Keys},
    permissions, reindex,
    server::Server,
    session::Session,
    transaction::Transaction,
};
use crate::node::store::{Error, encoding::check_format, random_id};

/// Format 1 lacks only the packs, so a claim brings it up to date.
const FORMAT: u8 = 2;
/// How long callers share a failure to connect, instead of each waiting for its own.
const REST: Duration = Duration::from_millis(100);

/// What this process knows of its store.
pub struct Incarnation {
    process: String,
    /// Empty until the store has been opened.
    store_id: String,
    acknowledged: Arc<AtomicU64>,
    /// Why the last session could not start. Only [`Error::Failed`] passes with time.
    failure: Option<(Instant, Error)>,
}

impl Incarnation {
    pub fn new() -> Self {
        let (store_id, acknowledged) = Default::default();
        Self { process: random_id(), store_id, acknowledged, failure: None }
    }

    pub fn store_id(&self) -> &str {
        &self.store_id
    }

    /// Takes the store over, under a new id if it may have lost writes.
    pub async fn open(&mut self, access: &Access, keys: &Keys) -> Result<Session, Error> {
        permissions::check(access, keys).await?;
        let mut found = Found::read(access, keys).await?;
        found.server.check_keeps_keys()?;
        let lacked_index = found.id.is_some() && !found.has_index;
        if lacked_index {
            reindex::run(&found.connection, keys, found.has_packs()).await?;
            found = Found::read(access, keys).await?;
        }
        let same = match &self.failure {
            _ if self.store_id.is_empty() => found.kept_every_write(),
            Some((_, Error::InUse)) => return Err(Error::InUse),
            _ if self.is_replaced(&found) => return Err(Error::InUse),
            Some((_, Error::Lost)) => false,
            _ => self.is_continued(&found),
        };
        let same = same && !lacked_index;
        if !same && (found.id.is_some() || !self.store_id.is_empty()) {
            tracing::warn!("the server cannot show that it has kept every write");
        }
        let store_id = found.id.clone().filter(|_| same).unwrap_or_else(random_id);
        self.claim(found, keys, store_id, &[]).await
    }

    /// Goes on with the same store after a session broke.
    pub async fn resume(&mut self, access: &Access, keys: &Keys) -> Result<Session, Error> {
        match &self.failure {
            _ if self.store_id.is_empty() => return Err(Error::failed("it has not been opened")),
            Some((_, error @ (Error::Lost | Error::InUse))) => return Err(error.clone()),
            Some((at, error)) if at.elapsed() < REST => return Err(error.clone()),
            _ => {}
        }
        let outcome = match Found::read(access, keys).await {
            Ok(found) if self.is_replaced(&found) => Err(Error::InUse),
            Ok(found) if !self.is_continued(&found) => Err(Error::Lost),
            Ok(found) => self.claim(found, keys, self.store_id.clone(), &[]).await,
            Err(failure) => Err(failure.into()),
        };
        outcome.inspect_err(|error| self.failure = Some((Instant::now(), error.clone())))
    }

    /// Puts the records of `other` in the place of this store's, which has none.
    pub async fn take_over(
        &mut self,
        access: &Access,
        keys: &Keys,
        other: &Keys,
    ) -> Result<Session, Error> {
        let theirs = Found::read(access, other).await?;
        if theirs.id.is_some() && !theirs.has_index {
            reindex::run(&theirs.connection, other, theirs.has_packs()).await?;
        }
        let found = Found::read(access, keys).await?;
        if !self.is_continued(&found) {
            return Err(Error::Lost);
        }
        let mut renames = vec![(&other.slots, &keys.slots), (&other.loose, &keys.loose)];
        renames.extend(theirs.has_packs().then_some((&other.packs, &keys.packs)));
        // Or half of the renaming could fail, and the other half apply.
        let (names, mut check) = (Vec::from_iter(renames.iter().map(|it| it.0)), redis::pipe());
        check.cmd("WATCH").arg(&names).ignore().exists(&names);
        let (present,): (usize,) =
            check.query_async(&mut found.connection.clone()).await.map_err(Failure::from)?;
        if present < names.len() {
            return Err(Error::failed("the store to take over has changed"));
        }
        self.claim(found, keys, self.store_id.clone(), &renames).await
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

    async fn claim(
        &mut self,
        found: Found,
        keys: &Keys,
        id: String,
        renames: &[(&String, &String)],
    ) -> Result<Session, Error> {
        let (token, Found { connection, server, .. }) = (random_id(), &found);
        let is_new = found.id.as_ref() != Some(&id);
        let state: Option<Bytes> = match is_new {
            true => {
                (redis::Cmd::hget(&keys.slots, "state").query_async(&mut connection.clone()).await)
                    .map_err(Failure::from)?
            }
            false => None,
        };
        let claims = found.claims + 1;
        let claim = || {
            let mut claim = Transaction::default();
            // An index without its hash leads to no record, and format 1 has kept no packs in step.
            let anew: &[&str] = match found.format {
                _ if found.id.is_none() => &[&keys.loose, &keys.packs],
                Some(1) => &[&keys.packs],
                _ => &[],
            };
            for index in anew {
                claim.add("UNLINK", index);
                claim.add("ZADD", index).arg(0).arg(INDEX_MARK);
            }
            for (other, own) in renames {
                claim.add("RENAME", other).arg(own);
            }
            if !renames.is_empty() {
                claim.add("HSET", &keys.slots).arg("changes").arg(found.changes);
            }
            // The node may yet show that nothing was lost, or a person may want the records.
            if let Some((former, state)) = found.id.as_ref().zip(state.as_ref()) {
                let fields = [("former-id", former.as_bytes()), ("former-state", &state[..])];
                claim.add("HSET", &keys.slots).arg(&fields);
                claim.add("HDEL", &keys.slots).arg("state");
            }
            let fields: [(&str, &[u8]); _] = [
                ("format", &[FORMAT]),
                ("id", id.as_bytes()),
                ("process", self.process.as_bytes()),
                ("session", token.as_bytes()),
                ("run", server.run_id.as_bytes()),
                ("synced", if server.syncs_every_write { b"1" } else { b"0" }),
            ];
            let counts = [
                ("claims", claims),
                ("client", server.client_id),
                ("replicated", server.replicated_bytes),
            ];
            claim.add("HSET", &keys.slots).arg(&fields).arg(&counts);
            claim
        };
        let changes = match claim().run(connection, keys).await {
            Err(Failure::Full(_)) => {
                let expected = (found.session.as_deref().unwrap_or_default(), found.changes);
                claim().run_beyond_maxmemory(connection, keys, expected).await
            }
            changes => changes,
        }?;
        if id != self.store_id {
            (self.store_id, self.acknowledged) = (id, Arc::default());
        }
        self.acknowledged.fetch_max(changes, Ordering::SeqCst);
        self.failure = None;
        let acknowledged = self.acknowledged.clone();
        let (connection, run_id) = (found.connection, found.server.run_id);
        Ok(Session {
            connection,
            keys: keys.clone(),
            token,
            acknowledged,
            claims,
            run_id,
            writing: Default::default(),
            loosened: Default::default(),
            usual_bytes: Default::default(),
            overdraft: Default::default(),
            large: Default::default(),
        })
    }
}

/// What a new connection finds. It watches the keys, so a claim fails if this is out of date.
struct Found {
    connection: MultiplexedConnection,
    server: Server,
    format: Option<u8>,
    has_index: bool,
    id: Option<String>,
    changes: u64,
    claims: u64,
    session: Option<String>,
    /// The process that made the last claim, and the server's run and durability at the time.
    process: Option<String>,
    run_id: Option<String>,
    was_synced: bool,
    replicated_bytes: Option<u64>,
}

impl Found {
    async fn read(access: &Access, keys: &Keys) -> Result<Self, Failure> {
        let mut connection = access.connect().await?;
        let server = Server::read(&connection).await?;
        let names = [
            "format",
            "id",
            "changes",
            "claims",
            "session",
            "process",
            "run",
            "synced",
            "replicated",
        ];
        let (loose, packs, fields): (Option<f64>, Option<f64>, [Option<String>; 9]) = keys
            .read_marks(&mut keys.watch())
            .hmget(&keys.slots, &names)
            .query_async(&mut connection)
            .await?;
        let [format, id, changes, claims, session, process, run_id, synced, replicated] = fields;
        let number = |text: Option<String>| text?.parse().ok();
        let format = format.map(|format| check_format(format.as_bytes(), FORMAT)).transpose()?;
        Ok(Self {
            connection,
            server,
            format,
            has_index: loose.is_some() && (packs.is_some() || format == Some(1)),
            id,
            changes: number(changes).unwrap_or(0),
            claims: number(claims).unwrap_or(0),
            session,
            process,
            run_id,
            was_synced: synced.as_deref() == Some("1"),
            replicated_bytes: number(replicated),
        })
    }

    fn has_packs(&self) -> bool {
        self.format > Some(1)
    }

    fn is_whole(&self) -> bool {
        self.id.is_some() && self.has_index
    }

    fn is_same_run(&self) -> bool {
        self.run_id.as_ref() == Some(&self.server.run_id)
    }

    /// What a process that has just started, and so remembers no count, can tell.
    fn kept_every_write(&self) -> bool {
        let Server { syncs_every_write, was_replica, replicated_bytes, .. } = self.server;
        // In the same run, it may have failed over to a replica and back.
        let has_replicated = self.replicated_bytes.is_some_and(|then| replicated_bytes > then);
        self.is_whole()
            && match self.is_same_run() {
                true => !has_replicated,
                false => self.was_synced && syncs_every_write && !was_replica,
            }
    }
}
