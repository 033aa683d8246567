//! Transactions on two holders that take turns as the primary, while messages get lost.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use itertools::Itertools;
use proptest::{collection::vec, prelude::*};
use shardmap::engine::{
    clock::Now,
    command::{Call, Interpreter, Keyspace, Program, Reply, Script},
    protocol::replication::{Committed, Completions, Declined, Journal, Transaction},
    record::{Record, Version},
};

#[derive(Default)]
struct Holder {
    records: BTreeMap<Bytes, Record>,
    journal: Journal,
    completions: Completions,
}

#[derive(Default)]
struct Pair {
    holders: [Holder; 2],
    /// Each has the other primary.
    sequence: u64,
}

struct NoLua;

impl Interpreter for NoLua {
    fn run(&mut self, _: Script, _: &mut Keyspace) -> Reply {
        unreachable!()
    }
}

fn transaction(id: u64, lines: &str) -> Transaction {
    let call = |line: &str| Call::parse(line.split(' ').map(|it| it.to_owned().into()).collect());
    let calls = lines.split("; ").map(call).try_collect().unwrap();
    let version = Version { time: 10, writer: id.wrapping_mul(0x9e37_79b9_7f4a_7c15) };
    let (program, now) = (Program { calls, watched: Vec::new() }, Now::exactly(1));
    Transaction { program, position: 0, version, now, is_retry: false, room: 1000 }
}

fn retry(first: &Transaction) -> Transaction {
    Transaction { is_retry: true, ..first.clone() }
}

fn integers<const N: usize>(numbers: [i64; N]) -> Result<Reply, Declined> {
    Ok(numbers.map(Reply::Integer).into_iter().collect())
}

impl Holder {
    /// Returns a version that it has kept instead of one that it was given.
    fn store(&mut self, committed: &Committed) -> Option<Version> {
        committed.completion.iter().for_each(|it| self.completions.note(it));
        committed.records.iter().flat_map(|it| it.link).for_each(|link| self.journal.note(link));
        let higher = committed.records.iter().map(|it| &it.record).filter_map(|record| {
            let held = self.records.entry(record.key.clone()).or_insert(record.clone());
            if held.version < record.version {
                *held = record.clone();
            }
            Some(held.version).filter(|&held| held > record.version)
        });
        higher.max()
    }
}

impl Pair {
    /// A round that goes no further than the primary.
    fn begin(
        &mut self,
        it: &Transaction,
        outbid_by: Option<Version>,
    ) -> Result<Committed, Declined> {
        let Holder { records, journal, completions } =
            &mut self.holders[self.sequence as usize % 2];
        let keys = it.program.keys().into_iter().map(|key| (key, records.get(key))).collect_vec();
        let recalled = it.recall(&keys, journal, completions)?;
        let draft = recalled.map_or_else(|| it.run(&keys, Duration::ZERO, &mut NoLua), Ok)?;
        let committed = it.commit(draft, &keys, outbid_by, (journal, completions), self.sequence);
        self.holders[self.sequence as usize % 2].store(&committed);
        Ok(committed)
    }

    fn run(&mut self, transaction: &Transaction) -> Result<Reply, Declined> {
        let mut outbid_by = None;
        loop {
            let committed = self.begin(transaction, outbid_by)?;
            outbid_by = self.holders[1 - self.sequence as usize % 2].store(&committed);
            if outbid_by.is_none() {
                return Ok(committed.reply);
            }
        }
    }
}

#[test]
fn a_retry_gets_the_reply_of_its_first_try_from_another_primary() {
    let (mut pair, first) = (Pair::default(), transaction(1, "incr a; decr b"));
    assert_eq!(pair.run(&first), integers([1, -1]));
    assert_eq!(pair.run(&transaction(2, "incr a")), integers([2]));
    pair.sequence += 1;
    assert_eq!(pair.run(&retry(&first)), integers([1, -1]));
    // A restart forgets the reply, and must not count again for that.
    pair.holders[1].completions = Completions::default();
    assert_eq!(pair.run(&retry(&first)), Err(Declined::OutcomeUnknown));
    assert_eq!(pair.run(&transaction(3, "incr a")), integers([3]));
}

#[test]
fn a_reply_that_changes_nothing_still_holds_after_a_failover() {
    for (sequence, taken) in [(0, 1), (1, 0)] {
        let mut pair = Pair::default();
        pair.begin(&transaction(1, "set lock x"), None).unwrap();
        for sequence in [sequence, sequence + 1] {
            pair.sequence = sequence;
            assert_eq!(pair.run(&transaction(2 + sequence, "exists lock")), integers([taken]));
        }
    }
}

#[test]
fn a_first_try_that_arrives_after_its_retry_was_refused_does_nothing() {
    let (mut pair, late) = (Pair::default(), transaction(1, "setnx lock mine"));
    assert_eq!(pair.run(&transaction(2, "setnx lock theirs")), integers([1]));
    assert_eq!(pair.run(&retry(&late)), integers([0]));
    assert_eq!(pair.run(&transaction(3, "del lock")), integers([1]));
    assert_eq!(pair.run(&late), integers([0]));
    assert_eq!(pair.run(&transaction(4, "exists lock")), integers([0]));
}

#[test]
fn a_batch_ends_before_a_transaction_that_has_only_some_keys_of_an_earlier_one() {
    let batch = |all: &[&str]| {
        Transaction::in_one_batch(all.iter().map(|it| transaction(1, it)).collect_vec().iter())
    };
    assert_eq!(batch(&["incr a", "mget a b", "incr a", "rename a b", "mget a b c", "incr c"]), 6);
    assert_eq!(batch(&["rename a b", "incr c", "del a", "incr c"]), 2);
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn no_count_is_lost_or_taken_twice(steps in vec((0..4_usize, 0..4), 0..16)) {
        let mut pair = Pair::default();
        let mut tries = [1, 2, 3, 4].map(|id| transaction(id, "incr a; incr b"));
        let mut answers = [const { None }; 4];
        let last_tries = (0..4).map(|client| (client, 3));
        for (client, fate) in steps.into_iter().chain(last_tries) {
            match fate {
                0 => pair.sequence += 1,
                _ if answers[client].is_some() => {}
                1 => _ = pair.begin(&tries[client], None),
                2 => _ = pair.run(&tries[client]),
                _ => answers[client] = Some(pair.run(&tries[client])),
            }
            tries[client].is_retry |= fate > 0;
        }
        let Ok(Reply::Array(last)) = pair.run(&transaction(5, "incr a; incr b")) else { panic!() };
        let [Reply::Integer(next), Reply::Integer(other)] = last[..] else { panic!() };
        prop_assert!(next == other && next <= 5);
        let known = answers.into_iter().flatten().filter(Result::is_ok).collect_vec();
        let counts = (1..next).filter(|&count| known.contains(&integers([count; 2])));
        prop_assert_eq!(counts.count(), known.len());
    }
}
