//! The answer to a lookup.

use smallvec::SmallVec;

/// The slots that may hold a key: every slot except those whose filter said no.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidates {
    /// One bit for each slot.
    pub(super) ruled_out: SmallVec<[u64; 2]>,
}

impl Candidates {
    /// Whether `slot` may hold the key. A slot that has no filter may.
    #[inline]
    pub fn contains(&self, slot: usize) -> bool {
        self.ruled_out.get(slot / 64).is_none_or(|word| word >> (slot % 64) & 1 == 0)
    }

    /// Those of the first `slots` slots that may hold the key.
    #[inline]
    pub fn below(&self, slots: usize) -> impl Iterator<Item = usize> {
        (0..slots).step_by(64).flat_map(move |first| {
            let ruled_out = self.ruled_out.get(first / 64).unwrap_or(&0);
            ones(!ruled_out & low_bits(slots - first)).map(move |bit| first + bit)
        })
    }
}

/// A word with its lowest `count` bits set, from one to all.
#[inline(always)]
pub(super) fn low_bits(count: usize) -> u64 {
    u64::MAX >> 64_usize.saturating_sub(count)
}

/// The indexes of the set bits.
#[inline(always)]
pub(super) fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then_some(word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}
