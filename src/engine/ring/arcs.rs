//! The ring as a list of ranges, which is what a layout needs.

use std::borrow::Cow;

use super::{Picked, Ring};
use crate::engine::Span;

/// How many points are worked out at once. Each stretch starts with a walk, which may be long.
const STRETCH: usize = 1 << 15;

impl Ring {
    /// Every position of [`Span::HASHES`] with its [`Ring::owners_at`], in order. Neighbours with
    /// the same owners are merged. A ring with no point has no arcs.
    pub fn arcs(&self, count: usize) -> Vec<(Span, Vec<&str>)> {
        let mut arcs: Vec<(Span, Vec<&str>)> = Vec::new();
        for (span, owners) in self.stretches().flat_map(|first| self.stretch(first, count)) {
            let names = || owners.iter().map(|&node| self.name(node));
            match arcs.last_mut() {
                Some((last, same)) if names().eq(same.iter().copied()) => last.end = span.end,
                _ => arcs.push((span, names().collect())),
            }
        }
        arcs
    }

    /// The same, but not merged, never all in memory, and with indexes into [`Ring::nodes`].
    pub(crate) fn lazy_arcs(
        ring: Cow<'_, Self>,
        count: usize,
    ) -> impl Iterator<Item = (Span, Picked)> {
        ring.stretches().flat_map(move |first| ring.stretch(first, count))
    }

    /// The first point of each stretch.
    fn stretches(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.points.all().len()).step_by(STRETCH)
    }

    /// The arcs that end at the points of one stretch. The last stretch goes on to the ring's end.
    fn stretch(&self, first: usize, count: usize) -> Vec<(Span, Picked)> {
        let points = self.points.all();
        let end = points.len().min(first + STRETCH);
        let start_of =
            |index: usize| points[..index].last().map_or(0, |it| i64::from(it.position) + 1);
        let mut arcs = Vec::with_capacity(end - first + 1);
        if end == points.len() {
            let wrapped = self.pick(self.points.clockwise(0), count);
            arcs.push((Span::new(start_of(end), Span::HASHES.end), wrapped));
        }
        for (index, owners) in (first..end).rev().zip(self.owners_backward(end, count)) {
            arcs.push((Span::new(start_of(index), points[index].position.into()), owners));
        }
        arcs.retain(|(span, _)| span.start <= span.end);
        arcs.reverse();
        arcs
    }
}
