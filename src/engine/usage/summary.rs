//! Samples gathered into slices, and how far two such summaries are apart.

use itertools::{Itertools, chain};

use super::{Amounts, Cell, meter::Terms, tally::MAX_SAMPLES_PER_SECOND};
use crate::engine::status::Slice;

/// A slice has no more than one of this many parts of the node's requests, or of its data, unless
/// it is a single position.
const LOAD_PARTS: f64 = 128.0;
const DATA_PARTS: f64 = 64.0;
/// When slices must be joined, the bound of a shard counts for as much as this many of them.
const BOUND_WEIGHT: f64 = 4.0;

#[derive(Clone)]
pub(super) struct Summary {
    /// In order. None reaches over the bound of a shard.
    cells: Vec<Cell>,
    /// With the requests that have no position.
    pub total: Amounts,
    pub seconds: f64,
}

impl Summary {
    pub fn of(mut samples: Vec<Cell>, total: Amounts, seconds: f64, terms: &Terms) -> Self {
        samples.sort_unstable_by_key(|sample| sample.span.start);
        let mut summary = Self { cells: Vec::new(), total, seconds };
        let positions = samples
            .into_iter()
            .coalesce(|a, b| if a.span == b.span { Ok(a.join(b)) } else { Err((a, b)) });
        let cells = positions.coalesce(|a, b| {
            let joined = a.join(b);
            let fits = summary.weight(&joined) <= 1.0 && !crosses_bound(&joined, terms);
            if fits { Ok(joined) } else { Err((a, b)) }
        });
        summary.cells = cells.collect();
        summary
    }

    /// No more than `most`, which takes joining the lightest neighbours.
    pub fn slices(&self, most: usize, terms: &Terms) -> Vec<Slice> {
        let cost = |a: &Cell, b: &Cell| {
            let joined = a.join(*b);
            self.weight(&joined) + if crosses_bound(&joined, terms) { BOUND_WEIGHT } else { 0.0 }
        };
        let mut cells = self.cells.clone();
        while cells.len() > most {
            let mut joins = (cells.len() - most).min(cells.len().div_ceil(8));
            let costs = cells.iter().tuple_windows().map(|(a, b)| cost(a, b));
            let dearest =
                costs.k_smallest_by(joins, f64::total_cmp).next_back().unwrap_or_default();
            let join = |a: Cell, b: Cell| {
                let is_joined = joins > 0 && cost(&a, &b) <= dearest;
                joins -= usize::from(is_joined);
                if is_joined { Ok(a.join(b)) } else { Err((a, b)) }
            };
            cells = cells.into_iter().coalesce(join).collect();
        }
        let seconds = self.seconds.round();
        let slice = |Cell { span, amounts }| {
            let (reads, writes) = (amounts.reads * seconds, amounts.writes * seconds);
            let [keys, bytes, reads, writes] =
                [amounts.keys, amounts.bytes, reads, writes].map(|it| it.round() as u64);
            Slice { span, keys, bytes, reads, writes }
        };
        cells.into_iter().map(slice).collect()
    }

    /// The most that reads or writes have changed in any range, beyond what chance explains, as a
    /// part of all requests.
    pub fn change_of_load(&self, other: &Self) -> f64 {
        let rate = self.total.requests().max(other.total.requests());
        if rate == 0.0 {
            return 0.0;
        }
        let sampled = rate.min(MAX_SAMPLES_PER_SECOND);
        let deviation = ((self.seconds.recip() + other.seconds.recip()) / sampled).sqrt();
        let change = self.gap(other, |it| it.reads).max(self.gap(other, |it| it.writes));
        change / rate - 3.0 * deviation
    }

    /// The same for keys and bytes.
    pub fn change_of_data(&self, other: &Self) -> f64 {
        let change = |of: fn(&Amounts) -> f64| {
            self.gap(other, of) / of(&self.total).max(of(&other.total)).max(1.0)
        };
        change(|it| it.keys).max(change(|it| it.bytes))
    }

    /// The greatest difference in any range of positions: Kuiper's statistic.
    fn gap(&self, other: &Self, of: fn(&Amounts) -> f64) -> f64 {
        let ours = self.cells.iter().map(|cell| (cell.span.end, of(&cell.amounts)));
        let theirs = other.cells.iter().map(|cell| (cell.span.end, -of(&cell.amounts)));
        let steps = chain!(ours, theirs).sorted_unstable_by_key(|step| step.0).collect_vec();
        let (mut lead, mut least, mut most) = (0.0, 0.0, 0.0);
        for same in steps.chunk_by(|a, b| a.0 == b.0) {
            lead += same.iter().map(|step| step.1).sum::<f64>();
            (least, most) = (lead.min(least), lead.max(most));
        }
        (most - least).max((of(&self.total) - of(&other.total)).abs())
    }

    /// 1 for a full slice.
    fn weight(&self, Cell { amounts, .. }: &Cell) -> f64 {
        let share = |of: fn(&Amounts) -> f64| of(amounts) / of(&self.total).max(f64::MIN_POSITIVE);
        (LOAD_PARTS * share(Amounts::requests))
            .max(DATA_PARTS * share(|it| it.keys).max(share(|it| it.bytes)))
    }
}

fn crosses_bound(cell: &Cell, terms: &Terms) -> bool {
    terms.end_of(cell.span.start).is_some_and(|end| end < cell.span.end)
}
