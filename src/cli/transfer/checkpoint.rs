//! How far a run has come, so that the same command goes on from there after a kill.

use std::{
    fs::{self, OpenOptions},
    io::{ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shardmap::engine::export::Item;
use xxhash_rust::xxh3::xxh3_64;

use super::{TransferFlags, server::Server, source::Source, tally::Tally, target::Verdict};
use crate::cli::output;

const FORMAT_VERSION: u32 = 1;
const WITNESSES: usize = 32;
const INTERVAL: Duration = Duration::from_millis(500);

pub struct Checkpoint {
    pub path: PathBuf,
    pub saved: Saved,
    pub is_resumed: bool,
    saved_at: Instant,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    format_version: u32,
    /// The sources and the target, as they were when it began.
    parties: Vec<String>,
    pub began: Timestamp,
    /// How many sources are done, and where it is in the next.
    pub source: usize,
    pub bookmark: Option<String>,
    /// The length of the file that it writes.
    pub written: u64,
    pub tally: Tally,
    /// Some of the first keys that it has stored. A server that lacks one may have been emptied.
    witnesses: Vec<Vec<u8>>,
}

impl Saved {
    fn new(parties: Vec<String>) -> Self {
        Self { format_version: FORMAT_VERSION, parties, began: Timestamp::now(), ..Self::default() }
    }
}

impl Checkpoint {
    /// The checkpoint of an earlier run between these very parties, or else a new one.
    pub fn open(sources: &[Source], target: String, flags: &TransferFlags) -> Result<Self> {
        let parties = sources.iter().map(Source::identity).chain([Ok(target)]);
        let parties: Vec<_> = parties.collect::<Result<_>>()?;
        let path = flags.checkpoint.clone().unwrap_or_else(|| {
            let digest = xxh3_64(parties.join("\n").as_bytes());
            std::env::temp_dir().join(format!("shardmap-{digest:016x}.checkpoint"))
        });
        let read = || match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => {
                let saved: Saved = serde_json::from_slice(&bytes?).context(
                    "it is another kind of file, or damaged: name another, or remove it",
                )?;
                ensure!(saved.format_version == FORMAT_VERSION, "a later release has written it");
                Ok(Some(saved))
            }
        };
        let earlier =
            read().with_context(|| format!("cannot use the checkpoint {}", path.display()))?;
        let earlier = earlier.filter(|earlier| earlier.parties == parties && !flags.restart);
        let is_resumed = earlier.is_some();
        let saved = earlier.unwrap_or(Saved::new(parties));
        Ok(Self { path, saved, is_resumed, saved_at: Instant::now() })
    }

    /// Starts over if the target has lost what the earlier run stored.
    pub async fn check_against(&mut self, target: &Server) -> Result<()> {
        let witnesses = self.saved.witnesses.iter().map(|key| key.clone().into()).collect();
        if !target.declined("EXISTS", witnesses).await?.is_empty() {
            output::note("Starting over, as the target lacks keys of the run that was cut short.");
            (self.saved, self.is_resumed) = (Saved::new(self.saved.parties.clone()), false);
        }
        Ok(())
    }

    pub fn note(&mut self, item: &Item, verdict: Verdict) {
        let Saved { tally, witnesses, .. } = &mut self.saved;
        tally.note(item, verdict);
        if verdict == Verdict::Stored && witnesses.len() < WITNESSES {
            witnesses.push(item.key.to_vec());
        }
    }

    pub fn is_due(&self) -> bool {
        self.saved_at.elapsed() >= INTERVAL
    }

    /// Replaces the file in one step.
    pub fn save(&mut self, written: u64) -> Result<()> {
        (self.saved.written, self.saved_at) = (written, Instant::now());
        let draft = self.path.with_added_extension("new");
        let save = || {
            _ = fs::remove_file(&draft);
            let mut file =
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
            file.write_all(&serde_json::to_vec(&self.saved)?)?;
            file.sync_all()?;
            fs::rename(&draft, &self.path)
        };
        save().with_context(|| format!("cannot write {}; see --checkpoint", self.path.display()))
    }

    /// The run is over, so the next starts anew.
    pub fn finish(self) -> Result<Tally> {
        fs::remove_file(&self.path)
            .with_context(|| format!("cannot remove {}", self.path.display()))?;
        Ok(self.saved.tally)
    }
}
