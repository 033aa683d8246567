//! What one node measures, and when it reports.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use shardmap::engine::{
    Span,
    record::{Record, Version},
    status::Usage,
};

use super::{Map, Node, dealt, record};

fn node(shards: i64) -> Node {
    Node::new(&Map::new(dealt("KeyRange", 1_000_000, shards, 1, 1)))
}

fn later(record: Record) -> Record {
    Record { version: Version { time: record.version.time + 1, writer: 0 }, ..record }
}

impl Node {
    /// Five seconds of about `rate` reads a second, of random keys in `keys`.
    fn read(&mut self, random: &mut StdRng, rate: u64, keys: std::ops::Range<i64>) -> &Usage {
        for _ in 0..5 * rate + random.random_range(0..=rate / 10) {
            self.meter.handle_read(random.random_range(keys.clone()).to_string().as_bytes(), None);
        }
        self.tick()
    }
}

#[track_caller]
fn assert_near(found: u64, wanted: usize, tolerance: f64) {
    assert!((found as f64 / wanted as f64 - 1.0).abs() <= tolerance, "{found} for {wanted}");
}

#[test]
fn a_small_store_is_counted_exactly_through_overwrites_deletes_and_late_news() {
    let mut node = node(1);
    let records = Vec::from_iter((10..20).map(|key| record(key, key, 8)));
    node.meter.handle_stored(&records);
    node.meter.handle_stored(&[
        later(record(10, 10, 98)),
        later(Record { value: None, ..record(11, 11, 0) }),
    ]);
    node.meter.handle_purged(&[records[0].clone(), records[2].clone()]);
    node.meter.handle_stored([&records[0]]);
    node.meter.handle_cleared(&Span::new(18, 99).into());
    let usage = node.tick();
    assert_eq!((usage.keys, usage.bytes, &*usage.size), (6, 150, "150 B"));
}

#[test]
fn a_large_store_is_estimated_even_where_a_few_values_have_most_of_the_bytes() {
    let mut node = node(10);
    let size = |key| if key % 5000 == 0 { 1 << 20 } else { 20 };
    let records = Vec::from_iter((0..1_000_000).map(|key| record(key, key, size(key))));
    node.meter.handle_stored(&records);
    let usage = node.tick().clone();
    assert_near(usage.keys, records.len(), 0.02);
    assert_near(usage.bytes, records.iter().map(Record::size).sum(), 0.02);
    for shard in 0..10 {
        let slices = usage.slices.iter().filter(|it| it.span.start / 100_000 == shard);
        assert!(slices.clone().all(|it| it.span.end / 100_000 == shard));
        assert_near(slices.map(|it| it.keys).sum(), 100_000, 0.07);
    }

    node.meter.handle_purged(&records[100_000..]);
    assert_near(node.tick().keys, 100_000, 0.07);
    node.meter.handle_purged(&records);
    assert_eq!((node.tick().keys, node.tick().slices.len()), (0, 0));
}

#[test]
fn a_report_is_bounded_and_names_no_key() {
    let map = Map::new(dealt("HashRange", 1 << 32, 5000, 1, 1));
    let mut node = Node::new(&map);
    for number in 0..100_000 {
        let key = format!("secret-{}", if number % 2 == 0 { 0 } else { number });
        let position = map.spec.placement.position_of(key.as_bytes()).unwrap().unwrap();
        node.meter.handle_stored([&record(&key, position, 100)]);
        node.meter.handle_read(key.as_bytes(), None);
    }
    let usage = node.tick().clone();
    let stored = json!(usage).to_string();
    assert!(usage.slices.len() == 1500 && stored.len() < 64 << 10 && !stored.contains("secret"));
    assert_near(usage.slices.iter().map(|it| it.reads).sum(), 100_000, 0.01);
    let ([hot], [named]) = (&usage.hot_keys[..], node.summarizer.hot_keys()) else {
        panic!("{:?}", usage.hot_keys)
    };
    assert_eq!((hot.position, &named.key[..]), (named.position, &b"secret-0"[..]));
    assert_near(hot.requests_per_second, 10_000, 0.05);
}

#[test]
fn a_large_change_is_reported_in_two_intervals_and_a_steady_load_seldom() {
    let (mut node, random) = (node(2), &mut StdRng::seed_from_u64(1));
    for _ in 0..720 {
        node.read(random, 200, 0..1000);
    }
    assert!(node.reports.len() <= 12, "{} reports in an hour", node.reports.len());

    // Each change comes in the middle of an interval.
    for (rate, keys) in [(600, 0..1000), (600, 600_000..601_000), (100, 600_000..601_000)] {
        let was = node.reports.last().unwrap().clone();
        (0..was.reads_per_second * 2).for_each(|_| {
            node.meter.handle_read(was.slices[0].span.start.to_string().as_bytes(), None)
        });
        node.read(random, rate * 3 / 5, keys.clone());
        let usage = node.read(random, rate, keys.clone());
        assert_near(usage.reads_per_second, rate as usize, 0.05);
        assert!(usage.slices.iter().all(|slice| keys.contains(&slice.span.start)));
    }
}

#[test]
fn an_idle_node_reports_nothing_though_its_disk_is_shared() {
    let (mut node, random) = (node(1), &mut StdRng::seed_from_u64(1));
    node.free_bytes = Some(100 << 30);
    node.meter.handle_stored([&record(1, 1, 1)]);
    node.read(random, 50, 0..9);
    assert_eq!(node.tick().reads_per_second, 0);
    for _ in 0..1000 {
        node.free_bytes = Some(random.random_range(90 << 30..110 << 30));
        node.tick();
    }
    assert_eq!(node.reports.len(), 2);
    node.free_bytes = Some(10 << 30);
    assert_eq!(node.tick().free_bytes, Some(10 << 30));
}

#[test]
fn a_report_whose_slices_overlap_counts_as_none() {
    let map = Map::new(dealt("KeyRange", 1000, 2, 1, 1));
    let usage = serde_json::from_value(
        json!({"slices": ["0..999 1 1 0 0", "5..9999999999999999999 1 1 0 0"]}),
    );
    assert_eq!(map.profile([("n0", &usage.unwrap())].into_iter()).unmeasured, ["n0"]);
}
