//! Orders and stores the writes that this node is the primary of.
//!
//! One batch goes through at a time, so no key needs a lock, and the writes to a hot key share a
//! flush. A batch is handed to the followers once it is stored here, and the next does not wait.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::forward::{Followers, Receipt};
use crate::{
    budget::Reservation,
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
        health::Call,
        store::{self, PAGE_BYTES},
    },
    wire::proto::Failure,
};

/// A batch stops growing here. A retry may have to load a value that it has reserved no room for.
const BATCH_ENTRIES: usize = 2048;
const BATCH_RETRIES: usize = 8;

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
    pub(super) _reserved: Reservation,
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
            let _reserved = node.budget.values.reserve(loaded_bytes(&job, &decisions)).await;
            let receipts = followers.send(&node, &job.view, &decisions);
            let mut held = held.into_iter();
            let versions = (decisions.into_iter())
                .map(|it| it.map(|it| (it.record.version, held.next().unwrap_or_default())))
                .collect();
            _ = job.reply.send(Ok(Stored { versions, waiter, receipts, _reserved }));
        }
    }
}

/// The record to store for each entry of each job. The last records of the keys are read a page at a time.
async fn order(node: &Node, jobs: &[Job]) -> Result<Vec<Vec<Decision>>, store::Error> {
    let as_it_is = |entry: &Entry| match entry {
        Entry::Relayed(record) => Ok(Ordered { record: record.clone(), link: None }),
        Entry::Proposed(_) => Err(OutcomeUnknown),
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
    let mut rest = &keys[..];
    while !rest.is_empty() {
        let page = node.health.watch(Call::Read, node.store.get_page(rest, PAGE_BYTES)).await?;
        let keys = rest.split_off(..page.len().max(1)).unwrap_or_else(|| std::mem::take(&mut rest));
        let mut journal = node.replication.journal.lock();
        for (key, mut current) in keys.iter().zip(page) {
            for &(number, place, proposal) in &by_key[key] {
                let is_there = |record: &Record| record.position == proposal.record.position;
                let last = current.iter().rfind(|record| is_there(record));
                let decision = journal.order(proposal, last, jobs[number].view.sequence());
                current.extend(decision.iter().map(|ordered| ordered.record.clone()));
                decisions[number][place] = decision;
            }
        }
    }
    Ok(decisions)
}

/// The bytes of the values that stand in for a job's own, as its writes have been overwritten.
fn loaded_bytes(job: &Job, decisions: &[Decision]) -> usize {
    let loaded = job.proposals().filter(|(_, proposal)| proposal.is_retry).filter_map(
        |(place, proposal)| {
            decisions[place].as_ref().ok().filter(|it| it.record.value != proposal.record.value)
        },
    );
    loaded.map(|ordered| ordered.record.size()).sum()
}
