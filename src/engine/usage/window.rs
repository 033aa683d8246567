//! The requests of the last minute, or since the load changed.

use std::collections::{HashMap, VecDeque};

use itertools::Itertools;

use super::{
    Amounts, Cell,
    meter::{INTERVAL, Terms},
    summary::Summary,
    tally::{Kind, Tally},
};
use crate::engine::spec::Placement;

const INTERVALS: usize = 12;
/// A load that has changed by this much is another load.
pub(super) const LARGE_CHANGE: f64 = 0.25;
/// An interval remembers the names of this many keys.
const NAMED_KEYS: usize = 32;
/// A hot key has at least this part of the requests, and so many samples that it is no accident.
const HOT_SHARE: f64 = 0.01;
const HOT_SAMPLES: usize = 25;
/// A steady load has as many requests beyond all earlier ones once in 4,096 times.
const EDGE_SAMPLES: usize = 12;

/// A hot key with its name, which never goes into a Kubernetes object.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NamedKey {
    /// Up to 200 bytes of it.
    pub key: Vec<u8>,
    /// Its position.
    pub position: i64,
    /// Its reads and writes in a second.
    pub requests_per_second: u64,
}

#[derive(Default)]
pub(super) struct Window {
    intervals: VecDeque<Interval>,
    /// Whether the last one saw the load change, and so has some of both.
    is_mixed: bool,
}

struct Interval {
    seconds: f64,
    counts: Amounts,
    requests: Vec<Request>,
    /// The names and positions of the most requested keys, by hash.
    keys: HashMap<u64, (Box<[u8]>, i64)>,
}

struct Request {
    kind: Kind,
    position: i64,
    key_hash: u64,
    /// How many it stands for.
    weight: f32,
}

impl Window {
    /// Adds the requests of `seconds`. `before` is the summary of what it has so far.
    pub fn push(&mut self, tally: Tally, seconds: f64, terms: &Terms, before: Option<&Summary>) {
        let latest =
            Self { intervals: [Interval::of(tally, seconds, terms)].into(), is_mixed: false };
        let now = latest.summary(Vec::new(), terms);
        if now.total.requests() == 0.0 {
            *self = Self::default();
            return;
        }
        let has_changed = before.is_some_and(|before| before.change_of_load(&now) >= LARGE_CHANGE);
        if has_changed || self.is_mixed {
            self.intervals.clear();
        }
        self.is_mixed = has_changed;
        self.intervals.extend(latest.intervals);
        if self.intervals.len() > INTERVALS {
            self.intervals.pop_front();
        }
    }

    /// Of its requests, together with these `contents`.
    pub fn summary(&self, mut contents: Vec<Cell>, terms: &Terms) -> Summary {
        let seconds = self.seconds();
        let stored = contents.iter().map(|cell| cell.amounts);
        let total = stored.chain(self.intervals.iter().map(|it| it.counts * seconds.recip())).sum();
        contents.extend(self.requests().map(|request| {
            Cell::at(request.position, request.kind.times(f64::from(request.weight) / seconds))
        }));
        Summary::of(contents, total, seconds, terms)
    }

    /// The hottest first.
    pub fn hot_keys(&self) -> Vec<NamedKey> {
        let names: HashMap<_, _> = self.intervals.iter().flat_map(|it| &it.keys).collect();
        let requests = self.requests().filter(|request| names.contains_key(&request.key_hash));
        let weights = requests.map(|it| (it.key_hash, f64::from(it.weight))).into_group_map();
        let least = HOT_SHARE * self.intervals.iter().map(|it| it.counts.requests()).sum::<f64>();
        let hot = weights.into_iter().filter_map(|(hash, weights)| {
            let ((key, position), count) = (names[&hash], weights.iter().sum::<f64>());
            let requests_per_second = (count / self.seconds()).round() as u64;
            let named = NamedKey { key: key.to_vec(), position: *position, requests_per_second };
            (weights.len() >= HOT_SAMPLES && count >= least).then_some(named)
        });
        hot.k_largest_by_key(NAMED_KEYS, |it| (it.requests_per_second, it.key.clone())).collect()
    }

    fn seconds(&self) -> f64 {
        self.intervals.iter().map(|it| it.seconds).sum::<f64>().max(INTERVAL.as_secs_f64())
    }

    fn requests(&self) -> impl Iterator<Item = &Request> {
        self.intervals.iter().flat_map(|interval| &interval.requests)
    }
}

impl Interval {
    fn of(Tally { counts, samples, .. }: Tally, seconds: f64, terms: &Terms) -> Self {
        let weights = [Kind::Read, Kind::Write].map(|kind| {
            counts[kind as usize] as f32
                / samples.iter().filter(|it| it.kind == kind).count() as f32
        });
        let placed = || samples.iter().filter_map(|sample| Some((sample, sample.position?)));
        let mut requests = Vec::from_iter(placed().map(|(sample, position)| {
            let (kind, key_hash) = (sample.kind, sample.key_hash);
            Request { kind, position, key_hash, weight: weights[kind as usize] }
        }));
        if !matches!(terms.placement, Placement::HashRange | Placement::Ring) {
            let by_shard = requests.iter_mut().into_group_map_by(|it| terms.end_of(it.position));
            for (end, mut requests) in by_shard {
                end.into_iter().for_each(|end| pin_leading_edge(&mut requests, end));
            }
        }
        let by_key = placed().into_group_map_by(|(sample, _)| sample.key_hash).into_iter();
        let keys = by_key.k_largest_by_key(NAMED_KEYS, |(hash, same)| (same.len(), *hash));
        Self {
            seconds,
            counts: Kind::Read.times(counts[0] as f64) + Kind::Write.times(counts[1] as f64),
            keys: keys.map(|(hash, same)| (hash, (same[0].0.name.clone(), same[0].1))).collect(),
            requests,
        }
    }
}

/// Where keys count up, or are times, the load moves on before any split could take effect. So it is
/// booked to the `end` of its shard, where it holds still and cannot be divided.
fn pin_leading_edge(requests: &mut [&mut Request], end: i64) {
    let (earlier, later) = requests.split_at(requests.len() / 2);
    let Some(reached) = earlier.iter().map(|request| request.position).max() else { return };
    let beyond = later.iter().map(|request| request.position).filter(|&it| it > reached);
    let beyond = beyond.sorted_unstable().collect_vec();
    if beyond.len() >= EDGE_SAMPLES {
        // The median is a quarter of the interval ahead, and the edge began half of it behind.
        let quarter = beyond[beyond.len() / 2].abs_diff(reached);
        let began = reached.saturating_sub_unsigned(quarter.saturating_mul(4));
        requests.iter_mut().filter(|it| it.position >= began).for_each(|it| it.position = end);
    }
}
