//! Filters of one size, transposed: row `r` holds bit `r` of each, so a lookup reads eight rows.
//!
//! Rows are packed with no padding. That makes a matrix of one column an ordinary filter, and a
//! *band* of 64 rows exactly as many words as there are columns.

use std::{
    array,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{
    BLOCK_WORDS, KeyHash, LANES, candidates::low_bits, format::BLOCK_BYTES, prefetch::prefetch,
};

/// Bits are only ever set, and no bit vouches for other memory, so relaxed access is enough: a
/// lookup that happens after an insert sees it. Clones share their bits.
#[derive(Clone)]
pub(super) struct Matrix {
    blocks: usize,
    width: usize,
    /// The rows, then one spare word so that any 64 bits can be read from two words.
    words: Arc<[AtomicU64]>,
}

/// A key's eight rows in one matrix.
pub(super) struct Rows<'a> {
    /// The matrix from the key's block on.
    words: &'a [AtomicU64],
    /// The bit at which each row starts.
    starts: [u32; LANES],
    width: usize,
}

impl Matrix {
    pub(super) fn empty(blocks: usize, width: usize) -> Self {
        let words = (0..blocks * BLOCK_WORDS * width + 1).map(|_| AtomicU64::new(0)).collect();
        Self { blocks, width, words }
    }

    /// A matrix of one column.
    pub(super) fn of_filter(blocks: &[[u64; BLOCK_WORDS]]) -> Self {
        let words = blocks.as_flattened().iter().copied().chain([0]).map(AtomicU64::new).collect();
        Self { blocks: blocks.len(), width: 1, words }
    }

    /// A matrix of the chosen columns of `sources`, which all have `blocks` blocks.
    pub(super) fn merge(blocks: usize, sources: &[(&Self, Vec<usize>)]) -> Self {
        let width = sources.iter().map(|(_, chosen)| chosen.len()).sum();
        let Self { words, .. } = Self::empty(blocks, width);
        let (mut columns, mut unpacked) = (Vec::with_capacity(width), Vec::new());
        let mut packed = vec![0; width + 1];
        for band in 0..blocks * BLOCK_WORDS {
            columns.clear();
            for (source, chosen) in sources {
                if source.width == 1 {
                    columns.push(source.words[band].load(Relaxed));
                } else {
                    source.unpack_band(band, &mut unpacked);
                    columns.extend(chosen.iter().map(|&column| unpacked[column]));
                }
            }
            pack_band(&columns, &mut packed);
            for (word, &bits) in words[band * width..].iter().zip(&packed[..width]) {
                word.store(bits, Relaxed);
            }
        }
        Self { blocks, width, words }
    }

    /// Sets the bits of `blocks` from the block `first` on, in one column that nothing else writes.
    pub(super) fn add_blocks(&self, first: usize, blocks: &[[u8; BLOCK_BYTES]]) {
        let (words, _) = blocks.as_flattened().as_chunks();
        for (word, bytes) in self.words[first * BLOCK_WORDS..].iter().zip(words) {
            word.store(word.load(Relaxed) | u64::from_le_bytes(*bytes), Relaxed);
        }
    }

    /// The same for its clones, and for no other matrix while it lives.
    pub(super) fn id(&self) -> usize {
        self.words.as_ptr().addr()
    }

    pub(super) fn blocks(&self) -> usize {
        self.blocks
    }

    pub(super) fn memory(&self) -> usize {
        size_of_val(&*self.words)
    }

    #[inline(always)]
    pub(super) fn rows(&self, hash: KeyHash) -> Rows<'_> {
        let words = &self.words[hash.block(self.blocks) * BLOCK_WORDS * self.width..];
        Rows { words, starts: hash.bits().map(|bit| bit * self.width as u32), width: self.width }
    }

    pub(super) fn insert(&self, column: usize, hash: KeyHash) {
        let rows = self.rows(hash);
        for bit in rows.starts.map(|start| start as usize + column) {
            rows.words[bit / 64].fetch_or(1 << (bit % 64), Relaxed);
        }
    }

    /// Fills `columns` with one word for each column, and some junk after them.
    fn unpack_band(&self, band: usize, columns: &mut Vec<u64>) {
        columns.clear();
        for first in (0..self.width).step_by(64) {
            let mut square =
                array::from_fn(|row| read(&self.words, (64 * band + row) * self.width + first));
            transpose(&mut square);
            columns.extend(square);
        }
    }
}

impl Rows<'_> {
    /// Which of the 64 columns from `first` on are set in every row.
    #[inline(always)]
    pub(super) fn matches(&self, first: usize) -> u64 {
        let mut matches = low_bits(self.width - first);
        for start in self.starts {
            matches &= read(self.words, start as usize + first);
        }
        matches
    }

    /// Asks for the rows' cache lines, all at once.
    #[inline(always)]
    pub(super) fn prefetch(&self) {
        const LINE_BITS: usize = 512;
        let touch = |bit: usize| prefetch(self.words.as_ptr().wrapping_add(bit / 64));
        if self.width <= 4 {
            // Rows this narrow share their lines.
            let last = self.starts[LANES - 1] as usize + 64;
            [self.starts[0] as usize, last / 2, last].into_iter().for_each(touch);
            return;
        }
        let mut offset = self.width.next_multiple_of(64);
        self.starts.iter().for_each(|&start| touch(start as usize));
        loop {
            self.starts.iter().for_each(|&start| touch(start as usize + offset));
            if offset <= LINE_BITS {
                break;
            }
            offset -= LINE_BITS;
        }
    }
}

/// The 64 bits from `bit` on.
#[inline(always)]
fn read(words: &[AtomicU64], bit: usize) -> u64 {
    let (high, low) = (&words[bit / 64 + 1], &words[bit / 64]);
    let pair = u128::from(high.load(Relaxed)) << 64 | u128::from(low.load(Relaxed));
    (pair >> (bit % 64)) as u64
}

/// Turns one word for each column into 64 packed rows. `packed` has one spare word.
fn pack_band(columns: &[u64], packed: &mut [u64]) {
    packed.fill(0);
    for (chunk, first) in columns.chunks(64).zip((0..).step_by(64)) {
        let mut square = [0; 64];
        square[..chunk.len()].copy_from_slice(chunk);
        transpose(&mut square);
        for (row, bits) in square.into_iter().enumerate() {
            let bit = row * columns.len() + first;
            let pair = u128::from(bits) << (bit % 64);
            packed[bit / 64] |= pair as u64;
            packed[bit / 64 + 1] |= (pair >> 64) as u64;
        }
    }
}

/// Transposes 64 by 64 bits, by swapping the off-diagonal quarters of ever smaller squares.
fn transpose(square: &mut [u64; 64]) {
    swap_quarters::<32>(square);
    swap_quarters::<16>(square);
    swap_quarters::<8>(square);
    swap_quarters::<4>(square);
    swap_quarters::<2>(square);
    swap_quarters::<1>(square);
}

#[inline(always)]
fn swap_quarters<const SIDE: usize>(square: &mut [u64; 64]) {
    // SIDE ones, SIDE zeros, and so on.
    let low_halves = u64::MAX / ((1 << SIDE) + 1);
    for rows in square.chunks_exact_mut(2 * SIDE) {
        let (upper, lower) = rows.split_at_mut(SIDE);
        for (upper, lower) in upper.iter_mut().zip(lower) {
            let differing = (*upper >> SIDE ^ *lower) & low_halves;
            *upper ^= differing << SIDE;
            *lower ^= differing;
        }
    }
}
