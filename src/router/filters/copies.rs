//! Keeps the filters that come down one stream in the index.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use super::slots::{Slot, Slots};
use crate::engine::{
    Span,
    filter::{Arrived, Incoming, KeyHash},
    protocol::router::Update,
};

/// Replaced filters take memory until the index is merged. No more are replaced while they take this
/// part of it, unless that is little.
const DEAD_PART: usize = 8;
const LITTLE_BYTES: usize = 8 << 20;

/// The slots of the filters that are in the index.
pub(super) type Loaded = Arc<Mutex<HashMap<Span, Arc<Slot>>>>;

pub(super) struct Copies {
    slots: Arc<Slots>,
    loaded: Loaded,
    arriving: Option<(Span, Incoming)>,
    /// They go into the index together, which costs as much as for one.
    arrived: HashMap<Span, Arrived>,
    /// The filters that it had no room to replace.
    declined: BTreeSet<Span>,
}

impl Copies {
    pub(super) fn new(slots: Arc<Slots>, loaded: Loaded) -> Self {
        Self { slots, loaded, arriving: None, arrived: HashMap::new(), declined: BTreeSet::new() }
    }

    pub(super) fn is_loading(&self) -> bool {
        self.arriving.is_some()
    }

    pub(super) fn has_declined(&self) -> bool {
        !self.declined.is_empty()
    }

    /// A filter that it has declined, if it has room for that now.
    pub(super) fn next_wanted(&mut self) -> Option<Span> {
        let is_ready = self.has_declined() && !self.is_loading() && self.has_room();
        is_ready.then(|| self.declined.pop_first())?
    }

    pub(super) fn apply(&mut self, update: Update) {
        match update {
            Update::Insert(keys) => self.insert(keys),
            Update::Begin(span) => self.begin(span),
            Update::Extend { data, last } => {
                self.arriving.iter_mut().for_each(|(_, incoming)| incoming.extend(&data));
                let Some((span, incoming)) = self.arriving.take_if(|_| last) else { return };
                match incoming.finish() {
                    Ok(filter) => drop(self.arrived.insert(span, filter)),
                    Err(error) => tracing::warn!(%span, %error, "cannot read a filter"),
                }
            }
            Update::Unload(spans) => self.unload(&spans),
        }
    }

    /// Puts the filters that have arrived in use, and returns whether there were any.
    pub(super) fn install(&mut self) -> bool {
        let (mut filters, mut slots) = (Vec::new(), Vec::new());
        for (span, filter) in self.arrived.drain() {
            let slot = self.loaded.lock().get(&span).cloned().unwrap_or_else(|| self.slots.take());
            filters.push((slot.number, filter));
            slots.push((span, slot));
        }
        if !filters.is_empty() {
            self.slots.index.install(&filters);
            self.loaded.lock().extend(slots);
        }
        !filters.is_empty()
    }

    pub(super) fn unload_all(&mut self) {
        let spans: Vec<_> = self.loaded.lock().keys().copied().collect();
        self.unload(&spans);
        (self.arriving, self.arrived) = Default::default();
    }

    fn begin(&mut self, span: Span) {
        let is_loaded = self.loaded.lock().contains_key(&span);
        if is_loaded && !self.has_room() {
            self.arriving = None;
            self.declined.insert(span);
        } else {
            self.arriving = Some((span, Incoming::default()));
            self.declined.remove(&span);
        }
    }

    fn has_room(&self) -> bool {
        let allowed = self.slots.index.memory() / DEAD_PART;
        self.slots.index.dead_memory() <= allowed.max(LITTLE_BYTES)
    }

    fn insert(&mut self, keys: Vec<(Span, KeyHash)>) {
        let loaded = self.loaded.lock();
        for &(span, key) in &keys {
            loaded.get(&span).inspect(|slot| self.slots.index.insert(slot.number, key));
            self.arrived.get(&span).inspect(|filter| filter.insert(key));
        }
        drop(loaded);
        if let Some((own, incoming)) = &mut self.arriving {
            keys.iter().filter(|(span, _)| span == own).for_each(|&(_, key)| incoming.insert(key));
        }
    }

    /// An empty slot says maybe, so a lookup that still has it is safe without the inserts.
    fn unload(&mut self, spans: &[Span]) {
        self.arriving.take_if(|(span, _)| spans.contains(span));
        for span in spans {
            self.arrived.remove(span);
            self.declined.remove(span);
        }
        let slots: Vec<_> = spans.iter().filter_map(|it| self.loaded.lock().remove(it)).collect();
        self.slots.index.remove_many(&slots.iter().map(|slot| slot.number).collect::<Vec<_>>());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::filter::Filter;

    const KEY: KeyHash = KeyHash(7);

    fn span(number: usize) -> Span {
        Span::new(number as i64, number as i64)
    }

    fn send(copies: &mut Copies, number: usize, data: &[u8]) {
        copies.apply(Update::Begin(span(number)));
        copies.apply(Update::Extend { data: data.to_vec().into(), last: true });
    }

    #[test]
    fn an_insert_reaches_the_copy_in_use_one_that_has_arrived_and_one_on_its_way() {
        let mut copies = Copies::new(Arc::default(), Loaded::default());
        let empty = Filter::new(1, 0.01).to_bytes();
        for number in [0, 1] {
            send(&mut copies, number, &empty);
            copies.install();
        }
        send(&mut copies, 2, &empty);
        copies.apply(Update::Begin(span(3)));
        copies.apply(Update::Insert([1, 2, 3].map(|number| (span(number), KEY)).into()));
        copies.apply(Update::Extend { data: empty.into(), last: true });
        copies.install();
        assert_eq!(copies.slots.index.lookup(KEY).below(4).collect::<Vec<_>>(), [1, 2, 3]);
    }

    #[test]
    fn no_filter_is_replaced_while_replaced_ones_take_too_much_memory() {
        let mut copies = Copies::new(Arc::default(), Loaded::default());
        let bytes = Filter::new(200_000, 0.01).to_bytes();
        let replaceable = LITTLE_BYTES.div_ceil(bytes.len());
        let load = |copies: &mut Copies, number| {
            send(copies, number, &bytes);
            copies.install()
        };
        assert!((0..=replaceable).all(|number| load(&mut copies, number)));
        copies.slots.index.compact();
        assert!((0..replaceable).all(|number| load(&mut copies, number)));
        assert!(!load(&mut copies, replaceable));
        assert!(load(&mut copies, replaceable + 1), "a first copy is always taken");
        assert_eq!(copies.next_wanted(), None);
        copies.slots.index.compact();
        assert_eq!([(); 2].map(|()| copies.next_wanted()), [Some(span(replaceable)), None]);
    }
}
