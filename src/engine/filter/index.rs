//! Asks every shard's filter at once.

use std::{array, fmt};

use smallvec::SmallVec;

use super::{Candidates, Filter, KeyHash, STRIPES, cpu::Cpu, stripe::Stripe};

/// How many keys of a batch have their rows on the way from memory at one time.
const IN_FLIGHT: usize = 8;

/// Many filters, each in a numbered slot, stored so that one lookup answers for all of them.
///
/// Filters of one size are transposed into one matrix, where a lookup reads eight rows however
/// many filters there are. The hash space is cut into 64 stripes, and each is swapped on its own:
///
/// - A lookup takes no lock and never waits.
/// - A lookup sees every insert and replacement that returned before it began. During a
///   replacement it sees the old filter or the new one, never a mix.
/// - [`FilterIndex::compact`] needs spare memory for one stripe, and holds up only the writers of
///   that stripe.
///
/// Order the calls for one slot: an insert that races with a replacement may go to the old filter.
/// Number the slots from 0 and reuse them, as each answer has a bit for every slot up to the last.
pub struct FilterIndex {
    stripes: Box<[Stripe; STRIPES]>,
    cpu: Cpu,
}

impl FilterIndex {
    /// Slots from this one on keep no filter, so they always may hold a key.
    pub const MAX_SLOTS: usize = 1 << 20;

    /// An empty index that uses the best instructions that the processor has.
    pub fn new() -> Self {
        Self { cpu: Cpu::detect(), ..Self::portable() }
    }

    /// An empty index that uses only the target's baseline instructions. Its answers are the same.
    pub fn portable() -> Self {
        Self { stripes: Box::new(array::from_fn(|_| Stripe::default())), cpu: Cpu::PORTABLE }
    }

    /// Puts a copy of `filter` in `slot`. It costs a lookup one more read until it is compacted.
    pub fn replace(&self, slot: usize, filter: &Filter) {
        if slot < Self::MAX_SLOTS {
            let runs = filter.blocks.chunks(filter.blocks.len() / STRIPES);
            self.stripes.iter().zip(runs).for_each(|(stripe, run)| stripe.set(slot, Some(run)));
        }
    }

    /// Forgets the filter in `slot`, which then may hold any key.
    pub fn remove(&self, slot: usize) {
        self.stripes.iter().for_each(|stripe| stripe.set(slot, None));
    }

    /// Adds a key to the filter in `slot`, if there is one.
    pub fn insert(&self, slot: usize, hash: KeyHash) {
        let (stripe, hash) = self.stripe_of(hash);
        stripe.insert(slot, hash);
    }

    /// The slots that may hold the key.
    pub fn lookup(&self, hash: KeyHash) -> Candidates {
        let (stripe, hash) = self.stripe_of(hash);
        let view = stripe.view();
        self.cpu.run(
            #[inline(always)]
            || {
                view.prefetch(hash);
                view.lookup(hash)
            },
        )
    }

    /// [`FilterIndex::lookup`] for each key. It is faster, as their waits for memory overlap.
    pub fn lookup_many(&self, hashes: &[KeyHash]) -> Vec<Candidates> {
        let mut answers = Vec::with_capacity(hashes.len());
        self.cpu.run(
            #[inline(always)]
            || {
                for batch in hashes.chunks(IN_FLIGHT) {
                    let mut views = SmallVec::<[_; IN_FLIGHT]>::new();
                    for &hash in batch {
                        let (stripe, hash) = self.stripe_of(hash);
                        views.push((stripe.view(), hash));
                    }
                    for (view, hash) in &views {
                        view.prefetch(*hash);
                    }
                    for (view, hash) in &views {
                        answers.push(view.lookup(*hash));
                    }
                }
            },
        );
        answers
    }

    /// Transposes new filters in with the others of their size, and frees the replaced ones.
    ///
    /// It changes no answer. It leaves a few strays alone, and otherwise copies every filter of
    /// the sizes concerned, so run it where blocking is allowed.
    pub fn compact(&self) {
        self.stripes.iter().for_each(|stripe| stripe.compact(self.cpu));
    }

    /// The bytes that its matrices and their tables of slots take.
    pub fn memory(&self) -> usize {
        self.stripes.iter().map(|stripe| stripe.view().memory()).sum()
    }

    /// The key's stripe, and a hash that picks the same block within that stripe alone.
    #[inline(always)]
    fn stripe_of(&self, hash: KeyHash) -> (&Stripe, KeyHash) {
        let (high, low) = (hash.0 >> 32, hash.0 & u64::from(u32::MAX));
        (&self.stripes[hash.block(STRIPES)], KeyHash(high << (32 + STRIPES.ilog2()) | low))
    }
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
