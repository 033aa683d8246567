//! A filter as bytes. `docs/internals/filters.md` has the layout.

use xxhash_rust::xxh3::xxh3_64;

use super::{BLOCK_BITS, Filter, STRIPES, sizing::MAX_BLOCKS};

const MAGIC: [u8; 4] = *b"SMBF";
const VERSION: u16 = 1;
/// The header's number for 64-bit XXH3 with seed 0.
const HASH_XXH3_64: u16 = 1;
const HEADER_BYTES: usize = 32;
const BLOCK_BYTES: usize = BLOCK_BITS / 8;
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

impl Filter {
    /// The header, the blocks and a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + self.memory() + CHECKSUM_BYTES);
        bytes.extend(MAGIC);
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend(HASH_XXH3_64.to_le_bytes());
        bytes.extend((self.blocks.len() as u64).to_le_bytes());
        bytes.extend(self.capacity.to_le_bytes());
        bytes.extend(self.keys.to_le_bytes());
        bytes.extend(self.blocks.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what [`Filter::to_bytes`] wrote. It allocates no more than the length of `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        let (words, _) = bytes.as_chunks::<8>();
        let Some((&[kind, blocks, capacity, keys], rest)) = words.split_first_chunk() else {
            return Err(FormatError::NotAFilter);
        };
        check_kind(kind)?;
        let [blocks, capacity, keys] = [blocks, capacity, keys].map(u64::from_le_bytes);
        if !(1..=MAX_BLOCKS as u64).contains(&blocks) || !blocks.is_multiple_of(STRIPES as u64) {
            return Err(FormatError::BadBlockCount(blocks));
        }
        let expected = (HEADER_BYTES + CHECKSUM_BYTES) as u64 + blocks * BLOCK_BYTES as u64;
        if bytes.len() as u64 != expected {
            return Err(FormatError::WrongLength { expected, found: bytes.len() as u64 });
        }
        // A lost bit would be a key that is wrongly not found.
        let (blocks, checksum) = rest.as_chunks();
        if checksum != [xxh3_64(&bytes[..bytes.len() - CHECKSUM_BYTES]).to_le_bytes()] {
            return Err(FormatError::Corrupt);
        }
        let blocks = blocks.iter().map(|block| block.map(u64::from_le_bytes)).collect();
        Ok(Self { blocks, capacity, keys })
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
