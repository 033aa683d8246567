//! Each node's fair share, and how far a layout is from that.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::has_only_weights;
use crate::engine::{
    Span,
    arrangement::Arrangement,
    layout::Segments,
    spec::{NodeSpec, RingSpec, Spec},
    status::Status,
    usage::{Amounts, Measure, Profile},
};

/// A node with a single position beyond this many fair shares is judged by that position instead.
/// Moving all else away would gain next to nothing.
const OVERSIZED: f64 = 1.1;

/// The relative size of each node that has a fair share: it reports usage, and is not drained.
///
/// That is its weight, except where the weights are what advice changes.
pub(crate) fn capacities(spec: &Spec, status: &Status, profile: &Profile) -> BTreeMap<String, f64> {
    let on_ring = spec.ring.iter().flat_map(RingSpec::members);
    let weights: HashMap<_, _> = on_ring.map(|node| (node.name, node.weight)).collect();
    let reporting = status.nodes.iter().filter(|node| profile.usages.contains_key(&node.name));
    let capacity =
        |name: &String| match weights.get(name).copied().unwrap_or(NodeSpec::DEFAULT_WEIGHT) {
            0 => None,
            _ if has_only_weights(spec) => Some(1.0),
            weight => Some(f64::from(weight)),
        };
    reporting.filter_map(|node| Some((node.name.clone(), capacity(&node.name)?))).collect()
}

/// Nodes are numbered by their place in `names`.
pub(super) struct Scale {
    by: Measure,
    pub names: Vec<String>,
    capacities: Vec<f64>,
    /// The standard deviation of a node's figure, as a part of it.
    pub noise: f64,
    /// About how much one sample stands for.
    grain: f64,
}

/// What each node has under one layout.
#[derive(Clone)]
pub(super) struct Loads {
    pub loads: Vec<f64>,
    /// 0 for a node that has no share.
    pub fair: Vec<f64>,
    /// The most that one of its positions has.
    pub heaviest: Vec<f64>,
}

impl Scale {
    pub fn new(spec: &Spec, status: &Status, profile: &Profile, by: Measure) -> Self {
        let (capacities, total) = (capacities(spec, status, profile), profile.within(Span::ALL));
        let names = status.nodes.iter().map(|node| node.name.clone()).chain(status.holders());
        let names = names.sorted().dedup().collect_vec();
        let seconds = profile.usages.values().map(|it| it.seconds).filter(|&it| it > 0).min();
        let events = match by {
            Measure::Load => total.requests() * seconds.unwrap_or(0) as f64,
            _ => total.keys,
        };
        let samples: f64 = profile.usages.values().map(|usage| usage.samples(by)).sum();
        Self {
            by,
            grain: total.by(by) / samples.max(1.0),
            noise: (capacities.len() as f64 / events).sqrt(),
            capacities: names
                .iter()
                .map(|name| capacities.get(name).copied().unwrap_or(0.0))
                .collect(),
            names,
        }
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.names.binary_search_by(|it| it.as_str().cmp(name)).ok()
    }

    /// What `amounts` add to the holder with this rank.
    pub fn of(&self, amounts: Amounts, rank: usize) -> f64 {
        amounts.at_rank(rank).by(self.by)
    }

    /// From 0 to 1. Of many small ranges, some look hot by chance, and are no bargain.
    pub fn confidence(&self, load: f64) -> f64 {
        const DEVIATIONS: f64 = 4.0;
        (1.0 + DEVIATIONS * (self.grain / load).sqrt()).recip()
    }

    pub fn weigh(&self, arrangement: &Arrangement, profile: &Profile) -> Loads {
        let (mut loads, mut heaviest) = (vec![0.0; self.names.len()], vec![0.0; self.names.len()]);
        for segment in Segments::of(arrangement) {
            for (rank, name) in segment.holders.iter().enumerate() {
                let Some(node) = self.number(name) else { continue };
                for cell in profile.cells(segment.span) {
                    let load = self.of(cell.amounts, rank);
                    loads[node] += load;
                    if cell.span.size() == 1 {
                        heaviest[node] = load.max(heaviest[node]);
                    }
                }
            }
        }
        let shared = loads.iter().zip(&self.capacities).filter(|(_, capacity)| **capacity > 0.0);
        let (total, capacity) = shared.fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let fair = |own: &f64| if *own > 0.0 { total * own / capacity } else { 0.0 };
        Loads { fair: self.capacities.iter().map(fair).collect(), loads, heaviest }
    }
}

impl Loads {
    /// The nodes that have a share.
    pub fn nodes(&self) -> impl Iterator<Item = usize> + use<'_> {
        (0..self.fair.len()).filter(|&node| self.fair[node] > 0.0)
    }

    pub fn mean(&self) -> f64 {
        self.fair.iter().sum::<f64>() / self.nodes().count().max(1) as f64
    }

    /// The node that is furthest over its fair share, and how many times that it has.
    pub fn busiest(&self) -> Option<(usize, f64)> {
        self.nodes()
            .map(|node| (node, self.loads[node] / self.fair[node]))
            .max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The least that a node can be asked to have.
    pub fn due(&self, node: usize) -> f64 {
        let (fair, heaviest) = (self.fair[node], self.heaviest[node]);
        if heaviest > OVERSIZED * fair { heaviest } else { fair }
    }

    /// How many times its due a node has.
    pub fn strain_of(&self, node: usize) -> f64 {
        self.loads[node] / self.due(node)
    }

    /// The worst of those.
    pub fn strain(&self) -> f64 {
        self.nodes().map(|node| self.strain_of(node)).fold(0.0, f64::max)
    }
}
