//! Hands out the slots of the filter index, lowest first, since each costs every lookup a bit.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;

use crate::engine::filter::FilterIndex;

#[derive(Default)]
pub(super) struct Slots {
    pub(super) index: FilterIndex,
    /// The slots that were given back, and how many were ever taken.
    free: Mutex<(BTreeSet<usize>, usize)>,
}

/// A slot, which is given back when this is dropped. Its stream has emptied it by then.
pub(super) struct Slot {
    pub(super) number: usize,
    slots: Arc<Slots>,
}

impl Slots {
    pub(super) fn take(self: &Arc<Self>) -> Arc<Slot> {
        let (returned, taken) = &mut *self.free.lock();
        let number = returned.pop_first().unwrap_or_else(|| std::mem::replace(taken, *taken + 1));
        Arc::new(Slot { number, slots: self.clone() })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.free.lock().0.insert(self.number);
    }
}
