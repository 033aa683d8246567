//! The ring's points in order, with a table that finds a position's point without a search.

use std::fmt::Write;

use super::{Node, hash};

/// How many points a lookup compares at once, with no branch to mispredict.
const SCAN: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Point {
    pub position: u32,
    pub node: u32,
    /// The second and third owners of the positions that lead here.
    pub runners_up: [u16; 2],
}

impl Point {
    const fn new(position: u32, node: u32) -> Self {
        Self { position, node, runners_up: [0; 2] }
    }
}

#[derive(Clone)]
pub(super) struct Points {
    /// In order, then `SCAN` points of padding that no position is above.
    padded: Vec<Point>,
    /// For each value of a position's top bits, the first point that has those bits or higher ones.
    buckets: Vec<u32>,
    shift: u32,
}

impl Points {
    pub(super) fn new(nodes: &[Node], vnodes: u32) -> Self {
        let mut numbered = Vec::new();
        let mut label = String::new();
        for (node, index) in nodes.iter().zip(0..) {
            for number in 0..node.points(vnodes) {
                label.clear();
                // Writing to a string cannot fail.
                let _ = write!(label, "{}#{number}", node.name);
                numbered.push((Point::new(hash(label.as_bytes()), index), number));
            }
        }
        numbered.sort_unstable_by_key(|(point, _)| point.position);
        for tied in numbered.chunk_by_mut(|a, b| a.0.position == b.0.position) {
            tied.sort_by_cached_key(|(point, number)| {
                format!("{}#{number}", nodes[point.node as usize].name)
            });
        }
        let bits = numbered.len().next_power_of_two().ilog2().clamp(1, 24);
        let shift = u32::BITS - bits;
        let mut buckets = Vec::with_capacity(1 << bits);
        for ((point, _), index) in numbered.iter().zip(0..) {
            buckets.resize((point.position >> shift) as usize + 1, index);
        }
        buckets.resize(1 << bits, numbered.len() as u32);
        let padding = [Point::new(u32::MAX, 0); SCAN];
        let padded = numbered.iter().map(|&(point, _)| point).chain(padding).collect();
        Self { padded, buckets, shift }
    }

    pub(super) fn set_runners_up(&mut self, in_order: impl Iterator<Item = [u16; 2]>) {
        self.padded.iter_mut().zip(in_order).for_each(|(point, pair)| point.runners_up = pair);
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Point {
        self.padded[index]
    }

    #[inline]
    pub(super) fn all(&self) -> &[Point] {
        &self.padded[..self.padded.len() - SCAN]
    }

    /// The index of the first point at or after `position`, going round to 0 past the last.
    #[inline]
    pub(super) fn at_or_after(&self, position: u32) -> usize {
        let mut index = self.buckets[(position >> self.shift) as usize] as usize;
        loop {
            let window = &self.padded[index..index + SCAN];
            let passed: usize = window.iter().map(|at| usize::from(at.position < position)).sum();
            index += passed;
            if passed < SCAN {
                if index == self.padded.len() - SCAN {
                    std::hint::cold_path();
                    return 0;
                }
                return index;
            }
        }
    }

    /// The node of each point, once round from the point with index `first`.
    #[inline]
    pub(super) fn clockwise(&self, first: usize) -> impl Iterator<Item = u32> + Clone {
        let (before, after) = self.all().split_at(first);
        after.iter().chain(before).map(|point| point.node)
    }
}
