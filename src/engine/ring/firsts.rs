//! The directory again at half the size, with first owners alone, so that more of it stays cached.
//!
//! An entry is the low bits of a position, above a node's index. Positions that a lookup compares
//! lie close together, so those bits tell their order.

use std::hint::cold_path;

use super::directory::{MAX_NODES, NODE_BITS};

/// Positions at least this far apart would compare wrongly.
const REACH: u64 = 1 << (i32::BITS as usize - 1 - NODE_BITS);
/// How many entries a lookup reads at once, so that a second look is rare.
const WIDE: usize = 3;
const NARROW: usize = 2;
/// With this many homes for each point, the narrow window is enough.
const SPARSE: usize = 8;

#[derive(Clone)]
pub(super) struct Firsts {
    low_bits: u32,
    is_sparse: bool,
    entries: Vec<u32>,
}

impl Firsts {
    /// Takes the position and node of each of the directory's entries. There is no table if homes
    /// are too wide, or a point lies too far from its own.
    pub(super) fn new(
        directory: impl Iterator<Item = (u32, u32)> + Clone,
        low_bits: u32,
        homes_per_point: usize,
    ) -> Option<Self> {
        let padded = directory.clone().chain([directory.last()?; WIDE - 1]);
        let entries = padded.zip(1_u64..).map(|((position, node), next_home)| {
            let home_end = (next_home << low_bits) - 1;
            // A gap's point may be far ahead, but no lookup that gets here is past the gap's end.
            let position = home_end.min(position.into());
            let farthest = home_end - position + ((WIDE as u64 + 1) << low_bits);
            (farthest < REACH).then_some((position as u32) << NODE_BITS | node)
        });
        let entries = entries.collect::<Option<_>>()?;
        Some(Self { low_bits, is_sparse: homes_per_point >= SPARSE, entries })
    }

    #[inline(always)]
    pub(super) fn node_at(&self, position: u32) -> usize {
        if self.is_sparse { self.scan::<NARROW>(position) } else { self.scan::<WIDE>(position) }
    }

    #[inline(always)]
    fn scan<const WINDOW: usize>(&self, position: u32) -> usize {
        let mut first = (position >> self.low_bits) as usize;
        loop {
            // Entries before the position wrap round, so the least distance is that of its point.
            let distance = |entry: &u32| entry.wrapping_sub(position << NODE_BITS);
            let window = self.entries[first..first + WINDOW].iter();
            let least = window.map(distance).fold(u32::MAX, u32::min);
            if least.cast_signed() >= 0 {
                return least as usize % MAX_NODES;
            }
            cold_path();
            first += 1;
        }
    }
}
