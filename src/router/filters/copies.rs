//! Keeps the filters that come down one stream in the index.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::slots::{Slot, Slots};
use crate::engine::{
    Span,
    filter::{Arrived, Incoming, KeyHash},
    protocol::router::Update,
};

/// The slots of the filters that are in the index.
pub(super) type Loaded = Arc<Mutex<HashMap<Span, Arc<Slot>>>>;

pub(super) struct Copies {
    slots: Arc<Slots>,
    loaded: Loaded,
    arriving: Option<(Span, Incoming)>,
    /// They go into the index together, which costs as much as for one.
    arrived: HashMap<Span, Arrived>,
}

impl Copies {
    pub(super) fn new(slots: Arc<Slots>, loaded: Loaded) -> Self {
        Self { slots, loaded, arriving: None, arrived: HashMap::new() }
    }

    pub(super) fn is_loading(&self) -> bool {
        self.arriving.is_some()
    }

    pub(super) fn apply(&mut self, update: Update) {
        match update {
            Update::Insert(keys) => self.insert(keys),
            Update::Begin(span) => self.arriving = Some((span, Incoming::default())),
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
        spans.iter().for_each(|span| drop(self.arrived.remove(span)));
        let slots: Vec<_> = spans.iter().filter_map(|it| self.loaded.lock().remove(it)).collect();
        self.slots.index.remove_many(&slots.iter().map(|slot| slot.number).collect::<Vec<_>>());
    }
}
