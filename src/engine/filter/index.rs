//! Asks every shard's filter at once.

use std::{array, fmt};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::{
    Arrived, Candidates, Filter, KeyHash, STRIPES,
    matrix::Matrix,
    stripe::{Stripe, View},
};

/// How many matrices ahead of its reading a batch asks memory for. Each takes about ten cache
/// lines, and a core can wait for only several dozen at once.
const READ_AHEAD: usize = 8;

/// Many filters, each in a numbered slot, stored so that one lookup answers for all of them.
///
/// Filters of one size are transposed into one matrix, where a lookup reads eight rows however
/// many filters there are. The hash space is cut into 64 stripes, and each is swapped on its own:
///
/// - A lookup takes no lock and never waits.
/// - A lookup sees every insert and replacement that returned before it began. During a
///   replacement it sees the old filter or the new one, never a mix.
/// - [`FilterIndex::compact`] needs spare memory for one stripe, and holds up no writer while it
///   copies.
///
/// Order the calls for one slot: an insert that races with a replacement may go to the old filter.
/// Number the slots from 0 and reuse them, as each answer has a bit for every slot up to the last.
pub struct FilterIndex {
    /// A writer holds its stripe's lock until it has published, so a merge cannot miss an insert.
    stripes: Box<[Mutex<Stripe>; STRIPES]>,
    views: ArcSwap<[View; STRIPES]>,
    compacting: Mutex<()>,
}

impl FilterIndex {
    /// Slots from this one on keep no filter, so they always may hold a key.
    pub const MAX_SLOTS: usize = 1 << 20;

    /// An empty index.
    pub fn new() -> Self {
        Self {
            stripes: Box::new(array::from_fn(|_| Mutex::default())),
            views: ArcSwap::from_pointee(array::from_fn(|_| View::default())),
            compacting: Mutex::default(),
        }
    }

    #[doc(hidden)]
    #[deprecated(note = "every index is portable: use `FilterIndex::new`")]
    pub fn portable() -> Self {
        Self::new()
    }

    /// Puts a copy of `filter` in `slot`. It costs a lookup one more read until it is compacted.
    pub fn replace(&self, slot: usize, filter: &Filter) {
        let runs = filter.blocks.chunks(filter.blocks.len() / STRIPES);
        self.install(&[(slot, Arrived(runs.map(Matrix::of_filter).collect()))]);
    }

    /// Puts each filter in its slot, with no copy. Many cost little more than one.
    #[doc(hidden)]
    pub fn install(&self, filters: &[(usize, Arrived)]) {
        for number in 0..STRIPES {
            let kept = filters.iter().filter(|(slot, _)| *slot < Self::MAX_SLOTS);
            let matrices = kept.map(|(slot, filter)| (*slot, filter.0[number].clone())).collect();
            self.edit(number, |stripe| stripe.replace(matrices));
        }
    }

    /// Forgets the filter in `slot`, which then may hold any key.
    pub fn remove(&self, slot: usize) {
        self.remove_many(&[slot]);
    }

    /// Forgets each of these. Many cost little more than one.
    #[doc(hidden)]
    pub fn remove_many(&self, slots: &[usize]) {
        for number in (0..STRIPES).filter(|_| !slots.is_empty()) {
            self.edit(number, |stripe| stripe.remove(slots.iter().copied()));
        }
    }

    /// Adds a key to the filter in `slot`, if there is one.
    pub fn insert(&self, slot: usize, hash: KeyHash) {
        let (number, hash) = split(hash);
        self.stripes[number].lock().insert(slot, hash);
    }

    /// The slots that may hold the key.
    pub fn lookup(&self, hash: KeyHash) -> Candidates {
        let (number, hash) = split(hash);
        let view = &self.views.load()[number];
        view.prefetch(hash);
        view.lookup(hash)
    }

    /// [`FilterIndex::lookup`] for each key. It is faster, as their waits for memory overlap.
    pub fn lookup_many(&self, hashes: &[KeyHash]) -> Vec<Candidates> {
        let mut answers = Vec::with_capacity(hashes.len());
        let views = self.views.load();
        let ahead = READ_AHEAD.div_ceil(views[0].matrices().max(1));
        for turn in 0..hashes.len() + ahead {
            if let Some((number, hash)) = hashes.get(turn).copied().map(split) {
                views[number].prefetch(hash);
            }
            if let Some(due) = turn.checked_sub(ahead) {
                let (number, hash) = split(hashes[due]);
                answers.push(views[number].lookup(hash));
            }
        }
        answers
    }

    /// Transposes new filters in with the others of their size, and frees the replaced ones.
    ///
    /// It changes no answer. It does nothing if only a few filters of a size are new, and otherwise
    /// copies every filter of that size, so run it where blocking is allowed.
    pub fn compact(&self) {
        self.compact_with(|| {});
    }

    /// The same, with a call each time that it has freed the sources of a merge.
    pub(crate) fn compact_with(&self, after_merge: impl Fn()) {
        let _one_at_a_time = self.compacting.lock();
        for (number, stripe) in self.stripes.iter().enumerate() {
            let sizes = stripe.lock().untidy_sizes();
            for blocks in sizes {
                let merge = stripe.lock().begin_merge(blocks);
                let matrix = merge.run(blocks);
                self.edit(number, |stripe| stripe.finish_merge(&merge, &matrix));
                drop(merge);
                after_merge();
            }
        }
    }

    /// The bytes that its matrices and their tables of slots take.
    pub fn memory(&self) -> usize {
        self.views.load().iter().map(View::memory).sum()
    }

    /// How much of that replaced and removed filters take, until it is compacted.
    #[doc(hidden)]
    pub fn dead_memory(&self) -> usize {
        self.views.load().iter().map(View::dead_memory).sum()
    }

    fn edit(&self, number: usize, change: impl FnOnce(&mut Stripe)) {
        let mut stripe = self.stripes[number].lock();
        change(&mut stripe);
        let view = stripe.view();
        let _replaced = self.views.rcu(|views| {
            let mut views = <[View; STRIPES]>::clone(views);
            views[number] = view.clone();
            views
        });
        // Writers need not wait while matrices are freed.
        drop(stripe);
    }
}

/// The key's stripe, and a hash that picks the same block within that stripe alone.
#[inline(always)]
pub(super) fn split(hash: KeyHash) -> (usize, KeyHash) {
    let (high, low) = (hash.0 >> 32, hash.0 & u64::from(u32::MAX));
    (hash.block(STRIPES), KeyHash(high << (32 + STRIPES.ilog2()) | low))
}

impl Default for FilterIndex {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for FilterIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FilterIndex").field("memory", &self.memory()).finish_non_exhaustive()
    }
}
