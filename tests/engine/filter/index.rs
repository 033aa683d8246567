use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
};

use itertools::Itertools;
use proptest::{collection::vec, prelude::*, sample::select};
use shardmap::engine::filter::{Filter, FilterIndex};

use super::{filter_of, key};
use crate::seeded;

/// Checks the index against its filters, asked one by one.
fn assert_agrees(index: &FilterIndex, filters: &BTreeMap<usize, Filter>, keys: &[u64]) {
    let slots = filters.keys().last().map_or(0, |last| last + 70);
    let hashes = keys.iter().copied().map(key).collect_vec();
    for (&hash, answer) in hashes.iter().zip_eq(index.lookup_many(&hashes)) {
        let may_hold = |slot: &usize| filters.get(slot).is_none_or(|filter| filter.contains(hash));
        let expected = (0..slots).filter(may_hold).collect_vec();
        assert_eq!(answer.below(slots).collect_vec(), expected);
        assert_eq!((0..slots).filter(|&slot| answer.contains(slot)).collect_vec(), expected);
        assert_eq!(index.lookup(hash), answer);
    }
}

#[test]
fn rows_of_any_width_give_the_filters_own_answers() {
    for width in [1, 2, 63, 64, 65, 100, 128, 129, 600] {
        // Overfull, so that many columns match.
        let filter = |slot: u64| filter_of(slot * 50..slot * 50 + 3000, 1000, 0.01);
        let filters: BTreeMap<_, _> =
            (0..width).map(|slot| (slot as usize, filter(slot))).collect();
        let index = FilterIndex::new();
        filters.iter().for_each(|(&slot, filter)| index.replace(slot, filter));
        index.compact();
        assert_agrees(&index, &filters, &(0..300).map(|n| n * 111).collect_vec());
    }
}

#[test]
fn a_slot_beyond_the_limit_may_hold_anything() {
    let index = FilterIndex::new();
    index.replace(usize::MAX, &Filter::new(1, 0.01));
    index.insert(usize::MAX, key(1));
    assert!(index.lookup(key(2)).contains(usize::MAX));
    assert_eq!(index.memory(), 0);
}

fn bits_per_key(sizes: &[u64]) -> f64 {
    let index = FilterIndex::new();
    for (slot, &keys) in sizes.iter().enumerate() {
        index.replace(slot, &Filter::new(keys, 0.01));
    }
    index.compact();
    8.0 * index.memory() as f64 / sizes.iter().sum::<u64>() as f64
}

#[test]
fn memory_stays_near_the_ideal_for_equal_and_for_unequal_shards() {
    assert!(bits_per_key(&[100_000; 100]) <= 11.5);
    let skewed =
        (1..=100).map(|rank| (600_000.0 / f64::from(rank).powf(0.55)) as u64).collect_vec();
    assert!(skewed[0] * 100 >= 6 * skewed.iter().sum::<u64>());
    // What no Bloom filter can beat: log2(1 / rate) / ln 2.
    assert!(bits_per_key(&skewed) <= 1.25 * 9.585);
}

#[test]
fn compacting_frees_replaced_filters() {
    let (index, filter) = (FilterIndex::new(), Filter::new(10_000, 0.01));
    let load = |slots| {
        (0..slots).for_each(|slot| index.replace(slot, &filter));
        let before = index.memory();
        index.compact();
        (before, index.memory())
    };
    let (_, tidy) = load(20);
    let (untidy, tidied) = load(10);
    assert!(untidy > tidy * 14 / 10);
    assert_eq!(tidied, tidy);
    (0..20).for_each(|slot| index.remove(slot));
    assert_eq!(index.memory(), 0);
}

#[test]
fn readers_miss_no_key_while_filters_are_swapped_filled_and_compacted() {
    const SLOTS: u64 = 8;
    const LIVE: u64 = 1 << 32;
    let filter = |slot, capacity| filter_of(slot * 200..slot * 200 + 200, capacity, 0.01);
    let index = FilterIndex::new();
    (0..=SLOTS).for_each(|slot| index.replace(slot as usize, &filter(slot, 1000)));
    // The last slot is never swapped. It takes inserts, which a merge must not lose.
    let inserted = AtomicU64::new(0);
    thread::scope(|scope| {
        let swapper = scope.spawn(|| {
            for round in 0..300 {
                let capacity = if round % 3 == 0 { 4000 } else { 1000 };
                index.replace((round % SLOTS) as usize, &filter(round % SLOTS, capacity));
                if round % 2 == 0 {
                    index.compact();
                }
            }
        });
        let inserter = scope.spawn(|| {
            for number in 0..1500 {
                index.insert(SLOTS as usize, key(LIVE + number));
                inserted.store(number + 1, SeqCst);
                if number % 10 == 0 {
                    index.replace(SLOTS as usize + 1, &filter(0, 1000));
                }
            }
        });
        while !(swapper.is_finished() && inserter.is_finished()) {
            for number in 0..SLOTS * 200 {
                assert!(index.lookup(key(number)).contains((number / 200) as usize));
                if let Some(latest) = inserted.load(SeqCst).checked_sub(1) {
                    assert!(index.lookup(key(LIVE + latest)).contains(SLOTS as usize));
                }
            }
        }
    });
    assert!((0..1500).all(|number| index.lookup(key(LIVE + number)).contains(SLOTS as usize)));
}

#[derive(Clone, Debug)]
enum Edit {
    Replace { slot: usize, first: u64, capacity: u64 },
    Remove { slot: usize },
    Insert { slot: usize, number: u64 },
    Compact,
}

fn edit() -> impl Strategy<Value = Edit> {
    let slot = || select(&[0, 1, 2, 3, 4, 63, 64, 200]);
    prop_oneof![
        4 => (slot(), 0..80_u64, select(&[10, 2000, 4000]))
            .prop_map(|(slot, first, capacity)| Edit::Replace { slot, first, capacity }),
        1 => slot().prop_map(|slot| Edit::Remove { slot }),
        3 => (slot(), 0..100_u64).prop_map(|(slot, number)| Edit::Insert { slot, number }),
        2 => Just(Edit::Compact),
    ]
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn any_edits_leave_the_filters_own_answers(edits in vec(edit(), 0..50)) {
        let index = FilterIndex::new();
        let mut filters = BTreeMap::new();
        for edit in edits {
            match edit {
                Edit::Replace { slot, first, capacity } => {
                    filters.insert(slot, filter_of(first..first + 20, capacity, 0.01));
                    index.replace(slot, &filters[&slot]);
                }
                Edit::Remove { slot } => {
                    filters.remove(&slot);
                    index.remove(slot);
                }
                Edit::Insert { slot, number } => {
                    filters.get_mut(&slot).map(|filter| filter.insert(key(number)));
                    index.insert(slot, key(number));
                }
                Edit::Compact => index.compact(),
            }
        }
        assert_agrees(&index, &filters, &(0..100).collect_vec());
    }
}
