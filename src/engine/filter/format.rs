//! A filter as bytes. `docs/internals/filters.md` has the layout.

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::{BLOCK_BITS, Filter, STRIPES, sizing::MAX_BLOCKS};

const MAGIC: [u8; 4] = *b"SMBF";
const VERSION: u16 = 1;
/// The header's number for 64-bit XXH3 with seed 0.
const HASH_XXH3_64: u16 = 1;
const HEADER_BYTES: usize = 32;
pub(super) const BLOCK_BYTES: usize = BLOCK_BITS / 8;
const CHECKSUM_BYTES: usize = 8;

/// Why bytes are not a filter that this version can use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants and their fields")]
pub enum FormatError {
    #[error("not a filter: it does not start with a filter's header")]
    NotAFilter,
    #[error("the filter has format version {0}, and only version {VERSION} is known")]
    UnknownVersion(u16),
    #[error("the filter uses hash {0}, and only hash {HASH_XXH3_64} (XXH3-64) is known")]
    UnknownHash(u16),
    #[error(
        "the filter has {0} blocks, not a multiple of {STRIPES} from {STRIPES} to {MAX_BLOCKS}"
    )]
    BadBlockCount(u64),
    #[error("the filter has {found} bytes, and its header calls for {expected}")]
    WrongLength { expected: u64, found: u64 },
    #[error("the filter's checksum does not match its contents")]
    Corrupt,
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) blocks: usize,
    capacity: u64,
    keys: u64,
}

/// Works out the last bytes of a filter from the [pieces](Filter::piece) before them.
#[doc(hidden)]
#[derive(Default)]
pub struct Checksum(Xxh3Default);

impl Filter {
    /// The header, the blocks and a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (mut bytes, _) = self.piece(0, usize::MAX);
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    /// At most `limit` of those bytes from `offset` on, and whether only the checksum follows them.
    /// Give multiples of 32.
    #[doc(hidden)]
    pub fn piece(&self, offset: usize, limit: usize) -> (Vec<u8>, bool) {
        let block_at =
            |at: usize| (at.saturating_sub(HEADER_BYTES) / BLOCK_BYTES).min(self.blocks.len());
        let (first, end) = (block_at(offset), block_at(offset.saturating_add(limit)));
        let words = self.blocks[first..end].as_flattened();
        let mut bytes = Vec::with_capacity(HEADER_BYTES + size_of_val(words) + CHECKSUM_BYTES);
        if offset == 0 {
            bytes.extend(MAGIC);
            bytes.extend(VERSION.to_le_bytes());
            bytes.extend(HASH_XXH3_64.to_le_bytes());
            bytes.extend((self.blocks.len() as u64).to_le_bytes());
            bytes.extend(self.capacity.to_le_bytes());
            bytes.extend(self.keys.to_le_bytes());
        }
        let start = bytes.len();
        bytes.resize(start + size_of_val(words), 0);
        for (place, word) in bytes[start..].as_chunks_mut().0.iter_mut().zip(words) {
            *place = word.to_le_bytes();
        }
        (bytes, end == self.blocks.len())
    }

    /// Reads what [`Filter::to_bytes`] wrote. It allocates no more than the length of `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        let (header, rest) = bytes.split_first_chunk().ok_or(FormatError::NotAFilter)?;
        let header = Header::read(header)?;
        header.check_length(bytes.len() as u64)?;
        // A lost bit would be a key that is wrongly not found.
        let (blocks, checksum) = rest.as_chunks::<8>().0.as_chunks();
        if checksum != [xxh3_64(&bytes[..bytes.len() - CHECKSUM_BYTES]).to_le_bytes()] {
            return Err(FormatError::Corrupt);
        }
        let blocks = blocks.iter().map(|block| block.map(u64::from_le_bytes)).collect();
        Ok(Self { blocks, capacity: header.capacity, keys: header.keys })
    }
}

impl Header {
    pub(super) fn read(bytes: &[u8; HEADER_BYTES]) -> Result<Self, FormatError> {
        let (words, _) = bytes.as_chunks::<8>();
        check_kind(words[0])?;
        let [blocks, capacity, keys] = [1, 2, 3].map(|word| u64::from_le_bytes(words[word]));
        if !(1..=MAX_BLOCKS as u64).contains(&blocks) || !blocks.is_multiple_of(STRIPES as u64) {
            return Err(FormatError::BadBlockCount(blocks));
        }
        Ok(Self { blocks: blocks as usize, capacity, keys })
    }

    pub(super) fn check_length(self, found: u64) -> Result<(), FormatError> {
        let expected =
            (HEADER_BYTES + CHECKSUM_BYTES) as u64 + self.blocks as u64 * BLOCK_BYTES as u64;
        if found == expected { Ok(()) } else { Err(FormatError::WrongLength { expected, found }) }
    }
}

impl Checksum {
    /// Takes the next piece.
    pub fn update(&mut self, piece: &[u8]) {
        self.0.update(piece);
    }

    /// What follows the last piece.
    pub fn to_bytes(&self) -> [u8; CHECKSUM_BYTES] {
        self.0.digest().to_le_bytes()
    }
}

fn check_kind([magic @ .., v0, v1, h0, h1]: [u8; 8]) -> Result<(), FormatError> {
    match (magic, u16::from_le_bytes([v0, v1]), u16::from_le_bytes([h0, h1])) {
        (MAGIC, VERSION, HASH_XXH3_64) => Ok(()),
        (MAGIC, VERSION, hash) => Err(FormatError::UnknownHash(hash)),
        (MAGIC, version, _) => Err(FormatError::UnknownVersion(version)),
        _ => Err(FormatError::NotAFilter),
    }
}
