//! Runs the transactions of one batch, each on what those before it have left.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use itertools::Itertools;

use super::{
    Replication,
    sequencer::{KEYS_AT_ONCE, Plan, whole},
};
use crate::{
    engine::{
        protocol::replication::{Committed, Declined, Last, Transaction},
        record::{Record, Version},
    },
    node::{
        Node,
        store::{Error, Records, SMALL_BYTES, Slot},
    },
    offload,
};

/// After this long a batch starts no more transactions, so that other writes get their turn.
const TIME_SLICE: Duration = Duration::from_millis(20);

/// One round of a transaction.
#[derive(Clone)]
pub(super) struct Attempt {
    pub(super) transaction: Arc<Transaction>,
    /// A version that a holder has kept in the round before.
    pub(super) outbid_by: Option<Version>,
    pub(super) arrived: Instant,
}

/// The keys of the batch. A large one is loaded only for a transaction that has room for it.
struct Keys(HashMap<Bytes, Slot>);

/// A plan for the first of `attempts`, and for as many more as there is time for. The `earlier` plans
/// of the batch are not stored yet.
pub(super) async fn run(
    node: &Arc<Node>,
    mut attempts: Vec<Attempt>,
    earlier: &[Plan],
    sequence: u64,
) -> Result<Vec<Plan>, Error> {
    attempts.truncate(Transaction::in_one_batch(attempts.iter().map(|it| &*it.transaction)));
    let mut keys = Keys::load(node, &attempts, earlier).await?;
    let node = node.clone();
    let run_all = move || {
        let began = Instant::now();
        let plans = attempts.iter().map(|attempt| {
            let plan = match keys.decide(&node.replication, attempt, sequence) {
                Ok(Committed { reply, records, completion }) => {
                    let decisions = records.into_iter().map(Ok).collect();
                    Plan { decisions, completion, answer: Some(Ok(reply)) }
                }
                Err(declined) => Plan { answer: Some(Err(declined)), ..Plan::default() },
            };
            plan.records().for_each(|record| keys.note(record));
            plan
        });
        let plans = plans.take_while_inclusive(|_| began.elapsed() < TIME_SLICE).collect_vec();
        let mut meter = node.meter();
        for Attempt { transaction, .. } in &attempts[..plans.len()] {
            let position = Some(transaction.position);
            transaction.program.keys().iter().for_each(|key| meter.handle_read(key, position));
        }
        plans
    };
    Ok(offload::run(run_all).await)
}

impl Keys {
    async fn load(node: &Node, attempts: &[Attempt], earlier: &[Plan]) -> Result<Self, Error> {
        let transactions = || attempts.iter().map(|attempt| &attempt.transaction);
        let names = transactions().flat_map(|it| it.program.named_keys()).unique().cloned();
        let mut keys = Self(HashMap::new());
        for names in names.collect_vec().chunks(KEYS_AT_ONCE) {
            keys.0.extend(names.iter().cloned().zip(node.read(names, SMALL_BYTES).await?));
        }
        let mut earlier = earlier.iter().flat_map(Plan::records).into_group_map_by(|it| &it.key);
        for transaction in transactions().collect_vec() {
            let has_room = keys.bytes(transaction) <= transaction.room;
            for key in transaction.program.keys().into_iter().filter(|_| has_room) {
                let records = whole(node, key, keys.0.remove(key)).await?;
                keys.0.insert(key.clone(), Slot::Read(records));
                earlier.remove(key).into_iter().flatten().for_each(|record| keys.note(record));
            }
        }
        // These lack the batch's earlier writes, so no transaction may run on them.
        for key in earlier.into_keys() {
            keys.0.entry(key.clone()).and_modify(|slot| *slot = Slot::Withheld(size(slot)));
        }
        Ok(keys)
    }

    fn decide(
        &self,
        replication: &Replication,
        Attempt { transaction, outbid_by, arrived }: &Attempt,
        sequence: u64,
    ) -> Result<Committed, Declined> {
        let Replication { journal, completions, scripts, .. } = replication;
        let keys = self.of(transaction).ok_or(Declined::NeedsRoom(self.bytes(transaction)))?;
        let recalled = transaction.recall(&keys, &journal.lock(), &completions.lock())?;
        let draft = recalled.map_or_else(
            || transaction.run(&keys, arrived.elapsed(), &mut scripts.interpreter()),
            Ok,
        )?;
        let memory = (&mut *journal.lock(), &mut *completions.lock());
        Ok(transaction.commit(draft, &keys, *outbid_by, memory, sequence))
    }

    /// The keys of a transaction, if all are loaded.
    fn of<'a>(&'a self, transaction: &'a Transaction) -> Option<Vec<Last<'a>>> {
        let last = |key| match self.0.get(key)? {
            Slot::Read(records) => {
                Some((key, records.iter().find(|it| it.position == transaction.position)))
            }
            Slot::Withheld(_) => None,
        };
        transaction.program.keys().into_iter().map(last).collect()
    }

    fn bytes(&self, transaction: &Transaction) -> usize {
        transaction.program.keys().into_iter().filter_map(|key| self.0.get(key)).map(size).sum()
    }

    /// Does what the store will do with the record.
    fn note(&mut self, record: &Record) {
        if let Some(Slot::Read(records)) = self.0.get_mut(&record.key)
            && !records
                .iter()
                .any(|it| it.position == record.position && it.version >= record.version)
        {
            *records = Records::from([record.clone()]);
        }
    }
}

fn size(slot: &Slot) -> usize {
    match slot {
        Slot::Read(records) => records.iter().map(Record::size).sum(),
        Slot::Withheld(bytes) => *bytes,
    }
}
