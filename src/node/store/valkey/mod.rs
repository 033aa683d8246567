//! A store in Valkey or Redis, in three keys of its own.
//!
//! A hash holds the slots and, beside them, the fields that say whose data this is. So the one
//! `HMGET` of a lookup also proves that the data was not flushed, evicted, rolled back or taken
//! over. Two sorted sets, ordered by bytes, are the `index`. `encoding` and `pack` have the bytes.
//!
//! A *session* is one connection's right to change the store. It begins with a *claim*: a transaction
//! that writes a new random token into the hash, and so ends every earlier session.

mod access;
mod commit;
mod failure;
mod incarnation;
mod index;
mod keys;
mod large;
mod neighbours;
mod pack;
mod packer;
mod permissions;
mod reindex;
mod server;
mod session;
mod transaction;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use tokio::sync::Mutex;

use self::{
    access::Access, failure::Failure, incarnation::Incarnation, keys::Keys, session::Session,
};
use super::{
    Entry, Error, Foreign, Identity, Opened, Options, PAGE_KEYS, PAGE_RECORDS, Provenance, Records,
    Slot, Store, UnusedStore, async_trait,
    group::{Answers, Commit, Group, Mutation, Queue, keys_of},
};
use crate::engine::{
    Span,
    record::{Record, Version},
};

/// Small slots are not measured, so only their number bounds what a commit reads.
const GROUP_RECORDS: usize = 2048;

pub struct Valkey {
    link: Arc<Link>,
    queue: Queue,
    foreign: Foreign,
}

impl Valkey {
    pub fn new(url: &str, identity: Identity<'_>, options: &Options) -> Result<Self, Error> {
        let link = Arc::new(Link {
            access: Access::new(url, options)?,
            keys: Keys::of(identity),
            session: ArcSwapOption::empty(),
            incarnation: Mutex::new(Incarnation::new()),
            changes: AtomicU64::new(0),
        });
        Ok(Self { queue: Queue::new(&link), link, foreign: options.foreign() })
    }

    async fn submit(
        &self,
        change: fn(Vec<Record>) -> Mutation,
        records: Vec<Record>,
    ) -> Result<Vec<Version>, Error> {
        let slot_bytes = self.large_slot_lengths(&keys_of(&records)).await?;
        self.queue.apply(change, records, slot_bytes, GROUP_RECORDS).await
    }

    async fn entries(
        &self,
        span: Span,
        after: Option<&Entry>,
        count: usize,
    ) -> Result<Vec<Entry>, Error> {
        self.link.call(|session| async move { session.entries(span, after, count).await }).await
    }

    async fn large_slot_lengths(&self, keys: &[Bytes]) -> Result<Vec<usize>, Error> {
        self.link.call(|session| async move { session.large_slot_lengths(keys).await }).await
    }
}

#[async_trait]
impl Store for Valkey {
    async fn open(&self) -> Result<Opened, Error> {
        // Changes that were made under the old id must not land under a new one.
        self.queue.flush().await;
        let mut incarnation = self.link.incarnation.lock().await;
        self.link.session.store(None);
        let session = shared(incarnation.open(&self.link.access, &self.link.keys).await?);
        self.link.changes.store(session.changes(), SeqCst);
        let state = session.state().await?;
        self.link.session.store(Some(session));
        Ok(Opened { store_id: incarnation.store_id().to_owned(), state })
    }

    async fn save_state(&self, state: Bytes) -> Result<(), Error> {
        self.queue.save_state(state).await
    }

    async fn get(&self, keys: &[Bytes]) -> Result<Vec<Records>, Error> {
        self.link.call(|session| async move { session.get(keys).await }).await
    }

    async fn get_within(&self, keys: &[Bytes], max_bytes: usize) -> Result<Vec<Slot>, Error> {
        self.link.call(|session| async move { session.get_within(keys, max_bytes).await }).await
    }

    async fn get_page(&self, keys: &[Bytes], max_bytes: usize) -> Result<Vec<Records>, Error> {
        self.link.call(|session| async move { session.get_page(keys, max_bytes).await }).await
    }

    async fn put(&self, records: Vec<Record>) -> Result<Vec<Version>, Error> {
        self.submit(Mutation::Put, records).await
    }

    async fn scan(
        &self,
        span: Span,
        after: Option<Entry>,
        max_bytes: usize,
    ) -> Result<Vec<Record>, Error> {
        let after = &after;
        self.link
            .call(|session| async move { session.scan(span, after.clone(), max_bytes).await })
            .await
    }

    async fn scan_keys(&self, span: Span, after: Option<Entry>) -> Result<Vec<Entry>, Error> {
        self.entries(span, after.as_ref(), PAGE_KEYS).await
    }

    async fn purge(&self, records: Vec<Record>) -> Result<(), Error> {
        self.submit(Mutation::Purge, records).await.map(drop)
    }

    async fn clear(&self, spans: &[Span]) -> Result<(), Error> {
        for &span in spans {
            let mut page = self.entries(span, None, PAGE_RECORDS).await?;
            while !page.is_empty() {
                let keys = Vec::from_iter(page.iter().map(|(_, key)| key.clone()));
                let last = self.queue.clear(page, self.large_slot_lengths(&keys).await?).await?;
                page = self.entries(span, last.as_ref(), PAGE_RECORDS).await?;
            }
        }
        Ok(())
    }

    async fn room(&self) -> Result<Option<u64>, Error> {
        self.link.call(|session| async move { server::room(&session.connection).await }).await
    }

    async fn provenance(&self) -> Result<Provenance, Error> {
        let former = self.link.call(|session| async move { session.former().await }).await?;
        Ok(Provenance { former, owner: None })
    }

    fn changes(&self) -> Option<u64> {
        Some(self.link.changes.load(SeqCst))
    }

    async fn unused_stores(&self) -> Result<Vec<UnusedStore>, Error> {
        if self.foreign == Foreign::Refuse {
            return Ok(Vec::new());
        }
        let find = |session: Arc<Session>| async move {
            neighbours::unused(&session.connection, &session.keys, &session.run_id).await
        };
        self.link.call(find).await
    }

    async fn take_over(&self) -> Result<(), Error> {
        let is_used =
            self.link.call(|session| async move { session.state().await }).await?.is_some()
                || self.provenance().await?.former.is_some()
                || !self.scan(Span::ALL, None, 1).await?.is_empty();
        if !is_used && let [only] = &self.unused_stores().await?[..] {
            let Link { access, keys, session, incarnation, .. } = &*self.link;
            let mut incarnation = incarnation.lock().await;
            let taken = incarnation.take_over(access, keys, &Keys::of(&only.owner)).await?;
            session.store(Some(shared(taken)));
        }
        Ok(())
    }
}

/// Starts the work that a new session does in the background.
fn shared(session: Session) -> Arc<Session> {
    let session = Arc::new(session);
    tokio::spawn(large::survey(Arc::downgrade(&session)));
    tokio::spawn(packer::run(Arc::downgrade(&session)));
    session
}

/// Keeps a session going.
struct Link {
    access: Access,
    keys: Keys,
    session: ArcSwapOption<Session>,
    /// Locked while a session is being started.
    incarnation: Mutex<Incarnation>,
    /// The last acknowledged [`Session::changes`], which outlasts the session.
    changes: AtomicU64,
}

impl Link {
    /// Makes a call, and once more in a new session if this one breaks. Starting that session
    /// is what finds out whether the store is lost.
    async fn call<T, F>(&self, call: impl Fn(Arc<Session>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut retried = false;
        loop {
            let session = self.session().await?;
            match call(session.clone()).await {
                Err(Failure::Broken(cause)) => {
                    self.session.compare_and_swap(&Some(session), None);
                    if std::mem::replace(&mut retried, true) {
                        return Err(Error::Failed(cause));
                    }
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    async fn session(&self) -> Result<Arc<Session>, Error> {
        if let Some(session) = self.session.load_full() {
            return Ok(session);
        }
        let mut incarnation = self.incarnation.lock().await;
        if let Some(session) = self.session.load_full() {
            return Ok(session);
        }
        // Boxed, so that this rare path does not enlarge the future of every lookup.
        let session = shared(Box::pin(incarnation.resume(&self.access, &self.keys)).await?);
        self.session.store(Some(session.clone()));
        Ok(session)
    }
}

impl Commit for Link {
    fn record_limit(&self) -> usize {
        GROUP_RECORDS
    }

    async fn commit(self: Arc<Self>, group: Group) -> Result<Answers, Error> {
        if group.is_empty() {
            return Ok(Answers::new());
        }
        let (group, changes) = (&group, &self.changes);
        let commit = |session: Arc<Session>| async move {
            let answers = session.commit(group).await?;
            changes.fetch_max(session.changes(), SeqCst);
            Ok(answers)
        };
        self.call(commit).await
    }
}
