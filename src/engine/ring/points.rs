//! The ring's points, in order.

use std::fmt::Write;

use super::{Node, hash};

#[derive(Clone, Copy)]
pub(super) struct Point {
    pub position: u32,
    pub node: u32,
}

#[derive(Clone)]
pub(super) struct Points(Vec<Point>);

impl Points {
    pub(super) fn new(nodes: &[Node], vnodes: u32) -> Self {
        let mut numbered = Vec::new();
        let mut label = String::new();
        for (node, index) in nodes.iter().zip(0..) {
            for number in 0..node.points(vnodes) {
                label.clear();
                // Writing to a string cannot fail.
                let _ = write!(label, "{}#{number}", node.name);
                numbered.push((Point { position: hash(label.as_bytes()), node: index }, number));
            }
        }
        numbered.sort_unstable_by_key(|(point, _)| point.position);
        for tied in numbered.chunk_by_mut(|a, b| a.0.position == b.0.position) {
            tied.sort_by_cached_key(|(point, number)| {
                format!("{}#{number}", nodes[point.node as usize].name)
            });
        }
        Self(numbered.iter().map(|&(point, _)| point).collect())
    }

    pub(super) fn all(&self) -> &[Point] {
        &self.0
    }

    /// How many points lie before `position`, which is where a walk from it starts.
    pub(super) fn before(&self, position: u32) -> usize {
        self.0.partition_point(|point| point.position < position)
    }

    /// The node of each point, once round, after skipping `first` points.
    #[inline]
    pub(super) fn clockwise(&self, first: usize) -> impl Iterator<Item = u32> + Clone {
        let (before, after) = self.0.split_at(first);
        after.iter().chain(before).map(|point| point.node)
    }
}
