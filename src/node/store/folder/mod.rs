//! The embedded store: one redb file in a folder, locked by the process that has it open.

mod disk;
mod file;
mod reserve;
mod tables;

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;

use self::disk::Disk;
use super::{
    Error, Foreign, Identity, Opened, Provenance, Records, Store, async_trait,
    group::{Commit, Mutation, Queue},
};
use crate::engine::{
    Span,
    record::{Record, Version},
};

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
        let limit = self.disk.record_limit();
        if records.len() <= limit {
            return self.queue.submit(change(records)).await;
        }
        let mut versions = Vec::new();
        for piece in records.chunks(limit) {
            versions.extend(self.queue.submit(change(piece.to_vec())).await?);
        }
        Ok(versions)
    }
}

#[async_trait]
impl Store for Folder {
    async fn open(&self) -> Result<Opened, Error> {
        // Changes that were made under the old id must not land under a new one.
        _ = self.queue.submit(Mutation::Put(Vec::new())).await;
        self.disk.blocking(|disk| disk.open()).await
    }

    async fn save_state(&self, state: Bytes) -> Result<(), Error> {
        self.queue.submit(Mutation::SaveState(state)).await.map(drop)
    }

    async fn get(&self, keys: &[Bytes]) -> Result<Vec<Records>, Error> {
        // In place: a cached read takes far less time than a hand-over to another thread.
        self.disk.database().await?.get(keys)
    }

    async fn put(&self, records: Vec<Record>) -> Result<Vec<Version>, Error> {
        self.submit(Mutation::Put, records).await
    }

    async fn scan(
        &self,
        span: Span,
        after: Option<(i64, Bytes)>,
        max_bytes: usize,
    ) -> Result<Vec<Record>, Error> {
        let database = self.disk.database().await?;
        self.disk.blocking(move |_| database.scan(span, after.as_ref(), max_bytes)).await
    }

    async fn purge(&self, records: Vec<Record>) -> Result<(), Error> {
        self.submit(Mutation::Purge, records).await.map(drop)
    }

    async fn provenance(&self) -> Result<Provenance, Error> {
        Ok(Provenance { former: None, owner: self.disk.other_owner() })
    }

    async fn take_over(&self) -> Result<(), Error> {
        let database = self.disk.database().await?;
        self.disk.blocking(move |disk| disk.take_over(&database)).await
    }
}
