//! Copies keys from `source`s to a `target`, a page at a time.
//!
//! One side is always a router, and the other is a `server` or a `file`. A `checkpoint` lets a run go
//! on after a kill, and `progress` shows it and keeps it to its rate.

pub mod file;
pub mod server;
pub mod source;
pub mod tally;
pub mod target;

mod checkpoint;
mod progress;

use std::{num::NonZeroU64, path::PathBuf};

use anyhow::Result;

pub use self::{checkpoint::Checkpoint, progress::Progress};
use self::{server::Credentials, source::Source, target::Target};
use super::{
    flags::rate,
    output::{self, Output},
};

/// The flags of both verbs.
#[derive(clap::Args)]
pub struct TransferFlags {
    /// How much to copy in a second, or 0 for no limit
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = rate)]
    max_bytes_per_second: u64,
    /// How many keys to copy in a second [default: no limit]
    #[arg(long, value_name = "COUNT")]
    max_keys_per_second: Option<NonZeroU64>,
    /// Note here how far it has come [default: a file in the temporary folder]
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Start over, and do not go on from a run that was cut short
    #[arg(long)]
    pub restart: bool,
    /// Authenticate to the router with the first token in this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Authenticate to Valkey or Redis with the password in this file
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Trust the authorities in this PEM file for rediss:// URLs, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

impl TransferFlags {
    pub fn of_router(&self) -> Credentials<'_> {
        Credentials { secret: self.token_file.as_deref(), authority: self.ca.as_deref() }
    }

    pub fn of_servers(&self) -> Credentials<'_> {
        Credentials { secret: self.password_file.as_deref(), ..self.of_router() }
    }
}

/// Copies what the checkpoint says is left.
pub async fn copy(
    sources: &mut [Source],
    target: &mut Target,
    checkpoint: &mut Checkpoint,
    flags: &TransferFlags,
) -> Result<()> {
    let (done, began) = (checkpoint.saved.tally.seen(), checkpoint.saved.began);
    if checkpoint.is_resumed {
        output::note(&format!(
            "Going on after {done} keys of the run that began at {began:.0}. \
             To copy those again too, add --restart."
        ));
    }
    let mut progress = Progress::new("Copying", flags, done);
    while let Some(source) = sources.get_mut(checkpoint.saved.source) {
        source.rewind(checkpoint.saved.bookmark.clone())?;
        while let Some(page) = sources[checkpoint.saved.source].next(progress.portion()).await? {
            checkpoint.saved.tally.note_skipped(&page);
            for (item, verdict) in page.items.iter().zip(target.put(&page.items).await?) {
                checkpoint.note(item, verdict);
            }
            let seen = checkpoint.saved.tally.seen();
            let total = sources.iter().map(|source| source.estimate(seen)).sum();
            if let Some(bookmark) = sources[checkpoint.saved.source].bookmark()
                && checkpoint.is_due()
            {
                checkpoint.saved.bookmark = Some(bookmark);
                checkpoint.save(target.sync()?)?;
            }
            progress.advance(page.keys(), page.bytes(), total).await;
        }
        (checkpoint.saved.source, checkpoint.saved.bookmark) = (checkpoint.saved.source + 1, None);
        checkpoint.save(target.sync()?)?;
    }
    Ok(())
}
