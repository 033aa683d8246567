//! Filters of one size, transposed: row `r` holds bit `r` of each, so a lookup reads eight rows.
//!
//! Rows are packed with no padding. That makes a matrix of one column an ordinary filter, and a
//! *band* of 64 rows exactly as many words as there are columns.

use std::{
    array,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{BLOCK_BITS, BLOCK_WORDS, KeyHash, LANES, cpu::prefetch};

/// Bits are only ever set, and no bit vouches for other memory, so relaxed access is enough: a
/// lookup that happens after an insert sees it.
pub(super) struct Matrix {
    blocks: usize,
    width: usize,
    /// The rows, then one spare word so that any 64 bits can be read from two words.
    words: Box<[AtomicU64]>,
}

/// The bit at which each of a key's rows starts.
pub(super) type Rows = [usize; LANES];

impl Matrix {
    /// A matrix of one column.
    pub(super) fn of_filter(blocks: &[[u64; BLOCK_WORDS]]) -> Self {
        let words = blocks.as_flattened().iter().copied().chain([0]).map(AtomicU64::new).collect();
        Self { blocks: blocks.len(), width: 1, words }
    }

    /// A matrix of the chosen columns of `sources`, which all have `blocks` blocks.
    #[inline(always)]
    pub(super) fn merge(blocks: usize, sources: &[(&Self, Vec<usize>)]) -> Self {
        let width = sources.iter().map(|(_, chosen)| chosen.len()).sum();
        let mut words = Vec::with_capacity(blocks * BLOCK_WORDS * width + 1);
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
            words.extend(packed[..width].iter().copied().map(AtomicU64::new));
        }
        words.push(AtomicU64::new(0));
        Self { blocks, width, words: words.into() }
    }

    pub(super) fn blocks(&self) -> usize {
        self.blocks
    }

    pub(super) fn memory(&self) -> usize {
        size_of_val(&*self.words)
    }

    /// `bits` is `hash.bits()`, which is the same for every matrix.
    #[inline(always)]
    pub(super) fn rows(&self, hash: KeyHash, bits: &[u32; LANES]) -> Rows {
        let first = hash.block(self.blocks) * BLOCK_BITS;
        array::from_fn(|lane| (first + bits[lane] as usize) * self.width)
    }

    pub(super) fn insert(&self, column: usize, hash: KeyHash) {
        for bit in self.rows(hash, &hash.bits()).map(|row| row + column) {
            self.words[bit / 64].fetch_or(1 << (bit % 64), Relaxed);
        }
    }

    /// Which of the 64 columns from `first` on are set in every one of `rows`.
    #[inline(always)]
    pub(super) fn matches(&self, rows: &Rows, first: usize) -> u64 {
        let mut matches = u64::MAX >> (first + 64).saturating_sub(self.width);
        for row in rows {
            matches &= self.read(row + first);
        }
        matches
    }

    /// Asks for all the cache lines of `rows` at once.
    #[inline(always)]
    pub(super) fn prefetch(&self, rows: &Rows) {
        const LINE_WORDS: usize = 8;
        let last = self.width.div_ceil(64);
        for row in rows {
            let start = self.words.as_ptr().wrapping_add(row / 64);
            prefetch(start);
            prefetch(start.wrapping_add(last));
            for line in 1..last.div_ceil(LINE_WORDS) {
                prefetch(start.wrapping_add(line * LINE_WORDS));
            }
        }
    }

    /// The 64 bits from `bit` on.
    #[inline(always)]
    fn read(&self, bit: usize) -> u64 {
        let (high, low) = (&self.words[bit / 64 + 1], &self.words[bit / 64]);
        let pair = u128::from(high.load(Relaxed)) << 64 | u128::from(low.load(Relaxed));
        (pair >> (bit % 64)) as u64
    }

    /// Fills `columns` with one word for each column, and some junk after them.
    #[inline(always)]
    fn unpack_band(&self, band: usize, columns: &mut Vec<u64>) {
        columns.clear();
        for first in (0..self.width).step_by(64) {
            let mut square =
                array::from_fn(|row| self.read((64 * band + row) * self.width + first));
            transpose(&mut square);
            columns.extend(square);
        }
    }
}

/// Turns one word for each column into 64 packed rows. `packed` has one spare word.
#[inline(always)]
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
#[inline(always)]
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
