//! The ring as a list of ranges, which is what a layout needs.

use super::{Picked, Ring};
use crate::engine::Span;

impl Ring {
    /// Every position of [`Span::HASHES`] with its [`Ring::owners_at`], in order. Neighbours with
    /// the same owners are merged. A ring with no point has no arcs.
    pub fn arcs(&self, count: usize) -> Vec<(Span, Vec<&str>)> {
        let points = self.points.all();
        if points.is_empty() {
            return Vec::new();
        }
        let wrapped = self.pick(self.points.clockwise(0), count);
        let mut arcs: Vec<(Span, Vec<&str>)> = Vec::new();
        let mut prepend = |span: Span, owners: &Picked| {
            let names = || owners.iter().map(|&node| self.name(node));
            match arcs.last_mut() {
                _ if span.start > span.end => {}
                Some((next, same)) if names().eq(same.iter().copied()) => next.start = span.start,
                _ => arcs.push((span, names().collect())),
            }
        };
        let (mut end, mut owners) = (Span::HASHES.end, wrapped);
        for (point, its_owners) in points.iter().rev().zip(self.owners_backward(count)) {
            prepend(Span::new(i64::from(point.position) + 1, end), &owners);
            (end, owners) = (point.position.into(), its_owners);
        }
        prepend(Span::new(0, end), &owners);
        arcs.reverse();
        arcs
    }
}
