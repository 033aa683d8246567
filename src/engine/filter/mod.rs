//! Split-block Bloom filters, and an index that asks many of them at once.
//!
//! ```
//! use shardmap::engine::filter::{Filter, FilterIndex, KeyHash};
//!
//! let key = KeyHash::of(b"user:7");
//! let mut filter = Filter::new(1000, 0.01);
//! let index = FilterIndex::default();
//! index.replace(0, &filter);
//! filter.insert(key);
//! index.replace(1, &filter);
//! assert_eq!(index.lookup(key).below(2).collect::<Vec<_>>(), [1]);
//! ```

mod candidates;
mod format;
mod incoming;
mod index;
mod matrix;
mod prefetch;
mod sizing;
mod stripe;

use std::fmt;

pub use self::{
    candidates::Candidates,
    format::{Checksum, FormatError},
    incoming::{Arrived, Incoming},
    index::FilterIndex,
    sizing::Sizing,
};

/// A filter's blocks come in this many equal runs, which an index keeps apart.
const STRIPES: usize = 64;

/// A key sets one bit in each of a block's eight 32-bit lanes.
const LANES: usize = 8;
const BLOCK_BITS: usize = 32 * LANES;
const BLOCK_WORDS: usize = BLOCK_BITS / 64;

/// The multipliers of Parquet's split-block filter, one for each lane.
const SALTS: [u32; LANES] = [
    0x47b6_137b,
    0x4497_4d91,
    0x8824_ad5b,
    0xa2b7_289d,
    0x7054_95c7,
    0x2df1_424b,
    0x9efc_4947,
    0x5c6b_fb31,
];

/// A key's hash: computed once, and good for every filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyHash(pub u64);

impl KeyHash {
    /// The 64-bit XXH3 of `key`, with seed 0.
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(key))
    }

    /// Which of `blocks` blocks holds the key.
    #[inline(always)]
    fn block(self, blocks: usize) -> usize {
        (((self.0 >> 32) * blocks as u64) >> 32) as usize
    }

    /// Which bits of its block the key sets.
    #[inline(always)]
    fn bits(self) -> [u32; LANES] {
        std::array::from_fn(|lane| {
            32 * lane as u32 + ((self.0 as u32).wrapping_mul(SALTS[lane]) >> 27)
        })
    }
}

/// A set of keys that may wrongly say yes, but never wrongly says no.
#[derive(Clone, PartialEq, Eq)]
pub struct Filter {
    blocks: Vec<[u64; BLOCK_WORDS]>,
    capacity: u64,
    keys: u64,
}

impl Filter {
    /// An empty filter that wrongly says yes at no more than `rate` with up to `capacity` keys.
    ///
    /// It takes from 2 KiB to 4 GiB, and `rate` is brought into 10⁻⁹ to 0.5.
    pub fn new(capacity: u64, rate: f64) -> Self {
        let blocks = vec![[0; BLOCK_WORDS]; sizing::blocks_for(capacity, rate)];
        Self { blocks, capacity, keys: 0 }
    }

    /// Adds a key. Returns false if the filter already said yes to it.
    #[inline]
    pub fn insert(&mut self, hash: KeyHash) -> bool {
        let block = hash.block(self.blocks.len());
        let mut added = 0;
        for (word, mask) in self.blocks[block].iter_mut().zip(mask(hash)) {
            added |= mask & !*word;
            *word |= mask;
        }
        self.keys = self.keys.saturating_add(u64::from(added != 0));
        added != 0
    }

    /// Whether the key may have been added.
    #[inline]
    pub fn contains(&self, hash: KeyHash) -> bool {
        let block = &self.blocks[hash.block(self.blocks.len())];
        block.iter().zip(mask(hash)).fold(0, |missing, (word, mask)| missing | (mask & !word)) == 0
    }

    /// How many distinct keys were added, less the few that it already said yes to.
    pub fn keys(&self) -> u64 {
        self.keys
    }

    /// Whether it has outgrown its capacity, and must be rebuilt larger to keep its rate.
    pub fn is_full(&self) -> bool {
        self.keys > self.capacity
    }

    /// The bytes that its bits take.
    pub fn memory(&self) -> usize {
        size_of_val(self.blocks.as_slice())
    }
}

/// A block with only this key's bits.
#[inline(always)]
fn mask(hash: KeyHash) -> [u64; BLOCK_WORDS] {
    let bits = hash.bits();
    std::array::from_fn(|word| 1 << (bits[2 * word] % 64) | 1 << (bits[2 * word + 1] % 64))
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter")
            .field("blocks", &self.blocks.len())
            .field("capacity", &self.capacity)
            .field("keys", &self.keys)
            .finish()
    }
}
