//! The reports of all nodes, joined into one picture of the map.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::{Amounts, Cell, Measure, contents::CAPACITY, tally::MAX_SAMPLES_PER_SECOND};
use crate::engine::{
    Span,
    layout::{Name, Segments, pieces},
    status::{Report, Status, Usage},
};

/// How much lies at each position of a map. Replicas count once.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// What the nodes have reported for this map and their recorded stores.
    pub usages: BTreeMap<String, Usage>,
    /// The holders that have reported nothing, or are still counting.
    pub unmeasured: Vec<String>,
    /// In order.
    cells: Vec<Cell>,
}

/// Positions that a node holds, and how many measured nodes do.
type Held = Vec<(Span, usize)>;

impl Profile {
    /// For the layout that reads use in the map with this UID, from each node's report.
    pub fn of<'a>(
        uid: &str,
        status: &Status,
        reports: impl IntoIterator<Item = (&'a str, &'a Report)>,
    ) -> Self {
        let usage = |(node, report): (&str, &Report)| {
            let recorded = status.node(node)?.store_id.as_ref();
            let counts =
                report.shard_map_uid == uid && recorded.is_none_or(|it| *it == report.store_id);
            Some((node.to_owned(), report.usage.clone().filter(|it| counts && it.is_in_order())?))
        };
        let usages: BTreeMap<_, _> = reports.into_iter().filter_map(usage).collect();
        let is_measured = |node: &str| usages.get(node).is_some_and(|usage| !usage.counting);

        let arrangement = status.arrangement();
        let mut held = HashMap::<Name, Held>::new();
        for segment in Segments::of(&arrangement) {
            let measured =
                segment.holders.into_iter().filter(|node| is_measured(node)).collect_vec();
            for node in &measured {
                held.entry(node.clone()).or_default().push((segment.span, measured.len()));
            }
        }
        let parts =
            usages.iter().filter_map(|(node, usage)| Some(parts(usage, held.get(&**node)?)));
        let cells = overlay(parts.flatten().collect());
        let unmeasured = arrangement.nodes().into_iter().filter(|node| !is_measured(node));
        Self { unmeasured: unmeasured.map(str::to_owned).collect(), usages, cells }
    }

    /// What lies in `span`.
    pub fn within(&self, span: Span) -> Amounts {
        self.cells(span).map(|cell| cell.amounts).sum()
    }

    /// The measured parts of `span`, in order.
    pub(crate) fn cells(&self, span: Span) -> impl Iterator<Item = Cell> {
        let first = self.cells.partition_point(|cell| cell.span.end < span.start);
        self.cells[first..].iter().map_while(move |cell| cell.within(span))
    }
}

impl Usage {
    /// About how many samples its slices rest on.
    pub(crate) fn samples(&self, by: Measure) -> f64 {
        match by {
            Measure::Load => {
                self.amounts().requests().min(MAX_SAMPLES_PER_SECOND) * self.seconds as f64
            }
            _ => self.amounts().keys.min(CAPACITY as f64),
        }
    }

    /// Slices that overlap are no node's, and would each take memory for all that they cover.
    fn is_in_order(&self) -> bool {
        self.slices.iter().all(|slice| slice.span.size() > 0)
            && self.slices.is_sorted_by(|a, b| a.span.end < b.span.start)
    }

    pub(super) fn amounts(&self) -> Amounts {
        let (reads, writes) = (self.reads_per_second as f64, self.writes_per_second as f64);
        Amounts { keys: self.keys as f64, bytes: self.bytes as f64, reads, writes }
    }
}

/// A node's slices, spread over the positions that it holds. Replicas each see all data and writes,
/// but only their own reads.
fn parts(usage: &Usage, held: &Held) -> impl Iterator<Item = Cell> {
    let seconds = usage.seconds.max(1) as f64;
    usage.slices.iter().flat_map(move |slice| {
        let first = held.partition_point(|(span, _)| span.end < slice.span.start);
        let inside = held[first..]
            .iter()
            .map_while(|&(span, copies)| Some((span.intersection(slice.span)?, copies)));
        let size: u128 = inside.clone().map(|(span, _)| span.size()).sum();
        let (keys, bytes, writes) =
            (slice.keys as f64, slice.bytes as f64, slice.writes as f64 / seconds);
        inside.map(move |(span, copies)| {
            let shared = Amounts { keys, bytes, reads: 0.0, writes } * (copies as f64).recip();
            let amounts = Amounts { reads: slice.reads as f64 / seconds, ..shared };
            Cell { span, amounts: amounts * (span.size() as f64 / size as f64) }
        })
    })
}

/// The sum of cells that may overlap.
fn overlay(parts: Vec<Cell>) -> Vec<Cell> {
    let empty = |span| Cell { span, amounts: Amounts::default() };
    let mut cells = pieces(parts.iter().map(|part| part.span)).map(empty).collect_vec();
    for part in parts {
        let first = cells.partition_point(|cell| cell.span.end < part.span.start);
        for cell in &mut cells[first..] {
            let Some(share) = part.within(cell.span) else { break };
            cell.amounts += share.amounts;
        }
    }
    cells.retain(|cell| cell.amounts != Amounts::default());
    cells
}
