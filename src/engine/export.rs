//! The file that `shardmap export` writes. Every number is big-endian.
//!
//! ```text
//! file  = "shardmap export\n" format:u8 frame* end
//! frame = length:u32 body checksum:u64
//! body  = flags:u8 [position:i64] [expires_at:u64] key_length:u16 key value
//! end   = a frame whose body is 0x80 keys:u64
//! ```
//!
//! A checksum is the XXH3 of its body, seeded with the frame's offset in the file. So a frame that is
//! out of place is refused too, and a file that was cut short has no end.

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::record::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

/// What a file of this release begins with.
pub const HEADER: &[u8; 17] = b"shardmap export\n\x01";

const HAS_POSITION: u8 = 1;
const HAS_EXPIRY: u8 = 2;
const END: u8 = 0x80;
const MAX_BODY_BYTES: usize = 19 + MAX_KEY_BYTES + MAX_VALUE_BYTES;

/// A key with all that an export keeps of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// Within the limit of a key.
    pub key: Bytes,
    /// Within the limit of a value.
    pub value: Bytes,
    /// In Unix milliseconds.
    pub expires_at: Option<u64>,
    /// Unless it follows from the key.
    pub position: Option<i64>,
}

/// What follows the header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// One key.
    Item(Item),
    /// The last frame, with the number of keys before it.
    End(u64),
}

/// Why a file cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    /// It has another header.
    #[error("it is not a file that `shardmap export` has written")]
    Foreign,
    /// A later release wrote it.
    #[error("it has format {0}, and this release reads format 1")]
    Format(u8),
    /// A frame is not as it was written.
    #[error("it is damaged at byte {0}")]
    Damaged(u64),
}

/// Refuses a file that does not begin with `HEADER`.
pub fn check_header(found: &[u8; HEADER.len()]) -> Result<(), Unreadable> {
    match found {
        HEADER => Ok(()),
        [magic @ .., format] if HEADER.starts_with(magic) => Err(Unreadable::Format(*format)),
        _ => Err(Unreadable::Foreign),
    }
}

impl Frame {
    /// Its bytes, for the place `offset` in a file.
    pub fn encode(&self, offset: u64) -> Vec<u8> {
        let mut body = Vec::new();
        match self {
            Self::Item(Item { key, value, expires_at, position }) => {
                body.put_u8(
                    position.map_or(0, |_| HAS_POSITION) | expires_at.map_or(0, |_| HAS_EXPIRY),
                );
                position.inspect(|&position| body.put_i64(position));
                expires_at.inspect(|&expires_at| body.put_u64(expires_at));
                body.put_u16(key.len() as u16);
                body.put_slice(key);
                body.put_slice(value);
            }
            Self::End(keys) => {
                body.put_u8(END);
                body.put_u64(*keys);
            }
        }
        let (length, checksum) = (body.len() as u32, xxh3_64_with_seed(&body, offset));
        [&length.to_be_bytes()[..], &body, &checksum.to_be_bytes()].concat()
    }

    /// How many bytes follow the first four of the frame at `offset`.
    pub fn rest_after(first: [u8; 4], offset: u64) -> Result<usize, Unreadable> {
        match u32::from_be_bytes(first) as usize {
            length @ ..=MAX_BODY_BYTES => Ok(length + size_of::<u64>()),
            _ => Err(Unreadable::Damaged(offset)),
        }
    }

    /// Reads that rest.
    pub fn decode(rest: Bytes, offset: u64) -> Result<Self, Unreadable> {
        let (body, checksum) = rest.split_last_chunk().ok_or(Unreadable::Damaged(offset))?;
        let is_whole = xxh3_64_with_seed(body, offset) == u64::from_be_bytes(*checksum);
        let frame = is_whole.then(|| Self::of_body(rest.slice(..body.len()))).flatten();
        frame.ok_or(Unreadable::Damaged(offset))
    }

    fn of_body(mut body: Bytes) -> Option<Self> {
        let flags = body.try_get_u8().ok()?;
        if flags & !(HAS_POSITION | HAS_EXPIRY) != 0 {
            return (flags == END && body.len() == 8).then(|| Self::End(body.get_u64()));
        }
        let position = (flags & HAS_POSITION != 0).then(|| body.try_get_i64()).transpose().ok()?;
        let expires_at = (flags & HAS_EXPIRY != 0).then(|| body.try_get_u64()).transpose().ok()?;
        let length = usize::from(body.try_get_u16().ok()?);
        let fits = length <= MAX_KEY_BYTES && body.len().checked_sub(length)? <= MAX_VALUE_BYTES;
        let key = fits.then(|| body.split_to(length))?;
        Some(Self::Item(Item { key, value: body, expires_at, position }))
    }
}
