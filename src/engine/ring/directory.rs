//! The first owners of every position, in a table that a lookup reads at one place.
//!
//! Points keep their order, but each lies at or just after the *home* that its position scales to.
//! A gap repeats the point after it. So the first entry from a position's home that is not below
//! that position is its point.

use std::hint::{cold_path, select_unpredictable};

/// How many owners an entry holds.
pub(super) const OWNERS: usize = 3;
const NODE_BITS: usize = 10;
/// With more nodes than this, their indexes do not fit in an entry.
pub(super) const MAX_NODES: usize = 1 << NODE_BITS;

/// With half of the homes free, a point is seldom more than a scan away from its own.
const HOMES_PER_POINT: usize = 2;
/// How many entries a lookup compares at once, with no branch to mispredict.
const SCAN: usize = 4;

/// Node indexes, in order of preference.
#[derive(Clone, Copy, Default)]
pub(super) struct Packed(u32);

impl Packed {
    pub(super) fn new(nodes: &[u32]) -> Self {
        Self(nodes.iter().rev().fold(0, |packed, node| packed << NODE_BITS | node))
    }

    #[inline]
    pub(super) fn node(self, rank: usize) -> u32 {
        (self.0 >> (rank * NODE_BITS)) % MAX_NODES as u32
    }
}

#[derive(Clone, Default)]
pub(super) struct Directory {
    homes: u64,
    entries: Vec<u64>,
}

impl Directory {
    /// `points` are positions in order, each with its owners.
    pub(super) fn new(points: &[(u32, Packed)]) -> Self {
        let homes = HOMES_PER_POINT * points.len();
        let mut directory = Self { homes: homes as u64, entries: Vec::with_capacity(homes) };
        for &(position, owners) in points {
            let index = directory.home(position).max(directory.entries.len());
            directory.entries.resize(index + 1, entry(position, owners));
        }
        // Past the last point, the ring goes round to the first.
        let wrapped = entry(u32::MAX, points.first().map(|first| first.1).unwrap_or_default());
        let length = directory.entries.len().max(homes) + SCAN;
        directory.entries.reserve_exact(length - directory.entries.len());
        directory.entries.resize(length, wrapped);
        directory
    }

    #[inline]
    pub(super) fn owners_at(&self, position: u32) -> Packed {
        // An entry is at or above this exactly if its position is.
        let floor = entry(position, Packed(0));
        let mut index = self.home(position);
        while self.entries[index + SCAN - 1] < floor {
            cold_path();
            index += SCAN;
        }
        let backward = self.entries[index..index + SCAN].iter().copied().rev();
        let first = backward.reduce(|later, each| select_unpredictable(each < floor, later, each));
        Packed(first.unwrap_or_default() as u32)
    }

    #[inline]
    fn home(&self, position: u32) -> usize {
        ((u64::from(position) * self.homes) >> u32::BITS) as usize
    }
}

#[inline]
fn entry(position: u32, owners: Packed) -> u64 {
    u64::from(position) << u32::BITS | u64::from(owners.0)
}
