//! Disk space that a folder sets aside, because a copy-on-write file needs room even to shrink.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

const FILE_NAME: &str = "shardmap.reserve";
/// It is this part of the store's file, within these bounds.
const FRACTION: u64 = 16;
const LEAST_BYTES: u64 = 1 << 20;
const MOST_BYTES: u64 = 64 << 20;
/// A generous guess at the pages that are copied to change one record.
const BYTES_PER_RECORD: u64 = 64 << 10;

/// A file of zeros beside the store's. Losing it loses no data.
pub struct Reserve {
    store: PathBuf,
    file: PathBuf,
}

impl Reserve {
    pub fn beside(store: &Path) -> Self {
        Self { store: store.to_owned(), file: store.with_file_name(FILE_NAME) }
    }

    pub fn bytes(&self) -> u64 {
        length(&self.file)
    }

    /// Takes what it lacks, or as much of that as the disk has.
    pub fn fill(&self) {
        let lacking = self.wanted().saturating_sub(self.bytes());
        if lacking > 0 {
            let file = File::options().create(true).append(true).open(&self.file);
            _ = file.and_then(|mut file| io::copy(&mut io::repeat(0).take(lacking), &mut file));
        }
    }

    /// Gives the space back to the disk. False if it had done so already.
    pub fn release(&self) -> bool {
        fs::remove_file(&self.file).is_ok()
    }

    /// How many records one transaction may change within that space.
    pub fn records(&self) -> usize {
        (self.wanted() / BYTES_PER_RECORD) as usize
    }

    pub fn wanted(&self) -> u64 {
        (length(&self.store) / FRACTION).clamp(LEAST_BYTES, MOST_BYTES)
    }
}

fn length(file: &Path) -> u64 {
    fs::metadata(file).map_or(0, |metadata| metadata.len())
}
