//! One stripe of an index: the same run of blocks from every filter.

use std::{collections::HashMap, sync::Arc};

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Candidates, KeyHash, candidates::ones, matrix::Matrix};

/// Replacing a filter leaves two strays: a matrix of its own, and a dead column in the shared one.
/// Filters of one size are merged again at one stray for this many of them, as a merge copies all.
const FILTERS_PER_STRAY: usize = 32;

/// The writers' side of a stripe.
#[derive(Default)]
pub(super) struct Stripe {
    groups: Vec<Group>,
    /// Each slot's matrix and column.
    homes: HashMap<usize, (Matrix, usize)>,
    /// One bit for each slot in `homes`.
    known: Vec<u64>,
}

/// The readers' side. Only the matrices' bits change once it is made.
#[derive(Clone, Default)]
pub(super) struct View {
    groups: Arc<[Group]>,
    known: SmallVec<[u64; 2]>,
}

#[derive(Clone)]
struct Group {
    matrix: Matrix,
    /// Each column's slot, or `DEAD`.
    slots: Arc<[u32]>,
}

/// The slot of a column whose filter was replaced or removed. It is beyond every real slot.
const DEAD: u32 = u32::MAX;

impl Stripe {
    pub(super) fn view(&self) -> View {
        View { groups: self.groups.as_slice().into(), known: SmallVec::from_slice(&self.known) }
    }

    /// Gives `slot` a matrix of one column, in place of what it had.
    pub(super) fn replace(&mut self, slot: usize, matrix: Matrix) {
        self.remove(slot);
        self.known.resize(self.known.len().max(slot / 64 + 1), 0);
        self.known[slot / 64] |= 1 << (slot % 64);
        self.homes.insert(slot, (matrix.clone(), 0));
        self.groups.push(Group { matrix, slots: [slot as u32].into() });
    }

    pub(super) fn remove(&mut self, slot: usize) {
        let Some((matrix, column)) = self.homes.remove(&slot) else { return };
        self.known[slot / 64] &= !(1 << (slot % 64));
        self.groups.retain_mut(|group| {
            if !group.matrix.is(&matrix) {
                return true;
            }
            Arc::make_mut(&mut group.slots)[column] = DEAD;
            group.live().next().is_some()
        });
    }

    pub(super) fn insert(&self, slot: usize, hash: KeyHash) {
        if let Some((matrix, column)) = self.homes.get(&slot) {
            matrix.insert(*column, hash);
        }
    }

    pub(super) fn compact(&mut self) {
        let by_size = self.groups.drain(..).into_group_map_by(|group| group.matrix.blocks());
        for (blocks, alike) in by_size {
            let columns = alike.iter().flat_map(|group| group.slots.iter().copied());
            let slots: Arc<[u32]> = columns.clone().filter(|&slot| slot != DEAD).collect();
            let strays = (alike.len() - 1) + (columns.count() - slots.len());
            if strays * FILTERS_PER_STRAY < slots.len() {
                self.groups.extend(alike);
                continue;
            }
            let sources = alike.iter().map(|group| (&group.matrix, group.live().collect()));
            let sources = sources.collect_vec();
            let matrix = Matrix::merge(blocks, &sources);
            for (column, &slot) in slots.iter().enumerate() {
                self.homes.insert(slot as usize, (matrix.clone(), column));
            }
            self.groups.push(Group { matrix, slots });
        }
    }
}

impl Group {
    fn live(&self) -> impl Iterator<Item = usize> {
        self.slots.iter().positions(|&slot| slot != DEAD)
    }
}

impl View {
    pub(super) fn matrices(&self) -> usize {
        self.groups.len()
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, hash: KeyHash) {
        for group in &*self.groups {
            group.matrix.rows(hash).prefetch();
        }
    }

    #[inline(always)]
    pub(super) fn lookup(&self, hash: KeyHash) -> Candidates {
        let mut candidates = Candidates { ruled_out: SmallVec::from_slice(&self.known) };
        let ruled_out = candidates.ruled_out.as_mut_slice();
        for Group { matrix, slots } in &*self.groups {
            let rows = matrix.rows(hash);
            for (chunk, slots) in slots.chunks(64).enumerate() {
                for slot in ones(rows.matches(64 * chunk)).map(|column| slots[column]) {
                    if let Some(word) = ruled_out.get_mut(slot as usize / 64) {
                        *word &= !(1 << (slot % 64));
                    }
                }
            }
        }
        candidates
    }

    pub(super) fn memory(&self) -> usize {
        self.groups.iter().map(|group| group.matrix.memory() + size_of_val(&*group.slots)).sum()
    }
}
