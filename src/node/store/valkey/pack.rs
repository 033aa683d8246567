//! Neighbouring entries as one member of a sorted set, which costs some 70 bytes for each member.
//!
//! ```text
//! member = last entry, with 0xff after each zero; then two zeros; then a `Body`
//! ```
//!
//! So members sort as their last entries do, and an entry can only be in the first pack at or after
//! its [`bound`].

use bytes::Bytes;
use itertools::Itertools;
use prost::Message;

use crate::node::store::{Entry, Error, encoding::encode_entry};

/// A pack is rewritten whole, so it is kept to about this size.
const PACK_BYTES: usize = 2048;
/// What an entry takes beside its key, if its position is close to the last.
const ENTRY_BYTES: usize = 4;
/// An entry with a longer key would gain little, and make its neighbours costly to change.
const MAX_KEY_BYTES: usize = 256;

#[derive(Message)]
struct Body {
    /// From each position to the next, starting at 0.
    #[prost(sint64, repeated, tag = "1")]
    steps: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    keys: Vec<Bytes>,
}

pub struct Pack {
    member: Bytes,
    /// In order, and at least one.
    pub entries: Vec<Entry>,
}

/// The members that give way to others.
#[derive(Default)]
pub struct Repacking {
    pub old: Vec<Bytes>,
    pub new: Vec<Vec<u8>>,
}

pub fn can_hold((_, key): &Entry) -> bool {
    key.len() <= MAX_KEY_BYTES
}

/// Sorts after the packs that end before this encoded entry, and before all others.
pub fn bound(entry: &[u8]) -> Vec<u8> {
    entry.split(|&byte| byte == 0).collect_vec().join(&[0, 0xff][..])
}

impl Pack {
    pub fn decode(member: Bytes) -> Result<Self, Error> {
        let start = member.windows(2).position(|pair| pair == [0, 0]);
        let body = start.and_then(|start| Body::decode(member.slice(start + 2..)).ok());
        let Body { steps, keys } = body
            .filter(|body| body.steps.len() == body.keys.len() && !body.keys.is_empty())
            .ok_or_else(|| Error::Unreadable("a pack of its index".into()))?;
        let mut position = 0_i64;
        let entry = |(step, key)| {
            position = position.wrapping_add(step);
            (position, key)
        };
        Ok(Self { member, entries: steps.into_iter().zip(keys).map(entry).collect() })
    }

    pub fn last(&self) -> &Entry {
        &self.entries[self.entries.len() - 1]
    }
}

impl Repacking {
    /// Puts `sorted` entries into `packs`, which are in order and include the first at or after each.
    pub fn adding(packs: Vec<Pack>, mut sorted: &[Entry]) -> Self {
        let mut repacking = Self::default();
        for pack in packs {
            let own = take_through(&mut sorted, pack.last());
            if !own.is_empty() {
                repacking.write(&pack.entries.iter().merge(own).dedup().collect_vec());
                repacking.old.push(pack.member);
            }
        }
        repacking.write(&sorted.iter().collect_vec());
        repacking
    }

    /// Takes them out of such `packs`.
    pub fn removing(packs: Vec<Pack>, mut sorted: &[Entry]) -> Self {
        let mut repacking = Self::default();
        for pack in packs {
            let own = take_through(&mut sorted, pack.last());
            let mut gone = own.iter().peekable();
            let stays = |entry: &&Entry| {
                while gone.next_if(|gone| gone < entry).is_some() {}
                gone.peek() != Some(entry)
            };
            let kept = pack.entries.iter().filter(stays).collect_vec();
            if kept.len() < pack.entries.len() {
                repacking.write(&kept);
                repacking.old.push(pack.member);
            }
        }
        repacking
    }

    /// Cuts them evenly, so that each pack has room for more.
    fn write(&mut self, entries: &[&Entry]) {
        let size = |(_, key): &Entry| ENTRY_BYTES + key.len();
        let total: usize = entries.iter().copied().map(size).sum();
        let share = total.div_ceil(total.div_ceil(PACK_BYTES).max(1));
        let mut bytes = 0;
        let fills = |entry: &&Entry| {
            bytes += size(entry);
            let is_full = bytes >= share;
            bytes %= share;
            is_full
        };
        self.new.extend(entries.split_inclusive(fills).map(encode));
    }
}

fn take_through<'a>(sorted: &mut &'a [Entry], last: &Entry) -> &'a [Entry] {
    sorted.split_off(..sorted.partition_point(|entry| entry <= last)).unwrap_or_default()
}

fn encode(entries: &[&Entry]) -> Vec<u8> {
    let mut before = 0;
    let step =
        |&&(position, _): &&Entry| position.wrapping_sub(std::mem::replace(&mut before, position));
    let body = Body {
        steps: entries.iter().map(step).collect(),
        keys: entries.iter().map(|(_, key)| key.clone()).collect(),
    };
    let (position, key) = entries[entries.len() - 1];
    [bound(&encode_entry(*position, key)), vec![0, 0], body.encode_to_vec()].concat()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    fn entry() -> impl Strategy<Value = Entry> {
        let key = vec(select(&[0, 1, 0xff][..]), 0..4).prop_map(Bytes::from);
        (select(&[i64::MIN, -1, 0, 255, 256, i64::MAX][..]), key)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_pack_sorts_as_its_last_entry_does(first in entry(), last in entry(), other in entry()) {
            let member = encode(&[&first, &last]);
            prop_assert_eq!(member > bound(&encode_entry(other.0, &other.1)), last >= other);
            prop_assert_eq!(Pack::decode(member.into())?.entries, [first, last]);
        }

        #[test]
        fn a_pack_that_is_cut_short_is_refused(entries in vec(entry(), 1..4), cut in 1..9_usize) {
            let member = Bytes::from(encode(&entries.iter().collect_vec()));
            prop_assert!(Pack::decode(member.slice(..member.len() - cut)).is_err());
        }
    }
}
