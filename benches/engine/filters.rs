//! Which shards may hold a key: the index against loops over `sbbf-rs-safe` and `fastbloom`.

use std::hint::black_box;

use fastbloom::BloomFilter;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use shardmap::engine::filter::{Filter, FilterIndex, KeyHash};

use crate::measure::seconds;

const RATE: f64 = 0.01;
const ROUNDS: usize = 31;
const KEYS_A_ROUND: usize = 4096;
/// As many keys as a pipelining client has in flight.
const BATCH: usize = 16;

pub fn equal_shards() {
    compare(&[1_000_000; 100], true);
}

pub fn skewed_shards() {
    compare(&skewed_sizes().collect::<Vec<_>>(), true);
}

/// The same shards, each filled up to the capacity that a node would have doubled its filter to.
pub fn doubled_shards() {
    compare(&skewed_sizes().map(u64::next_power_of_two).collect::<Vec<_>>(), true);
}

/// Sizes fall with rank, and the largest is six times the mean.
fn skewed_sizes() -> impl Iterator<Item = u64> {
    (1..=100).map(|rank: i32| (6e6 / f64::from(rank).powf(0.532)) as u64)
}

pub fn many_shards() {
    compare(&[1_000_000; 1000], true);
}

/// Leaves out `fastbloom`, as the other two already take 14 GB.
pub fn full_size() {
    compare(&[50_000_000; 100], false);
}

fn key(shard: usize, number: u64) -> KeyHash {
    KeyHash::of(&((shard as u128) << 64 | u128::from(number)).to_le_bytes())
}

/// Keys never asked before, so that no cache holds their rows. Every other one is present.
fn fresh_keys(sizes: &[u64], rng: &mut StdRng) -> Vec<KeyHash> {
    let draw = |nth| {
        let shard = rng.random_range(0..sizes.len());
        key(shard + nth % 2 * sizes.len(), rng.random_range(0..sizes[shard]))
    };
    (0..KEYS_A_ROUND).map(draw).collect()
}

/// Each key depends on the answer before it, so the processor cannot overlap the lookups.
fn one_at_a_time(keys: &[KeyHash], lookup: impl Fn(KeyHash) -> usize) -> f64 {
    let zero = black_box(0);
    nanos_each(|| keys.iter().fold(0, |last, key| lookup(KeyHash(key.0 | (last as u64 & zero)))))
}

fn back_to_back(keys: &[KeyHash], lookup: impl Fn(KeyHash) -> usize) -> f64 {
    nanos_each(|| keys.iter().map(|&key| lookup(key)).sum())
}

fn nanos_each(round: impl FnOnce() -> usize) -> f64 {
    seconds(round) * 1e9 / KEYS_A_ROUND as f64
}

fn filter_of(shard: usize, size: u64) -> Filter {
    let mut filter = Filter::new(size, RATE);
    (0..size).for_each(|number| _ = filter.insert(key(shard, number)));
    filter
}

/// Fills an index as a router does, from each filter's bytes, and reports what that took.
fn load(sizes: &[u64]) -> FilterIndex {
    let (index, mut copy) = (FilterIndex::new(), 0.0);
    for (shard, &size) in sizes.iter().enumerate() {
        let bytes = filter_of(shard, size).to_bytes();
        copy += seconds(|| index.replace(shard, &Filter::from_bytes(&bytes).unwrap()));
    }
    let transpose = seconds(|| index.compact());
    println!("- {copy:.2} s to check and copy the filters, {transpose:.2} s to transpose");
    index
}

/// The process's largest resident size so far, where Linux tells it.
fn peak_megabytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024 / 1_000_000)
}

fn report_size_and_fan_out(index: &FilterIndex, sizes: &[u64], rng: &mut StdRng) {
    let bits = 8.0 * index.memory() as f64 / sizes.iter().sum::<u64>() as f64;
    println!("- {} MB, {bits:.2} bits a key", index.memory() / 1_000_000);
    if let Some(peak) = peak_megabytes() {
        println!("- the process has peaked at {peak} MB");
    }
    const PROBES: usize = 200_000;
    let (mut present, mut absent) = (0, 0);
    for _ in 0..PROBES {
        let shard = rng.random_range(0..sizes.len());
        let number = rng.random_range(0..sizes[shard]);
        let answer = index.lookup(key(shard, number));
        assert!(answer.contains(shard), "a false negative");
        present += answer.below(sizes.len()).count();
        absent += index.lookup(key(sizes.len(), rng.random())).below(sizes.len()).count();
    }
    let [present, absent] = [present, absent].map(|asked| asked as f64 / PROBES as f64);
    println!("- shards asked: {present:.2} for a present key, {absent:.2} for an absent one");
}

/// Times a round of keys, and returns the nanoseconds for each.
type Timer<'a> = Box<dyn Fn(&[KeyHash]) -> f64 + 'a>;

/// Every contestant counts the shards that may hold a key.
struct Contestant<'a> {
    name: &'static str,
    one_at_a_time: Timer<'a>,
    back_to_back: Timer<'a>,
}

impl<'a> Contestant<'a> {
    fn looping(name: &'static str, lookup: impl Fn(KeyHash) -> usize + Copy + 'a) -> Self {
        Self {
            name,
            one_at_a_time: Box::new(move |keys| one_at_a_time(keys, lookup)),
            back_to_back: Box::new(move |keys| back_to_back(keys, lookup)),
        }
    }

    fn batching(name: &'static str, index: &'a FilterIndex, shards: usize) -> Self {
        let in_batches = move |keys: &[KeyHash]| {
            let answers = keys.chunks(BATCH).flat_map(|batch| index.lookup_many(batch));
            nanos_each(|| answers.map(|answer| answer.below(shards).count()).sum())
        };
        let single = Self::looping(name, move |key| index.lookup(key).below(shards).count());
        Self { back_to_back: Box::new(in_batches), ..single }
    }
}

fn compare(sizes: &[u64], with_fastbloom: bool) {
    let mut rng = StdRng::seed_from_u64(1);
    let index = load(sizes);
    report_size_and_fan_out(&index, sizes, &mut rng);
    let (mut sbbfs, mut blooms) = (Vec::new(), Vec::new());
    for (shard, &size) in sizes.iter().enumerate() {
        // Between header and checksum is a Parquet filter, so this peer has the very same bits.
        let bytes = filter_of(shard, size).to_bytes();
        sbbfs.push(sbbf_rs_safe::Filter::from_bytes(&bytes[32..bytes.len() - 8]).unwrap());
        if with_fastbloom {
            let mut bloom = BloomFilter::with_false_pos(RATE).expected_items(size as usize);
            (0..size).for_each(|number| _ = bloom.insert_hash(key(shard, number).0));
            blooms.push(bloom);
        }
    }
    let sbbf = |key: KeyHash| sbbfs.iter().filter(|peer| peer.contains_hash(key.0)).count();
    let bloom = |key: KeyHash| blooms.iter().filter(|peer| peer.contains_hash(key.0)).count();
    let mut contestants = vec![Contestant::looping("sbbf-rs-safe", sbbf)];
    contestants.extend(with_fastbloom.then(|| Contestant::looping("fastbloom", bloom)));
    let peers = contestants.len();
    contestants.push(Contestant::batching("index", &index, sizes.len()));

    let mut best = vec![[f64::INFINITY; 2]; contestants.len()];
    for _ in 0..ROUNDS {
        for (contestant, best) in contestants.iter().zip(&mut best) {
            let timers = [&contestant.one_at_a_time, &contestant.back_to_back];
            for (timer, best) in timers.into_iter().zip(best) {
                // Twice, as the first pass also brings back the tables that the others evicted.
                *best = (0..2).map(|_| timer(&fresh_keys(sizes, &mut rng))).fold(*best, f64::min);
            }
        }
    }
    println!(
        "\n| | One at a time, ns | Back to back, ns | Over the best peer |\n|---|---|---|---|"
    );
    let peer = |mode: usize| best[..peers].iter().map(|ns| ns[mode]).fold(f64::INFINITY, f64::min);
    for (Contestant { name, .. }, [single, stream]) in contestants.iter().zip(&best) {
        let ratios = format!("{:.1}, {:.1}", peer(0) / single, peer(1) / stream);
        println!("| {name} | {single:.0} | {stream:.0} | {ratios} |");
    }
}
