//! The first owners of every position, in a table that a lookup reads at one place.
//!
//! It is an ordered hash table with linear probing. The top bits of a position are its *home* slot.
//! Each point lies at or just after its home, and an empty slot repeats the next point. A lookup
//! starts at the position's home, and takes the first entry that is not below the position.

use std::{array, hint::cold_path};

use itertools::Itertools;

use super::Node;

/// How many owners an entry holds.
pub(super) const OWNERS: usize = 3;
const NODE_BITS: usize = 10;
/// With more nodes than this, their indexes do not fit in an entry.
pub(super) const MAX_NODES: usize = 1 << NODE_BITS;

/// The more homes are free, the fewer steps a lookup takes.
const FEWEST_HOMES_PER_POINT: usize = 2;
const MOST_HOMES_PER_POINT: usize = 16;
/// A table with more homes outgrows the processor's cache, which costs more than the steps do.
const CACHED_HOMES: usize = 1 << 16;

#[derive(Clone, Copy)]
#[repr(align(8))]
pub(super) struct Entry {
    position: u32,
    /// Node indexes, the most preferred lowest.
    owners: u32,
}

impl Entry {
    pub(super) fn new(position: u32, owners: &[u32]) -> Self {
        let owners = owners.iter().rev().fold(0, |packed, node| packed << NODE_BITS | node);
        Self { position, owners }
    }
}

#[derive(Clone)]
pub(super) struct Directory {
    /// Every index that fits in an entry has one, so a lookup checks none.
    names: Box<[Box<str>; MAX_NODES]>,
    /// How many of a position's bits do not count towards its home.
    low_bits: u32,
    entries: Vec<Entry>,
}

impl Directory {
    /// `points` are in order. There is no directory of none.
    pub(super) fn new(nodes: &[Node], points: &[Entry]) -> Option<Self> {
        // Past the last point, the ring goes round to the first.
        let wrapped = Entry { position: u32::MAX, ..*points.first()? };
        let homes = CACHED_HOMES
            .clamp(FEWEST_HOMES_PER_POINT * points.len(), MOST_HOMES_PER_POINT * points.len())
            .next_power_of_two();
        let low_bits = u32::BITS.saturating_sub(homes.ilog2());

        let mut entries = Vec::with_capacity(homes);
        // Of points at one position, only the first is ever found.
        for &point in points.iter().chain([&wrapped]).dedup_by(|a, b| a.position == b.position) {
            let home = (point.position >> low_bits) as usize;
            entries.resize(home.max(entries.len()) + 1, point);
        }
        entries.shrink_to_fit();
        let name = |index| nodes.get(index).map_or("", |node: &Node| &node.name).into();
        Some(Self { names: Box::new(array::from_fn(name)), low_bits, entries })
    }

    /// If the ring has fewer nodes than this, the names beyond them mean nothing.
    #[inline(always)]
    pub(super) fn owners_at(&self, position: u32) -> [&str; OWNERS] {
        let mut index = (position >> self.low_bits) as usize;
        // One step is common, so it takes no branch that could be mispredicted.
        index += usize::from(self.entries[index].position < position);
        while self.entries[index].position < position {
            cold_path();
            index += 1;
        }
        let owners = self.entries[index].owners as usize;
        array::from_fn(|rank| &*self.names[(owners >> (rank * NODE_BITS)) % MAX_NODES])
    }
}
