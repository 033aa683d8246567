//! One stripe of an index: the same run of blocks from every filter.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Candidates, KeyHash, candidates::ones, matrix::Matrix};

/// Replacing a filter leaves two strays: a matrix of its own, and a dead column in the shared one.
/// Filters of one size are merged again at one stray for this many of them, as a merge copies all.
const FILTERS_PER_STRAY: usize = 32;
/// 1 MiB. A merge that more inserts overtake is given up.
const MAX_MISSED: usize = 1 << 16;

/// The writers' side of a stripe.
#[derive(Default)]
pub(super) struct Stripe {
    groups: Vec<Group>,
    /// Each slot's matrix and column.
    homes: HashMap<usize, (Matrix, usize)>,
    /// One bit for each slot in `homes`.
    known: Vec<u64>,
    /// The inserts since a merge began, which it may have missed.
    missed: Option<Vec<(usize, KeyHash)>>,
}

/// Groups of one size, which are to become one. That takes long, so the stripe goes on meanwhile.
pub(super) struct Merge(Vec<Group>);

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

    /// Gives each slot a matrix of one column, in place of what it had.
    pub(super) fn replace(&mut self, matrices: HashMap<usize, Matrix>) {
        self.remove(matrices.keys().copied());
        for (slot, matrix) in matrices {
            self.known.resize(self.known.len().max(slot / 64 + 1), 0);
            self.known[slot / 64] |= 1 << (slot % 64);
            self.homes.insert(slot, (matrix.clone(), 0));
            self.groups.push(Group { matrix, slots: [slot as u32].into() });
        }
    }

    pub(super) fn remove(&mut self, slots: impl Iterator<Item = usize>) {
        let mut dead = HashMap::<_, Vec<_>>::new();
        for slot in slots {
            if let Some((matrix, column)) = self.homes.remove(&slot) {
                self.known[slot / 64] &= !(1 << (slot % 64));
                dead.entry(matrix.id()).or_default().push(column);
            }
        }
        self.groups.retain_mut(|group| {
            let Some(columns) = dead.get(&group.matrix.id()) else { return true };
            let slots = Arc::make_mut(&mut group.slots);
            columns.iter().for_each(|&column| slots[column] = DEAD);
            group.live().next().is_some()
        });
    }

    pub(super) fn insert(&mut self, slot: usize, hash: KeyHash) {
        if let Some((matrix, column)) = self.homes.get(&slot) {
            matrix.insert(*column, hash);
            self.missed.take_if(|missed| missed.len() == MAX_MISSED);
            self.missed.iter_mut().for_each(|missed| missed.push((slot, hash)));
        }
    }

    /// The sizes that have enough strays to be worth a merge.
    pub(super) fn untidy_sizes(&self) -> Vec<usize> {
        let mut by_size = self.groups.iter().into_group_map_by(|group| group.matrix.blocks());
        by_size.retain(|_, alike| {
            let columns: usize = alike.iter().map(|group| group.slots.len()).sum();
            let live: usize = alike.iter().map(|group| group.live().count()).sum();
            ((alike.len() - 1) + (columns - live)) * FILTERS_PER_STRAY >= live
        });
        by_size.into_keys().collect()
    }

    /// One merge runs at a time.
    pub(super) fn begin_merge(&mut self, blocks: usize) -> Merge {
        self.missed = Some(Vec::new());
        Merge(self.groups.iter().filter(|it| it.matrix.blocks() == blocks).cloned().collect())
    }

    /// Puts `matrix` in the place of the groups that it was made from.
    pub(super) fn finish_merge(&mut self, Merge(sources): &Merge, matrix: &Matrix) {
        let Some(missed) = self.missed.take() else { return };
        let merged: HashSet<_> = sources.iter().map(|group| group.matrix.id()).collect();
        self.groups.retain(|group| !merged.contains(&group.matrix.id()));
        let columns = sources.iter().flat_map(|group| group.slots.iter().copied());
        let mut slots = columns.filter(|&slot| slot != DEAD).collect_vec();
        for (column, slot) in slots.iter_mut().enumerate() {
            match self.homes.get_mut(&(*slot as usize)) {
                Some(home) if merged.contains(&home.0.id()) => *home = (matrix.clone(), column),
                // It was replaced or removed meanwhile.
                _ => *slot = DEAD,
            }
        }
        let group = Group { matrix: matrix.clone(), slots: slots.into() };
        self.groups.extend(Some(group).filter(|group| group.live().next().is_some()));
        missed.into_iter().for_each(|(slot, hash)| self.insert(slot, hash));
    }
}

impl Merge {
    pub(super) fn run(&self, blocks: usize) -> Matrix {
        let sources = self.0.iter().map(|group| (&group.matrix, group.live().collect()));
        Matrix::merge(blocks, &sources.collect_vec())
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

    pub(super) fn dead_memory(&self) -> usize {
        let dead = |group: &Group| group.slots.len() - group.live().count();
        self.groups.iter().map(|it| it.matrix.memory() / it.slots.len() * dead(it)).sum()
    }

    pub(super) fn memory(&self) -> usize {
        self.groups.iter().map(|group| group.matrix.memory() + size_of_val(&*group.slots)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_empty_slots(slots: usize) -> Stripe {
        let mut stripe = Stripe::default();
        stripe.replace((0..slots).map(|slot| (slot, Matrix::empty(1, 1))).collect());
        stripe
    }

    fn holders(stripe: &Stripe, key: &[u8]) -> Vec<usize> {
        stripe.view().lookup(KeyHash::of(key)).below(4).collect()
    }

    #[test]
    fn what_happens_during_a_merge_outlasts_it() {
        let mut stripe = with_empty_slots(4);
        (0..2).for_each(|slot| stripe.insert(slot, KeyHash::of(b"before")));
        let merge = stripe.begin_merge(1);
        let matrix = merge.run(1);
        stripe.insert(0, KeyHash::of(b"during"));
        stripe.replace([(1, Matrix::empty(1, 1))].into());
        stripe.remove([2].into_iter());
        stripe.finish_merge(&merge, &matrix);
        stripe.insert(1, KeyHash::of(b"after"));

        assert_eq!(stripe.view().matrices(), 2);
        assert_eq!(holders(&stripe, b"before"), [0, 2]);
        assert_eq!(holders(&stripe, b"during"), [0, 2]);
        assert_eq!(holders(&stripe, b"after"), [1, 2]);
    }

    #[test]
    fn a_merge_that_too_many_inserts_overtake_is_given_up() {
        let mut stripe = with_empty_slots(4);
        let merge = stripe.begin_merge(1);
        let matrix = merge.run(1);
        (0..MAX_MISSED).for_each(|_| stripe.insert(0, KeyHash::of(b"hot")));
        stripe.insert(3, KeyHash::of(b"last"));
        stripe.finish_merge(&merge, &matrix);
        assert_eq!((stripe.view().matrices(), holders(&stripe, b"last")), (4, vec![3]));
    }
}
