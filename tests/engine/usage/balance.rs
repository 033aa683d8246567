//! Rounds of advice, judged by the true load of every key, which the meters only sample.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::json;
use shardmap::engine::{advice::Options, layout::Layout, usage::Measure};

use super::{Map, dealt, ring};

const PROMISED: f64 = 1.15;
const KEYS: i64 = 40_000;
const HASHES: i64 = 1 << 32;

pub fn by(measure: Measure) -> Options {
    let mut options = Options::default();
    options.by = measure;
    options
}

pub fn zipf(number: i64) -> f64 {
    (number as f64 + 1.0).powf(-0.99)
}

pub fn hot_range(number: i64) -> f64 {
    if (3000..7000).contains(&number) { 20.0 } else { 1.0 }
}

impl Map {
    /// For each node, the true figure and the size of each of its keys.
    fn truth(&self, measure: Measure) -> BTreeMap<String, Vec<(f64, f64)>> {
        let layout = Layout::of(&self.status.arrangement());
        let mut nodes: BTreeMap<_, _> =
            self.status.nodes.iter().map(|it| (it.name.clone(), Vec::new())).collect();
        for (record, heat) in &self.keys {
            for (rank, holder) in layout.at(record.position).unwrap().holders.iter().enumerate() {
                let figure = match measure {
                    Measure::Load => heat * if rank == 0 { 1.0 } else { self.writes },
                    Measure::Bytes => record.size() as f64,
                    _ => 1.0,
                };
                nodes.get_mut(&**holder).unwrap().push((figure, record.size() as f64));
            }
        }
        nodes
    }

    pub fn imbalance(&self, measure: Measure) -> f64 {
        let loads = self
            .truth(measure)
            .values()
            .map(|keys| keys.iter().map(|key| key.0).sum())
            .collect_vec();
        loads.iter().copied().fold(0.0, f64::max) * loads.len() as f64 / loads.iter().sum::<f64>()
    }

    /// No layout keeps the promise with fewer bytes copied: each busy node gives up its densest keys,
    /// one by one, whether or not another could take them.
    fn least_to_move(&self, measure: Measure) -> f64 {
        let nodes = self.truth(measure);
        let limit =
            PROMISED * nodes.values().flatten().map(|key| key.0).sum::<f64>() / nodes.len() as f64;
        let shed = |keys: &Vec<(f64, f64)>| {
            let mut excess = keys.iter().map(|key| key.0).sum::<f64>() - limit;
            let densest = keys.iter().sorted_by(|a, b| (b.0 / b.1).total_cmp(&(a.0 / a.1)));
            let shed = densest.take_while(|key| {
                excess -= key.0;
                excess + key.0 > 0.0
            });
            shed.map(|key| key.1).sum::<f64>()
        };
        nodes.values().map(shed).sum()
    }

    /// Follows advice until there is none. Returns the bytes copied.
    #[track_caller]
    pub fn even_out(&mut self, measure: Measure) -> f64 {
        let (before, mut copied) = (self.imbalance(measure), Vec::new());
        assert!(before > PROMISED, "it starts at {before}");
        while let Some(bytes) = self.take_advice(by(measure)) {
            copied.push(bytes);
            assert!(copied.len() <= 3, "a fourth round, at {}", self.imbalance(measure));
        }
        let after = self.imbalance(measure);
        println!(
            "{before:.2} -> {after:.2} in {} rounds, with {} shards",
            copied.len(),
            self.status.shards.len()
        );
        assert!(after <= PROMISED, "it ends at {after}");
        copied.iter().sum::<usize>() as f64
    }

    #[track_caller]
    fn even_out_cheaply(&mut self, measure: Measure) {
        let least = self.least_to_move(measure);
        let times = self.even_out(measure) / least;
        println!("{times:.2} times the least");
        assert!(times <= 1.5, "it copied {times} times the least");
    }
}

#[test]
fn a_zipf_load_over_ranges_is_evened_out() {
    for nodes in [3, 4, 8] {
        Map::new(dealt("KeyRange", KEYS, 2 * nodes, nodes, 1))
            .with_keys(0..KEYS, zipf)
            .even_out_cheaply(Measure::Load);
    }
}

/// The least is then a few keys, but only for one who knows the load of each and gives it a shard.
#[test]
fn a_zipf_load_over_hashes_is_evened_out_for_less_than_moving_ranges_blindly() {
    for nodes in [5, 8] {
        let mut map =
            Map::new(dealt("HashRange", HASHES, 2 * nodes, nodes, 1)).with_keys(0..KEYS, zipf);
        let node_bytes = map.keys.iter().map(|key| key.0.size() as f64).sum::<f64>() / nodes as f64;
        let blindly = node_bytes * (1.0 - PROMISED / map.imbalance(Measure::Load));
        let copied = map.even_out(Measure::Load);
        assert!(copied <= blindly, "it copied {copied} bytes, against {blindly}");
    }
}

#[test]
fn a_hot_range_is_spread() {
    for (shards, nodes) in [(3, 3), (16, 4), (10, 10), (400, 4)] {
        Map::new(dealt("KeyRange", KEYS, shards, nodes, 1))
            .with_keys(0..KEYS, hot_range)
            .even_out_cheaply(Measure::Load);
    }
}

#[test]
fn a_map_that_keeps_growing_at_one_end_is_evened_out_each_time() {
    for measure in [Measure::Bytes, Measure::Keys] {
        let mut spec = dealt("KeyRange", KEYS, 4, 4, 1);
        spec["shards"][3]["end"] = i64::MAX.to_string().into();
        let mut map = Map::new(spec).with_keys(0..KEYS, |_| 0.0);
        for size in [KEYS, 2 * KEYS, 4 * KEYS] {
            map = map.with_keys(size..2 * size, |_| 0.0);
            map.even_out_cheaply(measure);
        }
    }
}

#[test]
fn replicas_take_over_reads_before_anything_is_copied() {
    let warm = |number| if number < KEYS / 4 { 1.8 } else { 1.0 };
    let mut map = Map::new(dealt("KeyRange", KEYS, 8, 4, 3)).with_keys(0..KEYS, warm);
    assert_eq!(map.even_out(Measure::Load), 0.0);
    for heat in [zipf, hot_range] {
        Map::new(dealt("KeyRange", KEYS, 12, 6, 2))
            .with_keys(0..KEYS, heat)
            .even_out(Measure::Load);
    }
}

#[test]
fn a_ring_is_evened_out_by_its_weights() {
    for (nodes, replicas, measure) in
        [(5, 1, Measure::Load), (8, 2, Measure::Load), (6, 2, Measure::Bytes)]
    {
        let mut spec = json!({"placement": "Ring", "ring": ring(nodes, replicas)});
        spec["ring"]["nodes"][0]["weight"] =
            if measure == Measure::Bytes { 170 } else { 100 }.into();
        let mut map = Map::new(spec).with_keys(0..KEYS, zipf);
        let least = map.least_to_move(measure);
        let times = map.even_out(measure) / least;
        assert!(measure == Measure::Load || times <= 1.5, "it copied {times} times the least");
    }
}
