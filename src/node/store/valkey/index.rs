//! The index of a session's store: every record's entry, either *loose* or in a [pack](super::pack).
//!
//! A new entry is loose, which costs a write least, until the `packer` comes by. Format 1 has only
//! loose entries.

use std::{ops::Bound, sync::atomic::Ordering::Relaxed};

use bytes::Bytes;
use itertools::Itertools;
use redis::{Pipeline, RedisWrite, aio::MultiplexedConnection};

use super::{
    failure::Failure,
    keys::Keys,
    pack::{self, Pack, Repacking},
    session::Session,
    transaction::Transaction,
};
use crate::{
    engine::Span,
    node::store::{
        Entry, PAGE_RECORDS,
        encoding::{decode_entry, encode_entry, entry_bounds},
    },
};

/// So many entries are expected in a pack. Where there are fewer, reads are shorter.
const ENTRIES_IN_PACK: usize = 80;

type Bounds = (Bound<Vec<u8>>, Bound<Vec<u8>>);

/// How a transaction changes the index.
#[derive(Default)]
pub struct IndexEdits {
    pub added_loose: Vec<Entry>,
    pub removed_loose: Vec<Entry>,
    pub packs: Repacking,
}

/// The sorted sets of a store, whether or not a session has it.
pub struct Index<'a> {
    pub connection: &'a MultiplexedConnection,
    pub keys: &'a Keys,
}

impl Session {
    pub fn index(&self) -> Index<'_> {
        Index { connection: &self.connection, keys: &self.keys }
    }

    /// The first entries of `span` after `after`: at most `count`, and none only at the end.
    pub async fn entries(
        &self,
        span: Span,
        after: Option<&Entry>,
        count: usize,
    ) -> Result<Vec<Entry>, Failure> {
        // One entry at least must be in bounds, so a pack that ends with `after` will not do.
        let first: Entry = match after.filter(|(position, _)| *position >= span.start) {
            Some((position, key)) => (*position, [key, &[0][..]].concat().into()),
            None => (span.start, Bytes::new()),
        };
        let bounds = (Bound::Included(encode_entry(first.0, &first.1)), entry_bounds(span, None).1);
        // Only loose entries have long keys.
        let (most_loose, most_packs) = (count.min(PAGE_RECORDS), count.div_ceil(ENTRIES_IN_PACK));

        // No transaction comes between these, as the session's one connection sends them together.
        let mut read = redis::pipe();
        add_range(&mut read, &self.keys.loose, bounds.clone(), most_loose);
        self.index().read_packs(&mut read, bounds, most_packs);
        let ((loose, mut packs, beyond), _): ((Vec<Bytes>, Vec<_>, Vec<_>), _) =
            self.checked(read, &[]).await?;

        let has_more_packs = packs.len() == most_packs;
        packs.extend(beyond.into_iter().filter(|_| !has_more_packs));
        let packs = decode(packs)?;
        let loose: Vec<_> = loose.into_iter().map(decode_entry).try_collect()?;
        // Beyond the end of a list that was cut short, the other one does not tell all.
        let last_packed = packs.last().filter(|_| has_more_packs).map(Pack::last);
        let last_known = last_packed.into_iter().chain(loose.get(most_loose - 1)).min().cloned();
        let is_known =
            |it: &Entry| it.0 <= span.end && last_known.as_ref().is_none_or(|last| it <= last);
        let packed = packs.into_iter().flat_map(|pack| pack.entries).skip_while(|it| *it < first);
        Ok(packed.merge(loose).dedup().take_while(is_known).take(count).collect())
    }

    /// The first `count` loose entries after `after`.
    pub async fn loose_entries(
        &self,
        after: Option<&Entry>,
        count: usize,
    ) -> Result<Vec<Entry>, Failure> {
        let mut read = redis::pipe();
        add_range(&mut read, &self.keys.loose, entry_bounds(Span::ALL, after), count);
        let (loose,): (Vec<Bytes>,) = read.query_async(&mut self.connection.clone()).await?;
        Ok(loose.into_iter().map(decode_entry).try_collect()?)
    }

    /// How the index takes these entries in, and lets those go.
    pub async fn index_edits(
        &self,
        mut added: Vec<Entry>,
        mut removed: Vec<Entry>,
    ) -> Result<IndexEdits, Failure> {
        let mut packs = Repacking::default();
        if !removed.is_empty() {
            removed.sort_unstable();
            packs = Repacking::removing(self.index().packs_of(&removed).await?, &removed);
        } else if added.len() >= ENTRIES_IN_PACK {
            // A copy brings neighbours, which need not be loose first.
            added.sort_unstable();
            if let Some(few) = self.index().few_packs_of(&added).await? {
                let neighbours = added.extract_if(.., |it| pack::can_hold(it)).collect_vec();
                packs = Repacking::adding(few, &neighbours);
            }
        }
        self.loosened.fetch_add(added.iter().filter(|it| pack::can_hold(it)).count(), Relaxed);
        Ok(IndexEdits { added_loose: added, removed_loose: removed, packs })
    }
}

impl Index<'_> {
    /// How it takes `sorted` entries into packs. Those that no pack can hold are added loose.
    pub async fn packing(&self, mut sorted: Vec<Entry>) -> Result<IndexEdits, Failure> {
        let added_loose = sorted.extract_if(.., |it| !pack::can_hold(it)).collect();
        let packs = Repacking::adding(self.packs_of(&sorted).await?, &sorted);
        Ok(IndexEdits { added_loose, removed_loose: sorted, packs })
    }

    /// In order, the first pack at or after each of `sorted`, and maybe others.
    async fn packs_of(&self, sorted: &[Entry]) -> Result<Vec<Pack>, Failure> {
        if let Some(few) = self.few_packs_of(sorted).await? {
            return Ok(few);
        }
        // Each range ends where the next begins, so no pack comes twice.
        let bounds = sorted.iter().map(|(at, key)| pack::bound(&encode_entry(*at, key)));
        let mut read = Pipeline::with_capacity(sorted.len());
        for (start, end) in bounds.map(Some).chain([None]).tuple_windows() {
            let start = start.map_or(Bound::Unbounded, Bound::Included);
            add_range(
                &mut read,
                &self.keys.packs,
                (start, end.map_or(Bound::Unbounded, Bound::Excluded)),
                1,
            );
        }
        let found: Vec<Vec<Bytes>> = read.query_async(&mut self.connection.clone()).await?;
        decode(found.into_iter().flatten().collect())
    }

    /// The same, if they lie so close together that one range has them all.
    async fn few_packs_of(&self, sorted: &[Entry]) -> Result<Option<Vec<Pack>>, Failure> {
        let (Some(first), Some(last)) = (sorted.first(), sorted.last()) else {
            return Ok(Some(Vec::new()));
        };
        let [start, end] = [first, last].map(|(position, key)| encode_entry(*position, key));
        let (mut read, too_many) = (redis::pipe(), 2 * sorted.len() / ENTRIES_IN_PACK + 1);
        self.read_packs(&mut read, (Bound::Included(start), Bound::Excluded(end)), too_many);
        let (within, beyond): (Vec<_>, Vec<_>) =
            read.query_async(&mut self.connection.clone()).await?;
        (within.len() < too_many).then(|| decode([within, beyond].concat())).transpose()
    }

    /// Asks for the first `count` packs that end within `bounds`, and for the first that ends beyond.
    fn read_packs(&self, read: &mut Pipeline, (start, end): Bounds, count: usize) {
        let [start, end] = [start, end].map(|bound| bound.map(|entry| pack::bound(&entry)));
        add_range(read, &self.keys.packs, (start, end.clone()), count);
        match end {
            Bound::Excluded(end) => {
                add_range(read, &self.keys.packs, (Bound::Included(end), Bound::Unbounded), 1);
            }
            _ => add_range(read, &self.keys.packs, (end.clone(), end), 0),
        }
    }

    /// Adds the commands that make these edits.
    pub fn edit(&self, transaction: &mut Transaction, edits: &IndexEdits) {
        let (loose, packs) = (&self.keys.loose, &self.keys.packs);
        transaction.add_for_each("ZADD", loose, &edits.added_loose, |command, (at, key)| {
            command.arg("0").write_arg(&encode_entry(*at, key));
        });
        transaction.add_for_each("ZREM", loose, &edits.removed_loose, |command, (at, key)| {
            command.write_arg(&encode_entry(*at, key));
        });
        transaction.add_for_each("ZREM", packs, &edits.packs.old, |command, member| {
            command.write_arg(member);
        });
        transaction.add_for_each("ZADD", packs, &edits.packs.new, |command, member| {
            command.arg("0").write_arg(member);
        });
    }
}

/// Asks a sorted set for its first `count` members within bounds. No bound is beyond them all.
fn add_range(read: &mut Pipeline, key: &str, (start, end): Bounds, count: usize) {
    let [start, end] = [start, end].map(|bound| match bound {
        Bound::Included(member) => [b"[", &member[..]].concat(),
        Bound::Excluded(member) => [b"(", &member[..]].concat(),
        Bound::Unbounded => b"+".to_vec(),
    });
    read.zrangebylex_limit(key, &start[..], &end[..], 0, count as isize);
}

fn decode(members: Vec<Bytes>) -> Result<Vec<Pack>, Failure> {
    Ok(members.into_iter().map(Pack::decode).try_collect()?)
}
