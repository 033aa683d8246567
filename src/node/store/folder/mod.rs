//! The embedded store: one redb file in a folder, locked by the process that has it open.

mod disk;
mod file;
mod reserve;
mod slack;
mod tables;

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;

use self::disk::Disk;
use super::{
    Entry, Error, Foreign, Identity, Opened, Provenance, Records, Slot, Store, async_trait,
    group::{Commit, Mutation, Queue, keys_of},
};
use crate::engine::{
    Span,
    record::{Record, Version},
};

/// This much is read in place, since a cached read takes less time than a hand-over to another thread.
const IN_PLACE_BYTES: usize = 256 << 10;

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
        let disk = Arc::new(Disk::new(folder, identity.to_string()));
        disk.blocking(|disk| disk.open()).await?;
        if let Some(owner) = disk.other_owner().filter(|_| foreign == Foreign::Refuse) {
            return Err(Error::Unsuitable(format!(
                "the folder holds the data of {owner:?}, not {:?}; give each node its own",
                identity.to_string()
            )));
        }
        Ok(Self { queue: Queue::new(&disk), disk })
    }

    async fn submit(
        &self,
        change: fn(Vec<Record>) -> Mutation,
        records: Vec<Record>,
    ) -> Result<Vec<Version>, Error> {
        let slots = self.get_within(&keys_of(&records), 0).await?.into_iter();
        let slot_bytes = slots.map(|slot| if let Slot::Withheld(bytes) = slot { bytes } else { 0 });
        self.queue.apply(change, records, slot_bytes.collect(), self.disk.record_limit()).await
    }
}

#[async_trait]
impl Store for Folder {
    async fn open(&self) -> Result<Opened, Error> {
        // Changes that were made under the old id must not land under a new one.
        self.queue.flush().await;
        self.disk.blocking(|disk| disk.open()).await
    }

    async fn save_state(&self, state: Bytes) -> Result<(), Error> {
        self.queue.save_state(state).await
    }

    async fn get(&self, keys: &[Bytes]) -> Result<Vec<Records>, Error> {
        self.disk.database().await?.get(keys)
    }

    async fn get_within(&self, keys: &[Bytes], max_bytes: usize) -> Result<Vec<Slot>, Error> {
        let database = self.disk.database().await?;
        let mut slots = Vec::new();
        if max_bytes <= IN_PLACE_BYTES {
            slots = database.get_within(keys, max_bytes, IN_PLACE_BYTES)?;
        }
        if slots.len() < keys.len() {
            let rest = keys[slots.len()..].to_vec();
            let read = move |_: &_| database.get_within(&rest, max_bytes, usize::MAX);
            slots.extend(self.disk.blocking(read).await?);
        }
        Ok(slots)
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
        let database = self.disk.database().await?;
        self.disk.blocking(move |_| database.scan(span, after.as_ref(), max_bytes)).await
    }

    async fn scan_keys(&self, span: Span, after: Option<Entry>) -> Result<Vec<Entry>, Error> {
        let database = self.disk.database().await?;
        self.disk.blocking(move |_| database.scan_keys(span, after.as_ref())).await
    }

    async fn purge(&self, records: Vec<Record>) -> Result<(), Error> {
        self.submit(Mutation::Purge, records).await.map(drop)
    }

    async fn room(&self) -> Result<Option<u64>, Error> {
        self.disk.blocking(Disk::room).await.map(Some)
    }

    async fn provenance(&self) -> Result<Provenance, Error> {
        Ok(Provenance { former: None, owner: self.disk.other_owner() })
    }

    async fn take_over(&self) -> Result<(), Error> {
        let database = self.disk.database().await?;
        self.disk.blocking(move |disk| disk.take_over(&database)).await
    }
}
