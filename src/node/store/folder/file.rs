//! Opens a redb file, and commits to it so that opening it after a crash need not read it all.

use std::{cell::Cell, path::Path, rc::Rc, time::Instant};

use redb::{CompactionMode, Database, DatabaseError, WriteTransaction};

use crate::node::store::Error;

/// For reads and for the pages that a transaction changes. The kernel caches the rest.
const CACHE_BYTES: usize = 64 << 20;

pub fn open(file: &Path) -> Result<Database, DatabaseError> {
    let (database, was_repaired) = open_or_repair(file)?;
    // Without a commit, the next crash would cost another repair.
    if was_repaired && let Err(error) = record_free_pages(&database) {
        // Once a write has failed, as on a full disk, redb refuses everything.
        tracing::warn!(%error, "cannot record the repair; opening the store without that");
        drop(database);
        return Ok(open_or_repair(file)?.0);
    }
    Ok(database)
}

fn open_or_repair(file: &Path) -> Result<(Database, bool), DatabaseError> {
    let bytes = file.metadata().map_or(0, |metadata| metadata.len());
    let repair_began = Rc::new(Cell::new(None));
    let began = repair_began.clone();
    let database = Database::builder()
        .set_cache_size(CACHE_BYTES)
        .set_repair_callback(move |_| {
            if began.get().is_none() {
                tracing::warn!(bytes, "repairing the store after a crash, which reads all of it");
                began.set(Some(Instant::now()));
            }
        })
        .create(file)?;
    if let Some(began) = repair_began.get() {
        tracing::info!(took = ?began.elapsed(), "repaired the store");
    }
    Ok((database, repair_began.get().is_some()))
}

fn record_free_pages(database: &Database) -> Result<(), Error> {
    begin_write(database)?.commit().map_err(Error::failed)
}

/// Gives the free pages back to the disk, if those in use take at most `bytes`. True if it did.
pub fn compact_if_within(database: &mut Database, bytes: u64) -> Result<bool, Error> {
    tracing::warn!("looking for room inside the store, which serves nothing meanwhile");
    let began = Instant::now();
    let stats = begin_write(database)?.stats()?;
    let bytes_in_use = stats.allocated_pages() * stats.page_size() as u64;
    if bytes_in_use > bytes {
        tracing::info!(bytes_in_use, took = ?began.elapsed(), "too few of its pages are free");
        return Ok(false);
    }
    // Packing half-empty pages too would need room for a copy of them.
    database.compact(CompactionMode::Balanced).map_err(Error::failed)?;
    // Compaction does not record which pages are free, so a crash would now cost a repair.
    record_free_pages(database)?;
    tracing::info!(bytes_in_use, took = ?began.elapsed(), "compacted the store");
    Ok(true)
}

/// The commit records which pages are free. That costs it a second `fsync`.
pub fn begin_write(database: &Database) -> Result<WriteTransaction, Error> {
    let mut transaction = database.begin_write().map_err(Error::failed)?;
    transaction.set_quick_repair(true);
    Ok(transaction)
}
