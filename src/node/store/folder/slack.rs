//! The space that deletes have left inside a folder's file, which the disk still counts as used.
//!
//! redb reuses it, but not for a value that is larger than any gap, and it may prefer a page that it
//! has never written. On a full disk such a write fails at every try, however empty the store is.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::tables::Tables;
use crate::node::store::Error;

/// Reads stop for a compaction, so it has to give back a quarter of the file.
const FRACTION: u64 = 4;
/// The rest after a first try that gives nothing back, beside ten times as long as that took.
const LEAST_REST: Duration = Duration::from_secs(4);
/// Later rests double, up to this many times the first.
const MOST_RESTS: u32 = 64;
/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

pub struct Slack {
    store: PathBuf,
    peak: Mutex<Peak>,
    /// When the last try ended, and how long the next must wait, if it gave nothing back.
    rest: Mutex<Option<(Instant, Duration)>>,
}

/// The last time that the records were at their largest, since the node started.
struct Peak {
    file_bytes: u64,
    freed_since: u64,
}

impl Slack {
    pub fn within(store: PathBuf) -> Self {
        let peak = Peak { file_bytes: 0, freed_since: 0 };
        let slack = Self { store, peak: peak.into(), rest: Mutex::default() };
        slack.note_freed(0);
        slack
    }

    /// A write has freed this many bytes of records, or added them if negative.
    pub fn note_freed(&self, bytes: i64) {
        let mut peak = self.peak.lock();
        peak.freed_since = peak.freed_since.saturating_add_signed(bytes);
        if peak.freed_since == 0 {
            peak.file_bytes = self.file_bytes();
        }
    }

    /// Compacts the file, if that gives a disk with only this much `room` enough back.
    pub fn reclaim(&self, database: &mut Tables, room: u64) -> Result<(), Error> {
        let (mut rest, began, file_bytes) = (self.rest.lock(), Instant::now(), self.file_bytes());
        let is_resting = rest.is_some_and(|(since, length)| since.elapsed() < length);
        if is_resting || self.estimate() <= room.max(file_bytes / FRACTION) {
            return Ok(());
        }
        // A page stays in use while one record is on it, and that may be a tombstone that goes soon.
        let outcome = database.compact_if_within(file_bytes - file_bytes / FRACTION);
        let first = LEAST_REST + 10 * began.elapsed();
        let length = rest.map_or(first, |(_, length)| (2 * length).min(MOST_RESTS * first));
        *rest = (!matches!(outcome, Ok(true))).then(|| (Instant::now(), length));
        outcome.map(drop).inspect_err(|error| tracing::warn!(%error, "cannot compact the store"))
    }

    /// Cheap, whereas counting the pages in use reads the whole file.
    fn estimate(&self) -> u64 {
        let peak = self.peak.lock();
        self.file_bytes().saturating_sub(peak.file_bytes.saturating_sub(peak.freed_since))
    }

    /// The file is sparse, so its length says little.
    fn file_bytes(&self) -> u64 {
        fs::metadata(&self.store).map_or(0, |file| file.blocks() * BLOCK_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn it_is_what_deletes_have_freed_and_what_the_file_has_grown_by_all_the_same() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let slack = Slack::within(file.path().into());
        let mut mib_after = |freed_mib: i64, grown_mib: usize| {
            let noise = Vec::from_iter((0..grown_mib << 20).map(|_| rand::random::<u8>()));
            file.write_all(&noise).and_then(|()| file.as_file().sync_all()).unwrap();
            slack.note_freed(freed_mib << 20);
            (slack.estimate() as f64 / f64::from(1 << 20)).round() as u64
        };
        assert_eq!(mib_after(-5, 8), 0, "overhead is no slack");
        assert_eq!(mib_after(4, 0), 4);
        assert_eq!(mib_after(-2, 0), 2);
        assert_eq!(mib_after(-1, 2), 3);
    }
}
