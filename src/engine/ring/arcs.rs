//! The ring as a list of ranges, which is what a layout needs.

use itertools::Itertools;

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
        // A point's owners are among its own node and the next point's owners. Going backwards
        // with those saves a walk from each point, which is long when a zone has few points.
        let mut owners = self.pick(self.points.clockwise(0), count);
        let mut nearest: Picked =
            self.points.clockwise(0).filter(|node| owners.contains(node)).unique().collect();
        let mut arcs: Vec<(Span, Vec<&str>)> = Vec::new();
        let mut prepend = |span: Span, owners: &Picked| {
            let names = || owners.iter().map(|&node| self.name(node));
            match arcs.last_mut() {
                _ if span.start > span.end => {}
                Some((next, same)) if names().eq(same.iter().copied()) => next.start = span.start,
                _ => arcs.push((span, names().collect())),
            }
        };
        let mut end = Span::HASHES.end;
        for point in points.iter().rev() {
            prepend(Span::new(i64::from(point.position) + 1, end), &owners);
            end = point.position.into();
            nearest.retain(|node| *node != point.node);
            nearest.insert(0, point.node);
            owners = self.pick(nearest.iter().copied(), count);
            nearest.retain(|node| owners.contains(node));
        }
        prepend(Span::new(0, end), &owners);
        arcs.reverse();
        arcs
    }
}
