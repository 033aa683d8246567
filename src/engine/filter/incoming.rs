//! Reads a filter piece by piece into the form that an index keeps, so that no copy of it is held.

use super::{
    Checksum, FormatError, KeyHash, STRIPES,
    format::{BLOCK_BYTES, Header},
    index::split,
    matrix::Matrix,
};

/// 8 MiB. With more keys than this, the stripes that they wait for are made ahead of their bytes.
const MAX_EARLY_KEYS: usize = 1 << 20;

/// A filter whose bytes are on their way. It takes memory as they come.
#[doc(hidden)]
#[derive(Default)]
pub struct Incoming {
    header: Option<Result<Header, FormatError>>,
    stripes: Vec<Matrix>,
    blocks_read: usize,
    /// The start of the next block, or in the end the checksum. A header is as long as a block.
    rest: Vec<u8>,
    length: u64,
    checksum: Checksum,
    /// Keys whose stripe has yet to come.
    early: Vec<KeyHash>,
}

/// A whole filter, for [`FilterIndex::install`](super::FilterIndex::install).
#[doc(hidden)]
pub struct Arrived(pub(super) Vec<Matrix>);

impl Incoming {
    /// Takes the next bytes.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        let lacking = self.rest.len().next_multiple_of(BLOCK_BYTES) - self.rest.len();
        let (first, bytes) = bytes.split_at(lacking.min(bytes.len()));
        self.rest.extend(first);
        if let Ok(block) = <[u8; BLOCK_BYTES]>::try_from(&self.rest[..]) {
            self.rest.clear();
            self.read(&[block]);
        }
        let (blocks, rest) = bytes.as_chunks();
        self.read(blocks);
        self.rest.extend(rest);
    }

    /// Adds a key that the bytes may lack.
    pub fn insert(&mut self, key: KeyHash) {
        if self.early.len() == MAX_EARLY_KEYS {
            self.add_early_keys();
        }
        let (stripe, hash) = split(key);
        match self.stripes.get(stripe) {
            Some(matrix) => matrix.insert(0, hash),
            None => self.early.push(key),
        }
    }

    /// Checks all that it has read, as [`Filter::from_bytes`](super::Filter::from_bytes) does.
    pub fn finish(mut self) -> Result<Arrived, FormatError> {
        self.header.clone().ok_or(FormatError::NotAFilter)??.check_length(self.length)?;
        if self.rest != self.checksum.to_bytes() {
            return Err(FormatError::Corrupt);
        }
        self.add_early_keys();
        Ok(Arrived(self.stripes))
    }

    fn read(&mut self, mut blocks: &[[u8; BLOCK_BYTES]]) {
        self.checksum.update(blocks.as_flattened());
        if self.header.is_none() {
            self.header = blocks.split_off_first().map(Header::read);
        }
        let Some(Ok(Header { blocks: total, .. })) = self.header else { return };
        let each = total / STRIPES;
        while !blocks.is_empty() && self.blocks_read < total {
            let (stripe, first) = (self.blocks_read / each, self.blocks_read % each);
            if stripe == self.stripes.len() {
                self.stripes.push(Matrix::empty(each, 1));
            }
            let (run, later) = blocks.split_at(blocks.len().min(each - first));
            self.stripes[stripe].add_blocks(first, run);
            (self.blocks_read, blocks) = (self.blocks_read + run.len(), later);
        }
    }

    fn add_early_keys(&mut self) {
        let keys = std::mem::take(&mut self.early);
        // With no header the keys have nowhere to go, and without them the filter must not be used.
        if let Ok(Header { blocks, .. }) = *self.header.get_or_insert(Err(FormatError::NotAFilter))
        {
            self.stripes.resize_with(STRIPES, || Matrix::empty(blocks / STRIPES, 1));
            keys.into_iter().for_each(|key| self.insert(key));
        }
    }
}

impl Arrived {
    /// Adds a key.
    pub fn insert(&self, key: KeyHash) {
        let (stripe, hash) = split(key);
        self.0[stripe].insert(0, hash);
    }
}
