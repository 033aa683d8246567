//! The embedded store: one redb file in a folder, locked by the process that has it open.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::{
    Error, Foreign, Identity, Opened, PAGE_RECORDS, Provenance, Records, Store, async_trait,
    encoding::{FORMAT, check_format, decode_entry, decode_slot, entry_bounds},
    group::{Answers, Change, Commit, Edits, Group, Queue},
    random_id,
};
use crate::engine::{
    Span,
    record::{Record, Version},
};

const FILE_NAME: &str = "shardmap.redb";
const CACHE_BYTES: usize = 256 << 20;
/// How long changes are refused after one failed. Each failure costs a repair, which stops reads.
const REST: Duration = Duration::from_secs(1);

const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
const SLOTS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("slots");
const INDEX: TableDefinition<&[u8], ()> = TableDefinition::new("index");

type Slots = redb::ReadOnlyTable<&'static [u8], &'static [u8]>;

pub struct Folder {
    disk: Arc<Disk>,
    queue: Queue,
}

impl Folder {
    pub async fn new(
        folder: PathBuf,
        identity: Identity<'_>,
        foreign: Foreign,
    ) -> Result<Self, Error> {
        let identity = identity.to_string();
        let disk = Arc::new(Disk { folder, identity, state: RwLock::default() });
        disk.blocking(|disk| disk.open()).await?;
        if let Some(owner) = disk.other_owner().filter(|_| foreign == Foreign::Refuse) {
            return Err(Error::Unsuitable(format!(
                "the folder holds the data of {owner:?}, not {:?}; give each node its own",
                disk.identity
            )));
        }
        Ok(Self { queue: Queue::new(&disk), disk })
    }
}

#[async_trait]
impl Store for Folder {
    async fn open(&self) -> Result<Opened, Error> {
        // Changes that were made under the old id must not land under a new one.
        _ = self.queue.submit(Change::Put(Vec::new())).await;
        self.disk.blocking(|disk| disk.open()).await
    }

    async fn save_state(&self, state: Bytes) -> Result<(), Error> {
        self.queue.submit(Change::SaveState(state)).await.map(drop)
    }

    async fn get(&self, keys: &[Bytes]) -> Result<Vec<Records>, Error> {
        // In place: a cached read takes far less time than a hand-over to another thread.
        self.disk.database().await?.get(keys)
    }

    async fn put(&self, records: Vec<Record>) -> Result<Vec<Version>, Error> {
        self.queue.submit(Change::Put(records)).await
    }

    async fn scan(
        &self,
        span: Span,
        after: Option<(i64, Bytes)>,
        max_bytes: usize,
    ) -> Result<Vec<Record>, Error> {
        let database = self.disk.database().await?;
        self.disk.blocking(move |_| scan(&database.file, span, after.as_ref(), max_bytes)).await
    }

    async fn purge(&self, records: Vec<Record>) -> Result<(), Error> {
        self.queue.submit(Change::Purge(records)).await.map(drop)
    }

    async fn provenance(&self) -> Result<Provenance, Error> {
        Ok(Provenance { former: None, owner: self.disk.other_owner() })
    }

    async fn take_over(&self) -> Result<(), Error> {
        let database = self.disk.database().await?;
        self.disk.blocking(move |disk| disk.take_over(&database.file)).await
    }
}

struct Disk {
    folder: PathBuf,
    identity: String,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    /// Closed after a failed write: only opening the file again shows what became of it.
    database: Option<Arc<Open>>,
    store_id: String,
    owner: String,
    failure: Option<(Instant, Error)>,
}

/// The file while it is open.
struct Open {
    /// What lookups read until the next write, as taking a snapshot costs as much as several do.
    snapshot: Mutex<Option<Arc<Slots>>>,
    file: Database,
}

impl Open {
    fn get(&self, keys: &[Bytes]) -> Result<Vec<Records>, Error> {
        let slots = self.snapshot()?;
        let mut found = Vec::with_capacity(keys.len());
        for key in keys {
            found.push(records_of(&slots, key)?);
        }
        Ok(found)
    }

    fn snapshot(&self) -> Result<Arc<Slots>, Error> {
        // Locked throughout, or a snapshot from before a write could be kept after it.
        let mut snapshot = self.snapshot.lock();
        if let Some(slots) = &*snapshot {
            return Ok(slots.clone());
        }
        let slots = self.file.begin_read().map_err(Error::failed)?.open_table(SLOTS);
        Ok(snapshot.insert(Arc::new(slots.map_err(Error::failed)?)).clone())
    }

    fn write(&self, edits: Edits) -> Result<(), Error> {
        let outcome = write(&self.file, edits);
        *self.snapshot.lock() = None;
        outcome
    }
}

impl State {
    fn check_rested(&self) -> Result<(), Error> {
        match &self.failure {
            Some((at, error)) if at.elapsed() < REST => Err(error.clone()),
            _ => Ok(()),
        }
    }
}

impl Disk {
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let disk = self.clone();
        tokio::task::spawn_blocking(move || work(&disk)).await.map_err(Error::failed)?
    }

    async fn database(self: &Arc<Self>) -> Result<Arc<Open>, Error> {
        let open = self.state.try_read().and_then(|state| state.database.clone());
        match open {
            Some(database) => Ok(database),
            None => self.blocking(Self::recover).await,
        }
    }

    fn open(&self) -> Result<Opened, Error> {
        let mut state = self.state.write();
        let database = state.database.take().map_or_else(|| self.open_file(), Ok)?;
        let (opened, owner) = identify(&database.file, &self.identity)?;
        let store_id = opened.store_id.clone();
        *state = State { database: Some(database), store_id, owner, failure: None };
        Ok(opened)
    }

    fn other_owner(&self) -> Option<String> {
        Some(self.state.read().owner.clone()).filter(|owner| *owner != self.identity)
    }

    fn take_over(&self, database: &Database) -> Result<(), Error> {
        let transaction = database.begin_write().map_err(Error::failed)?;
        let mut meta = transaction.open_table(META).map_err(Error::failed)?;
        meta.insert("identity", self.identity.as_bytes())?;
        drop(meta);
        transaction.commit().map_err(Error::failed)?;
        self.state.write().owner.clone_from(&self.identity);
        Ok(())
    }

    /// Opens the file again if it is closed, provided that it is still the same store.
    fn recover(&self) -> Result<Arc<Open>, Error> {
        let mut state = self.state.write();
        if let Some(database) = &state.database {
            return Ok(database.clone());
        }
        let database = self.open_file()?;
        if identify(&database.file, &self.identity)?.0.store_id != state.store_id {
            return Err(Error::Lost);
        }
        state.failure = state.failure.take().map(|(_, error)| (Instant::now(), error));
        Ok(state.database.insert(database).clone())
    }

    fn open_file(&self) -> Result<Arc<Open>, Error> {
        let in_folder = |cause: &dyn std::error::Error| {
            Error::Failed(format!("cannot open {:?}: {cause}", self.folder))
        };
        fs::create_dir_all(&self.folder).map_err(|cause| in_folder(&cause))?;
        let file = self.folder.join(FILE_NAME);
        let database = match Database::builder().set_cache_size(CACHE_BYTES).create(file) {
            Err(redb::DatabaseError::DatabaseAlreadyOpen) => return Err(Error::InUse),
            opened => opened.map_err(|cause| in_folder(&cause))?,
        };
        sync_name(&self.folder).map_err(|cause| in_folder(&cause))?;
        Ok(Arc::new(Open { snapshot: Mutex::default(), file: database }))
    }

    /// Closes the file once its readers have finished, which frees its lock.
    fn close(&self, mut database: Arc<Open>, error: &Error) {
        tracing::warn!(%error, "a write to the store failed; its file will be opened again");
        let mut state = self.state.write();
        state.database = None;
        state.failure = Some((Instant::now(), error.clone()));
        while let Err(shared) = Arc::try_unwrap(database) {
            database = shared;
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Commit for Disk {
    async fn commit(self: Arc<Self>, group: Group) -> Result<Answers, Error> {
        let database = self.database().await?;
        self.blocking(move |disk| {
            disk.state.read().check_rested()?;
            let outcome = database.get(group.keys()).and_then(|before| {
                let (edits, answers) = group.apply(&before);
                database.write(edits).map(|()| answers)
            });
            if let Err(error @ Error::Failed(_)) = &outcome {
                disk.close(database, error);
            }
            outcome
        })
        .await
    }
}

/// Makes a new file's name durable, and that of a new folder.
fn sync_name(folder: &Path) -> std::io::Result<()> {
    folder.canonicalize()?.ancestors().take(2).try_for_each(|path| File::open(path)?.sync_all())
}

/// Reads the store's id, state and owner, after giving it an id and to `identity` if it is new.
fn identify(database: &Database, identity: &str) -> Result<(Opened, String), Error> {
    let transaction = database.begin_write().map_err(Error::failed)?;
    let mut meta = transaction.open_table(META).map_err(Error::failed)?;
    let read = |name| meta.get(name).map(|found| found.map(|bytes| bytes.value().to_vec()));
    let text = |name| {
        read(name).map(|bytes| String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
    };
    if let Some(format) = read("format")? {
        check_format(&format)?;
        let opened = Opened { store_id: text("id")?, state: read("state")?.map(Bytes::from) };
        return Ok((opened, text("identity")?));
    }
    let store_id = random_id();
    meta.insert("format", [FORMAT].as_slice())?;
    meta.insert("identity", identity.as_bytes())?;
    meta.insert("id", store_id.as_bytes())?;
    drop(meta);
    transaction.open_table(SLOTS).and(transaction.open_table(INDEX)).map_err(Error::failed)?;
    transaction.commit().map_err(Error::failed)?;
    Ok((Opened { store_id, state: None }, identity.to_owned()))
}

fn records_of(slots: &Slots, key: &Bytes) -> Result<Records, Error> {
    decode_slot(key, slots.get(&key[..])?.map(|slot| Bytes::copy_from_slice(slot.value())))
}

fn scan(
    database: &Database,
    span: Span,
    after: Option<&(i64, Bytes)>,
    max_bytes: usize,
) -> Result<Vec<Record>, Error> {
    let snapshot = database.begin_read().map_err(Error::failed)?;
    let slots = snapshot.open_table(SLOTS).map_err(Error::failed)?;
    let index = snapshot.open_table(INDEX).map_err(Error::failed)?;
    let (start, end) = entry_bounds(span, after);
    let bounds = (start.as_ref().map(Vec::as_slice), end.as_ref().map(Vec::as_slice));
    let (mut page, mut bytes) = (Vec::new(), 0);
    for entry in index.range(bounds)?.take(PAGE_RECORDS) {
        let (position, key) = decode_entry(Bytes::copy_from_slice(entry?.0.value()))?;
        let record = records_of(&slots, &key)?.into_iter().find(|held| held.position == position);
        let record = record.ok_or_else(|| Error::Unreadable("an entry has no record".into()))?;
        bytes += record.size();
        page.push(record);
        if bytes >= max_bytes {
            break;
        }
    }
    Ok(page)
}

fn write(database: &Database, edits: Edits) -> Result<(), Error> {
    if edits.set_slots.is_empty() && edits.removed_slots.is_empty() && edits.state.is_none() {
        return Ok(());
    }
    let transaction = database.begin_write().map_err(Error::failed)?;
    {
        let mut slots = transaction.open_table(SLOTS).map_err(Error::failed)?;
        let mut index = transaction.open_table(INDEX).map_err(Error::failed)?;
        for (key, slot) in &edits.set_slots {
            slots.insert(&key[..], &slot[..])?;
        }
        for key in &edits.removed_slots {
            slots.remove(&key[..])?;
        }
        for entry in &edits.added_entries {
            index.insert(&entry[..], ())?;
        }
        for entry in &edits.removed_entries {
            index.remove(&entry[..])?;
        }
        if let Some(state) = &edits.state {
            transaction.open_table(META).map_err(Error::failed)?.insert("state", &state[..])?;
        }
    }
    transaction.commit().map_err(Error::failed)
}

#[doc(hidden)]
impl From<redb::StorageError> for Error {
    fn from(cause: redb::StorageError) -> Self {
        Self::failed(cause)
    }
}
