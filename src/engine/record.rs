//! What a store holds: versioned records, with tombstones for deletes.

use bytes::Bytes;

/// The longest key.
pub const MAX_KEY_BYTES: usize = 4 << 10;
/// The longest value.
pub const MAX_VALUE_BYTES: usize = 1 << 20;

/// Orders the writes to a record: the higher version wins, whichever arrives first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// The writer's clock, raised above every version that it has been told of.
    pub time: u64,
    /// Tells apart writes whose times agree. No two writes share one.
    pub writer: u64,
}

impl Version {
    /// The low bits of a writer, which are no part of the id of its write. The lowest is left to the
    /// tombstone of an expired value, and a primary puts its sequence in the others.
    pub(crate) const SPARE_BITS: u32 = 16;

    /// The id of its write, which stays when a primary raises the version. It is 0 for no client's.
    pub(crate) fn id(self) -> u64 {
        self.writer >> Self::SPARE_BITS
    }

    /// The version just above it.
    pub(crate) fn successor(self) -> Self {
        match self.writer.checked_add(1) {
            Some(writer) => Self { writer, ..self },
            None => self.time.checked_add(1).map_or(self, |time| Self { time, writer: 0 }),
        }
    }
}

/// The state of one key at one position. The two together are its identity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    /// Decides which nodes hold it.
    pub position: i64,
    /// Any bytes, up to [`MAX_KEY_BYTES`].
    pub key: Bytes,
    /// Which write this is.
    pub version: Version,
    /// Up to [`MAX_VALUE_BYTES`]. `None` is a tombstone: it lets a copy and a delete commute.
    pub value: Option<Bytes>,
    /// When it stops being live, in Unix milliseconds. For a tombstone, when it was deleted.
    pub expires_at: Option<u64>,
}

impl Record {
    /// About how much room a store takes for a record, beside its key and value.
    pub(crate) const OVERHEAD_BYTES: usize = 192;

    /// Whether a read at `now_ms` finds it. An expired record counts as a tombstone.
    pub fn is_live(&self, now_ms: u64) -> bool {
        self.value.is_some() && self.expires_at.is_none_or(|expiry| now_ms < expiry)
    }

    /// The bytes of its key and value: what page sizes, rate limits and progress count.
    pub fn size(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, Bytes::len)
    }
}
