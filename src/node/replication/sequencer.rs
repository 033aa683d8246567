//! Orders and stores the writes that this node is the primary of.
//!
//! One batch goes through at a time, so no key needs a lock, and the writes to a hot key share a
//! flush. A batch is handed to the followers once it is stored here, and the next does not wait.

use std::{collections::HashMap, convert::Infallible, slice, sync::Arc};

use bytes::Bytes;
use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::forward::{Followers, Receipt};
use crate::{
    engine::{
        protocol::{
            Refusal, View,
            node::{Origin, Waiter},
            replication::{Ordered, OutcomeUnknown, Proposal},
        },
        record::{Record, Version},
    },
    node::{
        Node,
        store::{self, Records, SMALL_BYTES, Slot},
    },
    wire::proto::Failure,
};

/// A batch stops growing here. A retry may have to load a value that it has reserved no room for.
const BATCH_ENTRIES: usize = 2048;
const BATCH_RETRIES: usize = 8;
/// Their last records take up to 4 MiB.
const KEYS_AT_ONCE: usize = 512;

#[derive(Clone)]
pub(super) enum Entry {
    Proposed(Proposal),
    /// It keeps its version.
    Relayed(Record),
}

/// The jobs that wait. Each holds a reservation of the budget, which bounds them.
#[derive(Default)]
pub(super) struct Queue {
    jobs: Mutex<Vec<Job>>,
    has_jobs: Notify,
}

struct Job {
    /// What the entries were admitted under.
    view: Arc<View>,
    entries: Vec<Entry>,
    reply: oneshot::Sender<Result<Stored, Failure>>,
}

/// A job that this node has stored.
pub(super) struct Stored {
    /// For each entry, the version that is sent on, and the one that this node holds.
    pub(super) versions: Vec<Result<(Version, Version), OutcomeUnknown>>,
    /// What stands for the job with the subscribers of this node's filters.
    pub(super) waiter: Option<Waiter>,
    pub(super) receipts: Vec<Receipt>,
    /// The values that stand in for the job's own, as its writes have been overwritten.
    pub(super) loaded_bytes: usize,
}

type Decision = Result<Ordered, OutcomeUnknown>;

impl Queue {
    pub(super) async fn submit(
        &self,
        view: Arc<View>,
        entries: Vec<Entry>,
    ) -> Result<Stored, Failure> {
        let (reply, stored) = oneshot::channel();
        self.jobs.lock().push(Job { view, entries, reply });
        self.has_jobs.notify_one();
        stored.await.map_err(|_| "the node is stopping".to_owned())?
    }

    fn take(&self) -> Vec<Job> {
        let (mut jobs, mut entries, mut retries) = (self.jobs.lock(), 0, 0);
        let fitting = jobs.iter().take_while_inclusive(|job| {
            entries += job.entries.len();
            retries += job.proposals().filter(|(_, proposal)| proposal.is_retry).count();
            entries < BATCH_ENTRIES && retries < BATCH_RETRIES
        });
        let count = fitting.count();
        if count < jobs.len() {
            self.has_jobs.notify_one();
        }
        jobs.drain(..count).collect()
    }
}

impl Job {
    fn proposals(&self) -> impl Iterator<Item = (usize, &Proposal)> {
        self.entries.iter().enumerate().filter_map(|(place, entry)| match entry {
            Entry::Proposed(proposal) => Some((place, proposal)),
            Entry::Relayed(_) => None,
        })
    }

    fn refuse(self, failure: Failure) {
        _ = self.reply.send(Err(Failure { untouched: true, ..failure }));
    }
}

pub(in crate::node) async fn run(node: Arc<Node>) -> Infallible {
    let (queue, mut followers) = (&node.replication.queue, Followers::default());
    loop {
        queue.has_jobs.notified().await;
        let permit = node.permit_to_write().await;
        let (jobs, stale): (Vec<_>, Vec<_>) = (queue.take().into_iter())
            .partition(|job| permit.serving().is_some_and(|it| Arc::ptr_eq(it.view(), &job.view)));
        for job in stale {
            job.refuse(Failure { stale: true, ..Refusal::Stale.to_string().into() });
        }
        let decisions = match order(&node, &jobs).await {
            Ok(decisions) => decisions,
            Err(error) => {
                jobs.into_iter().for_each(|job| job.refuse(error.to_string().into()));
                continue;
            }
        };
        // Each job has a put of its own, since a full store takes some and refuses others.
        let puts = decisions.iter().map(|decisions| {
            let records = decisions.iter().flatten().map(|it| it.record.clone()).collect();
            node.put(Origin::Write(node.filters.next_number()), records)
        });
        let puts = join_all(puts.collect_vec()).await;
        for (job, decisions, put) in itertools::izip!(jobs, decisions, puts) {
            let (held, waiter) = match put {
                Ok(put) => put.into_parts(),
                Err(error) => {
                    _ = job.reply.send(Err(error.to_string().into()));
                    continue;
                }
            };
            let loaded_bytes = loaded_bytes(&job, &decisions);
            let receipts = followers.send(&node, &job.view, &decisions);
            let mut held = held.into_iter();
            let versions = (decisions.into_iter())
                .map(|it| it.map(|it| (it.record.version, held.next().unwrap_or_default())))
                .collect();
            _ = job.reply.send(Ok(Stored { versions, waiter, receipts, loaded_bytes }));
        }
    }
}

/// The record to store for each entry of each job.
async fn order(node: &Node, jobs: &[Job]) -> Result<Vec<Vec<Decision>>, store::Error> {
    let as_it_is = |(Entry::Relayed(record) | Entry::Proposed(Proposal { record, .. })): &Entry| {
        Ok(Ordered { record: record.clone(), link: None })
    };
    let mut decisions =
        jobs.iter().map(|job| job.entries.iter().map(as_it_is).collect_vec()).collect_vec();
    let mut by_key = HashMap::<&Bytes, Vec<(usize, usize, &Proposal)>>::new();
    for (number, job) in jobs.iter().enumerate() {
        for (place, proposal) in job.proposals() {
            by_key.entry(&proposal.record.key).or_default().push((number, place, proposal));
        }
    }
    let keys = by_key.keys().map(|&key| key.clone()).collect_vec();
    for keys in keys.chunks(KEYS_AT_ONCE) {
        let mut slots = node.read(keys, SMALL_BYTES).await?.into_iter();
        for key in keys {
            let mut current = whole(node, key, slots.next()).await?;
            let mut journal = node.replication.journal.lock();
            for &(number, place, proposal) in &by_key[key] {
                let last = current.iter().rfind(|it| it.position == proposal.record.position);
                let decision = journal.order(proposal, last, jobs[number].view.sequence());
                current.extend(decision.iter().map(|ordered| ordered.record.clone()));
                decisions[number][place] = decision;
            }
        }
    }
    Ok(decisions)
}

/// The records of a key. Large ones are loaded one at a time.
async fn whole(node: &Node, key: &Bytes, mut slot: Option<Slot>) -> Result<Records, store::Error> {
    loop {
        match slot.ok_or_else(|| store::Error::failed("it has not answered for every key"))? {
            Slot::Read(records) => return Ok(records),
            Slot::Withheld(bytes) => slot = node.read(slice::from_ref(key), bytes).await?.pop(),
        }
    }
}

fn loaded_bytes(job: &Job, decisions: &[Decision]) -> usize {
    let loaded = job.proposals().filter(|(_, proposal)| proposal.is_retry).filter_map(
        |(place, proposal)| {
            decisions[place].as_ref().ok().filter(|it| it.record.value != proposal.record.value)
        },
    );
    loaded.map(|ordered| ordered.record.size()).sum()
}
