//! One stripe of an index: the same run of blocks from every filter.

use std::{collections::HashMap, sync::Arc};

use arc_swap::{ArcSwap, Guard};
use itertools::Itertools;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{BLOCK_WORDS, Candidates, KeyHash, candidates::ones, cpu::Cpu, matrix::Matrix};

/// Filters of one size are merged again once they have a stray matrix or a dead column for every
/// this many filters. Each merge copies them all, so it should not follow every swap.
const FILTERS_PER_STRAY: usize = 32;

#[derive(Default)]
pub(super) struct Stripe {
    view: ArcSwap<View>,
    /// Each slot's matrix and column. Writers hold the lock throughout, so a merge cannot miss an
    /// insert. Readers never take it.
    homes: Mutex<HashMap<usize, (Arc<Matrix>, usize)>>,
}

/// What readers see. Only the matrices' bits change once it is published.
#[derive(Clone, Default)]
pub(super) struct View {
    groups: Vec<Group>,
    /// One bit for each slot that has a filter.
    known: Vec<u64>,
}

#[derive(Clone)]
struct Group {
    matrix: Arc<Matrix>,
    /// Each column's slot. A dead column, whose filter was replaced or removed, has none.
    slots: Arc<[Option<u32>]>,
}

impl Stripe {
    #[inline(always)]
    pub(super) fn view(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    /// Gives `slot` these blocks, or none, in one step.
    pub(super) fn set(&self, slot: usize, blocks: Option<&[[u64; BLOCK_WORDS]]>) {
        let matrix = blocks.map(|blocks| Arc::new(Matrix::of_filter(blocks)));
        let mut homes = self.homes.lock();
        let mut view = View::clone(&self.view());
        if let Some((old, column)) = homes.remove(&slot) {
            view.known[slot / 64] &= !(1 << (slot % 64));
            view.groups.retain_mut(|group| {
                if !Arc::ptr_eq(&group.matrix, &old) {
                    return true;
                }
                Arc::make_mut(&mut group.slots)[column] = None;
                group.live().next().is_some()
            });
        }
        if let Some(matrix) = matrix {
            view.known.resize(view.known.len().max(slot / 64 + 1), 0);
            view.known[slot / 64] |= 1 << (slot % 64);
            homes.insert(slot, (matrix.clone(), 0));
            view.groups.push(Group { matrix, slots: [Some(slot as u32)].into() });
        }
        self.view.store(view.into());
    }

    pub(super) fn insert(&self, slot: usize, hash: KeyHash) {
        if let Some((matrix, column)) = self.homes.lock().get(&slot) {
            matrix.insert(*column, hash);
        }
    }

    pub(super) fn compact(&self, cpu: Cpu) {
        let mut homes = self.homes.lock();
        let old = self.view.load_full();
        let by_size = old.groups.iter().into_group_map_by(|group| group.matrix.blocks());
        let mut groups = Vec::with_capacity(by_size.len());
        for (blocks, alike) in by_size {
            let slots = alike.iter().flat_map(|group| group.slots.iter().copied());
            let (columns, live) = (slots.clone().count(), slots.clone().flatten().count());
            if (alike.len() - 1 + columns - live) * FILTERS_PER_STRAY < live {
                groups.extend(alike.into_iter().cloned());
                continue;
            }
            let sources = alike.iter().map(|group| (&*group.matrix, group.live().collect()));
            let sources = sources.collect_vec();
            let matrix = Arc::new(cpu.run(
                #[inline(always)]
                || Matrix::merge(blocks, &sources),
            ));
            for (column, slot) in slots.clone().flatten().enumerate() {
                homes.insert(slot as usize, (matrix.clone(), column));
            }
            groups.push(Group { matrix, slots: slots.filter(Option::is_some).collect() });
        }
        self.view.store(View { groups, known: old.known.clone() }.into());
    }
}

impl Group {
    fn live(&self) -> impl Iterator<Item = usize> {
        self.slots.iter().positions(Option::is_some)
    }
}

impl View {
    #[inline(always)]
    pub(super) fn prefetch(&self, hash: KeyHash) {
        let bits = hash.bits();
        for Group { matrix, .. } in &self.groups {
            matrix.prefetch(&matrix.rows(hash, &bits));
        }
    }

    #[inline(always)]
    pub(super) fn lookup(&self, hash: KeyHash) -> Candidates {
        let bits = hash.bits();
        let mut candidates = Candidates { ruled_out: SmallVec::from_slice(&self.known) };
        let ruled_out = candidates.ruled_out.as_mut_slice();
        for Group { matrix, slots } in &self.groups {
            let rows = matrix.rows(hash, &bits);
            for (chunk, slots) in slots.chunks(64).enumerate() {
                for column in ones(matrix.matches(&rows, 64 * chunk)) {
                    if let Some(slot) = slots[column] {
                        ruled_out[slot as usize / 64] &= !(1 << (slot % 64));
                    }
                }
            }
        }
        candidates
    }

    pub(super) fn memory(&self) -> usize {
        let groups = self.groups.iter();
        groups.map(|group| group.matrix.memory() + size_of_val(&*group.slots)).sum()
    }
}
