mod format;
mod index;

use std::ops::Range;

use shardmap::engine::filter::{Filter, KeyHash, Sizing};

fn key(number: u64) -> KeyHash {
    KeyHash::of(&number.to_le_bytes())
}

fn filter_of(keys: Range<u64>, capacity: u64, rate: f64) -> Filter {
    let mut filter = Filter::new(capacity, rate);
    for number in keys {
        filter.insert(key(number));
    }
    filter
}

#[test]
fn a_full_filter_has_every_key_and_the_rate_that_sizing_predicts() {
    const KEYS: u64 = 100_000;
    for (rate, probes) in [(0.1, 50_000), (0.01, 300_000), (0.001, 1_000_000)] {
        let filter = filter_of(0..KEYS, KEYS, rate);
        assert!((0..KEYS).all(|number| filter.contains(key(number))));
        let wrong = (KEYS..KEYS + probes).filter(|&number| filter.contains(key(number))).count();
        let (measured, sizing) = (wrong as f64 / probes as f64, Sizing::new(KEYS, 1, rate));
        assert!(sizing.false_positive_rate <= rate);
        assert!((measured / sizing.false_positive_rate - 1.0).abs() < 0.1, "{measured} {sizing:?}");
        assert_eq!(sizing.filter_bytes, filter.memory() as u64);
    }
}

#[test]
fn one_percent_takes_at_most_eleven_and_a_half_bits_a_key_in_any_large_filter() {
    for keys in (0..1000).map(|step| (20_000.0 * 1.01_f64.powi(step)) as u64) {
        let bits = Sizing::new(keys, 1, 0.01).bits_per_key;
        assert!((10.5..=11.5).contains(&bits), "{keys} keys: {bits}");
    }
}

#[test]
fn only_new_keys_fill_a_filter() {
    let mut filter = filter_of(0..100, 100, 0.01);
    assert!(!filter.insert(key(7)));
    assert!(!filter.is_full());
    assert!(filter.insert(key(100)));
    assert!(filter.is_full());
}

#[test]
fn extreme_sizes_and_rates_stay_within_the_limits() {
    for rate in [0.0, -1.0, 1.0, f64::NAN, f64::INFINITY] {
        assert_eq!(Filter::new(0, rate).memory(), 2048);
        assert!(filter_of(0..1, 1000, rate).contains(key(0)));
    }
    let overfull = Sizing::new(u64::MAX, 0, 0.01);
    assert_eq!((overfull.filter_bytes, overfull.false_positive_rate), (4 << 30, 1.0));
}
