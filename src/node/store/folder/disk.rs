//! Keeps a folder's file open, and gets over a write that fails, as on a full disk.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::RwLock;

use super::{file, reserve::Reserve, slack::Slack, tables::Tables};
use crate::node::store::{
    Error, Opened,
    group::{Answers, Commit, Edits, Group},
};

const FILE_NAME: &str = "shardmap.redb";
/// How long changes are refused after one failed. Each failure closes the file, which stops reads.
const REST: Duration = Duration::from_secs(1);
const NO_LIMIT: usize = usize::MAX;

pub struct Disk {
    folder: PathBuf,
    reserve: Reserve,
    slack: Slack,
    identity: String,
    state: RwLock<State>,
    /// The most records in a transaction, from a failed write until the store has grown again.
    record_limit: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// Closed after a failed write: only opening the file again shows what became of it.
    database: Option<Arc<Tables>>,
    store_id: String,
    owner: String,
    failure: Option<Failure>,
}

#[derive(Clone)]
struct Failure {
    at: Instant,
    error: Error,
    /// Whether it has freed the reserve, so that what gives room back may now work.
    has_made_room: bool,
}

impl Disk {
    pub fn new(folder: PathBuf, identity: String) -> Self {
        let store = folder.join(FILE_NAME);
        let (reserve, slack) = (Reserve::beside(&store), Slack::within(store));
        Self {
            folder,
            reserve,
            slack,
            identity,
            state: RwLock::default(),
            record_limit: NO_LIMIT.into(),
        }
    }

    /// What the file system has free for a user who is not root.
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    pub fn room(&self) -> Result<u64, Error> {
        let free = nix::sys::statvfs::statvfs(&self.folder).map_err(Error::failed)?;
        Ok((free.blocks_available() as u64).saturating_mul(free.fragment_size() as u64))
    }

    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let disk = self.clone();
        tokio::task::spawn_blocking(move || work(&disk)).await.map_err(Error::failed)?
    }

    pub async fn database(self: &Arc<Self>) -> Result<Arc<Tables>, Error> {
        let open = self.state.try_read().and_then(|state| state.database.clone());
        match open {
            Some(database) => Ok(database),
            None => self.blocking(Self::recover).await,
        }
    }

    pub fn open(&self) -> Result<Opened, Error> {
        let mut state = self.state.write();
        let database = state.database.take().map_or_else(|| self.open_file().map(Arc::new), Ok)?;
        let (opened, owner) = database.identify(&self.identity)?;
        let store_id = opened.store_id.clone();
        *state = State { database: Some(database), store_id, owner, failure: None };
        Ok(opened)
    }

    pub fn other_owner(&self) -> Option<String> {
        Some(self.state.read().owner.clone()).filter(|owner| *owner != self.identity)
    }

    pub fn take_over(&self, database: &Tables) -> Result<(), Error> {
        database.give_to(&self.identity)?;
        self.state.write().owner.clone_from(&self.identity);
        Ok(())
    }

    /// Opens the file again if it is closed, provided that it is still the same store. Nobody reads
    /// it yet, so this is the time to compact it.
    fn recover(&self) -> Result<Arc<Tables>, Error> {
        let mut state = self.state.write();
        if let Some(database) = &state.database {
            return Ok(database.clone());
        }
        let mut database = self.open_file()?;
        if database.identify(&self.identity)?.0.store_id != state.store_id {
            return Err(Error::Lost);
        }
        // A compaction that runs out of room leaves the file in need of a repair, which takes room.
        if let Some(room) = self.room().ok().filter(|&room| room >= self.reserve.wanted() / 2) {
            self.slack.reclaim(&mut database, room)?;
        }
        state.failure =
            state.failure.take().map(|failure| Failure { at: Instant::now(), ..failure });
        Ok(state.database.insert(Arc::new(database)).clone())
    }

    fn open_file(&self) -> Result<Tables, Error> {
        let in_folder = |cause: &dyn std::error::Error| {
            Error::Failed(format!("cannot open {:?}: {cause}", self.folder))
        };
        fs::create_dir_all(&self.folder).map_err(|cause| in_folder(&cause))?;
        let database = match file::open(&self.folder.join(FILE_NAME)) {
            Err(redb::DatabaseError::DatabaseAlreadyOpen) => return Err(Error::InUse),
            // Repairing the file after a crash takes room too.
            Err(_) if self.reserve.release() => return self.open_file(),
            opened => opened.map_err(|cause| in_folder(&cause))?,
        };
        sync_name(&self.folder).map_err(|cause| in_folder(&cause))?;
        Ok(Tables::new(database))
    }

    /// After a failure it takes only what gives room back, until it has rested. Nothing else is ever
    /// written while the reserve is free, or that would soon be used up.
    fn apply(
        &self,
        database: &Tables,
        group: &Group,
        failure: Option<Failure>,
    ) -> Result<Answers, Error> {
        let before = database.get(group.keys())?;
        if let Some(Failure { at, error, .. }) = failure {
            let (edits, answers) = group.apply_when_full(&before, false, &error);
            if at.elapsed() < REST || answers.iter().all(Result::is_ok) {
                return self.write(database, edits).map(|()| answers);
            }
        }
        self.reserve.fill();
        let (edits, answers) = group.apply(&before);
        self.write(database, edits)?;
        if self.record_limit.swap(NO_LIMIT, Relaxed) != NO_LIMIT {
            self.state.write().failure = None;
        }
        Ok(answers)
    }

    fn write(&self, database: &Tables, edits: Edits) -> Result<(), Error> {
        let freed_bytes = edits.freed_bytes;
        database.write(edits).inspect(|()| self.slack.note_freed(freed_bytes))
    }

    /// Closes the file once its readers have finished, which frees its lock.
    fn close(&self, mut database: Arc<Tables>, error: &Error) {
        let reserve_bytes = self.reserve.bytes();
        tracing::warn!(%error, reserve_bytes, "a write to the store failed; its file will be opened again");
        let mut state = self.state.write();
        state.database = None;
        let has_made_room = self.reserve.release();
        state.failure = Some(Failure { at: Instant::now(), error: error.clone(), has_made_room });
        // With no reserve left to free, only a smaller transaction can fit.
        let limit = self.record_limit().min(self.reserve.records());
        self.record_limit.store(if has_made_room { limit } else { limit.div_ceil(2) }, Relaxed);
        while let Err(shared) = Arc::try_unwrap(database) {
            database = shared;
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Commit for Disk {
    fn record_limit(&self) -> usize {
        self.record_limit.load(Relaxed)
    }

    async fn commit(self: Arc<Self>, group: Group) -> Result<Answers, Error> {
        let database = self.database().await?;
        self.blocking(move |disk| {
            let failure = match disk.state.read().failure.clone() {
                Some(last) if !last.has_made_room && last.at.elapsed() < REST => {
                    return Err(last.error);
                }
                failure => failure,
            };
            let outcome = disk.apply(&database, &group, failure);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transactions_shrink_to_fit_the_reserve_and_then_halve_with_each_failure() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::new(folder.path().into(), "owner".into());
        disk.open().unwrap();
        disk.reserve.fill();
        let fail = || {
            disk.close(disk.recover().unwrap(), &Error::failed("no space"));
            disk.record_limit()
        };
        assert_eq!([(); 6].map(|()| fail()), [16, 8, 4, 2, 1, 1]);
        assert_eq!(disk.reserve.bytes(), 0);
    }
}
