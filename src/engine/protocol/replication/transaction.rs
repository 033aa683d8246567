//! How a primary runs commands that read and then write, each at most once.
//!
//! A transaction's record for each key is an ordinary write, with an id of its own in the journal.
//! The keys that it leaves as they are go to the followers too. What it has read may be of a write that
//! has reached no other holder, and a reply must not rest on what a failover could undo.

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::{Completion, Completions, Journal, Ordered, OutcomeUnknown, Route};
use crate::engine::{
    clock::Now,
    command::{Interpreter, Keyspace, Limit, Program, Reply},
    position::NotAnInteger,
    protocol::{View, import::NO_WRITE},
    record::{Record, Version},
};

/// These bits of an id are set in the records of a transaction that has several keys. So they are in
/// one of 256 others, which does no harm.
const ONE_OF_SEVERAL: u64 = 0xff << Version::SPARE_BITS;

/// A program whose keys share a position, as its primary gets it.
#[derive(Clone, Debug)]
pub struct Transaction {
    /// Its commands.
    pub program: Program,
    /// Of all its keys.
    pub position: i64,
    /// The same in every try.
    pub version: Version,
    /// The router's time, by which reads judge expiry too.
    pub now: Now,
    /// Whether an earlier try may have taken effect, or may yet arrive.
    pub is_retry: bool,
    /// The bytes that are reserved for its keys before it, for them after it, and for its reply.
    pub room: usize,
}

/// One key of a transaction, with the last record that its primary has of it.
pub type Last<'a> = (&'a Bytes, Option<&'a Record>);

/// What a transaction has come to, before its records have their versions.
#[derive(Debug)]
pub struct Draft {
    reply: Reply,
    /// For each key, the record to write, or none to leave it as it is.
    writes: Vec<Option<Record>>,
    /// Of an earlier try. A holder that has joined since does not have it.
    recalled: Option<Completion>,
}

/// The reply, and what every holder must have before that is sent.
#[derive(Debug)]
pub struct Committed {
    /// The reply of `EXEC`.
    pub reply: Reply,
    /// One for each key, and first those that it has written.
    pub records: Vec<Ordered>,
    /// For every holder, if it has written anything.
    pub completion: Option<Completion>,
}

/// Why this try of a transaction has done nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    /// It needs a `room` of this much, which may be beyond the limit.
    NeedsRoom(usize),
    /// An earlier try may have taken effect.
    OutcomeUnknown,
}

/// Why no one primary has all keys of a program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoPrimary {
    /// The map has no primaries.
    #[error("needs spec.replication in the ShardMap, which gives each key a primary to run it on")]
    Unreplicated,
    /// Its keys do not tell their positions.
    #[error(
        "cannot be atomic in a TimeRange or ExplicitRange map, where a key may lie at two positions"
    )]
    Filtered,
    /// The keys have several positions.
    #[error("Keys in request don't hash to the same slot")]
    CrossSlot,
    /// A key has none.
    #[error(transparent)]
    Key(#[from] NotAnInteger),
}

impl View {
    /// Whether `record` may be part of a transaction that has other keys, so that no holder must take
    /// it alone. If holders differ in it, the primary's record stands: a transaction that only reads
    /// the key sees to that.
    pub fn is_part_of_several(&self, record: &Record) -> bool {
        self.route() == Route::Order && record.version.writer & ONE_OF_SEVERAL == ONE_OF_SEVERAL
    }

    /// The position whose primary can run `program`. One without keys can run anywhere.
    pub fn position_for(&self, program: &Program) -> Result<Option<i64>, NoPrimary> {
        let positions = program.named_keys().map(|key| self.placement().position_of(key));
        match positions.process_results(|mut all| all.all_equal_value().map_err(|it| it.0))? {
            Err(None) => Ok(None),
            Ok(None) => Err(NoPrimary::Filtered),
            _ if self.route() != Route::Order => Err(NoPrimary::Unreplicated),
            Ok(position) => Ok(position),
            Err(Some(_)) => Err(NoPrimary::CrossSlot),
        }
    }
}

impl Transaction {
    /// How many of these may run one on the other before any is stored. A full store may refuse one
    /// and take the next, so none may have only some keys of an earlier one that writes.
    pub fn in_one_batch<'a>(transactions: impl Iterator<Item = &'a Self>) -> usize {
        let mut groups = HashMap::<&Bytes, Rc<BTreeSet<&Bytes>>>::new();
        let whole = transactions.take_while(|transaction| {
            let keys = Rc::new(transaction.program.keys());
            let earlier =
                keys.iter().filter_map(|key| groups.get(key)).unique_by(|it| Rc::as_ptr(it));
            let is_whole = { earlier }.all(|group| group.is_subset(&keys));
            if keys.len() > 1 && transaction.program.writes() {
                groups.extend(keys.iter().map(|&key| (key, keys.clone())));
            }
            is_whole
        });
        whole.count()
    }

    /// The reply of an earlier try, if one has taken effect. Otherwise [`run`](Self::run) it.
    pub fn recall(
        &self,
        keys: &[Last],
        journal: &Journal,
        completions: &Completions,
    ) -> Result<Option<Draft>, Declined> {
        let (mut origins, mut is_certain) = (Vec::new(), true);
        for &(key, last) in keys.iter().filter(|_| self.program.writes()) {
            let Some(last) = last else { continue };
            match journal.find(self.version_for(key, keys), self.is_retry, last.version) {
                Ok(origin) => origins.extend(origin),
                Err(OutcomeUnknown) => is_certain = false,
            }
        }
        if origins.is_empty() && is_certain {
            return Ok(None);
        }
        let completion = origins.iter().find_map(|&origin| completions.get(origin));
        let whole = completion.filter(|it| it.records as usize == origins.len());
        let (reply, writes) =
            (whole.ok_or(Declined::OutcomeUnknown)?.reply.clone(), vec![None; keys.len()]);
        self.within_room(keys, Draft { reply, writes, recalled: whole.cloned() }).map(Some)
    }

    /// Carries its commands out on these keys, once it has `waited` so long on its primary. Nothing is
    /// changed before [`commit`](Self::commit).
    pub fn run(
        &self,
        keys: &[Last],
        waited: Duration,
        lua: &mut impl Interpreter,
    ) -> Result<Draft, Declined> {
        let now = self.now.after(waited);
        let mut keyspace = Keyspace::new(now, keys.iter().copied());
        let (reply, is_void) = match self.program.run(&mut keyspace, lua) {
            Ok(reply) => (reply, false),
            Err(Limit::Size) => return Err(Declined::NeedsRoom(usize::MAX)),
            Err(limit) => (limit.into(), true),
        };
        let write = |&(key, last): &Last| {
            let record = if keyspace.is_written(key) && !is_void {
                let entry = keyspace.get(key);
                let expires_at = entry.map_or(Some(now.latest), |entry| entry.expires_at);
                let value = entry.map(|entry| entry.value.clone());
                Record { value, expires_at, ..self.absent(key) }
            } else if self.is_retry && self.program.writes() {
                // An earlier try that arrives late must find this one, even if it changes nothing.
                last.cloned().unwrap_or_else(|| self.absent(key))
            } else {
                return None;
            };
            Some(Record { version: self.version_for(key, keys), ..record })
        };
        self.within_room(
            keys,
            Draft { reply, writes: keys.iter().map(write).collect(), recalled: None },
        )
    }

    /// Gives the records their versions, on a primary at `sequence`.
    ///
    /// If a holder answers with a higher version, begin again, and name that as `outbid_by`.
    pub fn commit(
        &self,
        Draft { reply, writes, recalled }: Draft,
        keys: &[Last],
        outbid_by: Option<Version>,
        (journal, completions): (&mut Journal, &mut Completions),
        sequence: u64,
    ) -> Committed {
        // So all writes get one time, by which a store knows to keep them together.
        let floor = keys.iter().filter_map(|(_, last)| Some((*last)?.version)).max().max(outbid_by);
        let (mut records, mut kept) = (Vec::new(), Vec::new());
        for (&(key, last), write) in keys.iter().zip(writes) {
            let last = last.cloned().unwrap_or_else(|| self.absent(key));
            match write {
                Some(new) => records.push(journal.append(new, Some(last.version), floor, sequence)),
                None => kept.push(journal.keep(last, outbid_by, sequence)),
            }
        }
        let completion = records.first().map(|first| Completion {
            version: first.record.version,
            records: records.len() as u32,
            reply: reply.clone(),
        });
        completion.iter().for_each(|completion| completions.note(completion));
        records.extend(kept);
        Committed { reply, records, completion: completion.or(recalled) }
    }

    fn within_room(&self, keys: &[Last], draft: Draft) -> Result<Draft, Declined> {
        let after = keys.iter().zip(&draft.writes).filter_map(|(key, it)| it.as_ref().or(key.1));
        match after.map(Record::size).sum::<usize>().max(draft.reply.size()) {
            bytes if bytes > self.room => Err(Declined::NeedsRoom(bytes)),
            _ => Ok(draft),
        }
    }

    fn version_for(&self, key: &[u8], all: &[Last]) -> Version {
        let mark = if all.len() > 1 { ONE_OF_SEVERAL } else { 0 };
        Version { writer: (self.version.writer ^ xxh3_64(key)) | mark, ..self.version }
    }

    /// Stands for no record. A holder that has any answers with a higher version.
    fn absent(&self, key: &Bytes) -> Record {
        let (position, key, version) = (self.position, key.clone(), Version::default());
        Record { position, key, version, value: None, expires_at: Some(NO_WRITE) }
    }
}
