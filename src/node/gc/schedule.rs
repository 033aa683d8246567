//! Keys by the time when they are next worth a look, in a bounded amount of memory.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

/// What an entry takes beside its key's bytes.
const ENTRY_BYTES: usize = 128;

/// A copy, so that it keeps no request's buffer alive.
type Key = Arc<[u8]>;

/// A key has one entry, at the earliest time given. When there is no more room the latest entries
/// are dropped, and only a scan of the store finds them again.
pub(super) struct Schedule {
    order: BTreeSet<(u64, Key)>,
    entries: HashMap<Key, Entry>,
    room: usize,
    /// The earliest time that was dropped since the last scan began.
    dropped: Option<u64>,
    /// The same from before it began, until it has ended.
    sought: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) due: u64,
    /// The size of the largest record that it stands for.
    pub(super) bytes: usize,
}

impl Schedule {
    pub(super) fn new(max_bytes: usize) -> Self {
        let (order, entries) = Default::default();
        Self { order, entries, room: max_bytes, dropped: None, sought: None }
    }

    pub(super) fn add(&mut self, key: &[u8], mut entry: Entry) {
        if let Some(old) = self.entries.get_mut(key) {
            old.bytes = old.bytes.max(entry.bytes);
            if old.due <= entry.due {
                return;
            }
            entry.bytes = old.bytes;
            self.remove(key);
        }
        while self.room < cost(key) {
            let Some((due, last)) = self.order.last().filter(|last| last.0 > entry.due).cloned()
            else {
                return self.note_dropped(entry.due);
            };
            self.remove(&last);
            self.note_dropped(due);
        }
        self.room -= cost(key);
        let key = Key::from(key);
        self.order.insert((entry.due, key.clone()));
        self.entries.insert(key, entry);
    }

    pub(super) fn has_due(&self, before: u64) -> bool {
        self.order.first().is_some_and(|&(due, _)| due < before)
    }

    /// Takes out the earliest entries that are due, until they reach either limit.
    pub(super) fn take(&mut self, before: u64, keys: usize, bytes: usize) -> Vec<(Key, Entry)> {
        let (mut taken, mut total) = (Vec::new(), 0);
        while taken.len() < keys
            && total < bytes
            && let Some((_, key)) = self.order.first().filter(|first| first.0 < before).cloned()
            && let Some(entry) = self.remove(&key)
        {
            total += entry.bytes;
            taken.push((key, entry));
        }
        taken
    }

    /// Whether an entry that was dropped is due.
    pub(super) fn needs_scan(&self, before: u64) -> bool {
        self.earliest_missing().is_some_and(|due| due < before)
    }

    pub(super) fn begin_scan(&mut self) {
        (self.sought, self.dropped) = (self.earliest_missing(), None);
    }

    /// Every key has been added again since the scan began.
    pub(super) fn end_scan(&mut self) {
        self.sought = None;
    }

    fn earliest_missing(&self) -> Option<u64> {
        self.dropped.into_iter().chain(self.sought).min()
    }

    /// Some key that is due then is not on the schedule.
    pub(super) fn note_dropped(&mut self, due: u64) {
        self.dropped = Some(self.dropped.map_or(due, |earlier| earlier.min(due)));
    }

    fn remove(&mut self, key: &[u8]) -> Option<Entry> {
        let (key, entry) = self.entries.remove_entry(key)?;
        self.room += cost(&key);
        self.order.remove(&(entry.due, key));
        Some(entry)
    }
}

fn cost(key: &[u8]) -> usize {
    ENTRY_BYTES + key.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANY: usize = usize::MAX;

    fn with_room_for(keys: usize) -> Schedule {
        Schedule::new(keys * cost(&[0]))
    }

    fn at(due: u64) -> Entry {
        Entry { due, bytes: 10 }
    }

    fn keys(taken: Vec<(Key, Entry)>) -> Vec<u8> {
        taken.iter().map(|(key, _)| key[0]).collect()
    }

    #[test]
    fn a_key_has_one_entry_with_its_earliest_time_and_its_largest_size() {
        let mut schedule = with_room_for(1);
        schedule.add(&[1], Entry { due: 50, bytes: 99 });
        schedule.add(&[1], at(30));
        schedule.add(&[1], at(70));
        assert!(schedule.take(30, ANY, ANY).is_empty());
        let entry = Entry { due: 30, bytes: 99 };
        assert_eq!(schedule.take(u64::MAX, ANY, ANY), [(Key::from([1]), entry)]);
        assert!(!schedule.needs_scan(u64::MAX));
    }

    #[test]
    fn a_batch_ends_at_its_keys_or_at_its_bytes() {
        let mut schedule = with_room_for(6);
        (1..=6).for_each(|n| schedule.add(&[n], at(n.into())));
        schedule.add(&[4], Entry { due: 4, bytes: 1000 });
        assert_eq!(keys(schedule.take(99, 2, 100)), [1, 2]);
        assert_eq!(keys(schedule.take(99, ANY, 100)), [3, 4]);
    }

    #[test]
    fn an_overflow_keeps_the_earliest_and_asks_for_a_scan_once_the_next_is_due() {
        let mut schedule = with_room_for(3);
        [5, 9, 1, 7, 3, 8].into_iter().for_each(|n| schedule.add(&[n], at(n.into())));
        assert_eq!(keys(schedule.take(99, ANY, ANY)), [1, 3, 5]);
        assert!(!schedule.needs_scan(7) && schedule.needs_scan(8));

        schedule.begin_scan();
        assert!(schedule.needs_scan(8), "a scan that is cut short must start over");
        schedule.begin_scan();
        [7, 8, 9, 20].into_iter().for_each(|n| schedule.add(&[n], at(n.into())));
        schedule.end_scan();
        assert_eq!(keys(schedule.take(99, ANY, ANY)), [7, 8, 9]);
        assert!(!schedule.needs_scan(20) && schedule.needs_scan(21));
    }

    #[test]
    fn a_long_key_takes_the_room_of_several_short_ones() {
        let mut schedule = with_room_for(3);
        (1..=3).for_each(|n| schedule.add(&[n], at(n.into())));
        schedule.add(&[0; ENTRY_BYTES], at(0));
        assert_eq!(keys(schedule.take(99, ANY, ANY)), [0, 1]);
    }
}
