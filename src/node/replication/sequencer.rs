//! Orders and stores the writes that this node is the primary of.
//!
//! One batch goes through at a time, so no key needs a lock, and the writes to a hot key share a
//! flush. A batch is handed to the followers once it is stored here, and the next does not wait.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{
    forward::{Followers, Receipt},
    transact::{self, Attempt},
};
use crate::{
    engine::{
        command::Reply,
        protocol::{
            Refusal, View,
            node::{Origin, Waiter},
            replication::{Completion, Declined, Ordered, OutcomeUnknown, Proposal},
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
const BATCH_KEYS: usize = 2048;
const BATCH_RETRIES: usize = 8;
/// Their last records take up to 4 MiB.
pub(super) const KEYS_AT_ONCE: usize = 512;
/// A job that has waited this long, as behind slow scripts, may have been given up by its caller.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub(super) enum Work {
    Writes(Vec<Entry>),
    Transaction(Attempt),
}

#[derive(Clone)]
pub(super) enum Entry {
    Proposed(Proposal),
    /// It keeps its version.
    Relayed(Record),
}

/// The jobs that wait. Each holds a reservation of the budget, which bounds them.
#[derive(Default)]
pub(super) struct Queue {
    /// Those that are quick, and those that may be slow. A batch has the quick ones first.
    jobs: Mutex<[VecDeque<Job>; 2]>,
    has_jobs: Notify,
}

struct Job {
    /// What the work was admitted under.
    view: Arc<View>,
    work: Work,
    since: Instant,
    reply: oneshot::Sender<Result<Stored, Failure>>,
}

/// What to store for a job.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) decisions: Vec<Result<Ordered, OutcomeUnknown>>,
    pub(super) completion: Option<Completion>,
    pub(super) answer: Option<Result<Reply, Declined>>,
}

/// A job that this node has stored.
pub(super) struct Stored {
    /// For each record, the version that is sent on, and the one that this node holds.
    pub(super) versions: Vec<Result<(Version, Version), OutcomeUnknown>>,
    /// Of a transaction.
    pub(super) answer: Option<Result<Reply, Declined>>,
    /// What stands for the job with the subscribers of this node's filters.
    pub(super) waiter: Option<Waiter>,
    pub(super) receipts: Vec<Receipt>,
    /// The values that stand in for the job's own, as its writes have been overwritten.
    pub(super) loaded_bytes: usize,
}

impl Queue {
    pub(super) async fn submit(&self, view: Arc<View>, work: Work) -> Result<Stored, Failure> {
        let (reply, stored) = oneshot::channel();
        let job = Job { view, work, since: Instant::now(), reply };
        self.jobs.lock()[job.class()].push_back(job);
        self.has_jobs.notify_one();
        stored.await.map_err(|_| "the node is stopping".to_owned())?
    }

    fn take(&self) -> Vec<Job> {
        let mut batch = Vec::new();
        for jobs in self.jobs.lock().iter_mut() {
            let (mut keys, mut retries) = (0, 0);
            while let Some(job) =
                jobs.pop_front_if(|_| keys < BATCH_KEYS && retries < BATCH_RETRIES)
            {
                keys += match &job.work {
                    Work::Writes(entries) => entries.len(),
                    // Their records stay in memory until the batch is stored.
                    Work::Transaction(attempt) => {
                        attempt.transaction.program.named_keys().count() * BATCH_KEYS / KEYS_AT_ONCE
                    }
                };
                retries += job.proposals().filter(|(_, proposal)| proposal.is_retry).count();
                batch.push(job);
            }
            if !jobs.is_empty() {
                self.has_jobs.notify_one();
            }
        }
        batch
    }

    /// For jobs that a batch has had no time for.
    fn put_back(&self, jobs: Vec<Job>) {
        for job in jobs.into_iter().rev() {
            self.jobs.lock()[job.class()].push_front(job);
            self.has_jobs.notify_one();
        }
    }
}

impl Job {
    fn class(&self) -> usize {
        usize::from(self.attempt().is_some_and(|it| it.transaction.program.may_be_slow()))
    }

    fn attempt(&self) -> Option<&Attempt> {
        match &self.work {
            Work::Writes(_) => None,
            Work::Transaction(attempt) => Some(attempt),
        }
    }

    fn entries(&self) -> &[Entry] {
        match &self.work {
            Work::Writes(entries) => entries,
            Work::Transaction(_) => &[],
        }
    }

    fn proposals(&self) -> impl Iterator<Item = (usize, &Proposal)> {
        self.entries().iter().enumerate().filter_map(|(place, entry)| match entry {
            Entry::Proposed(proposal) => Some((place, proposal)),
            Entry::Relayed(_) => None,
        })
    }

    fn refuse(self, failure: Failure) {
        _ = self.reply.send(Err(Failure { untouched: true, ..failure }));
    }
}

impl Plan {
    pub(super) fn records(&self) -> impl Iterator<Item = &Record> {
        self.decisions.iter().flatten().map(|ordered| &ordered.record)
    }
}

pub(in crate::node) async fn run(node: Arc<Node>) -> Infallible {
    let (queue, mut followers) = (&node.replication.queue, Followers::default());
    loop {
        queue.has_jobs.notified().await;
        let permit = node.permit_to_write().await;
        let mut jobs = Vec::new();
        for job in queue.take() {
            if !permit.serving().is_some_and(|it| Arc::ptr_eq(it.view(), &job.view)) {
                job.refuse(Failure { stale: true, ..Refusal::Stale.to_string().into() });
            } else if job.attempt().is_some() && job.since.elapsed() > LONGEST_WAIT {
                job.refuse("it is busy with other transactions".to_owned().into());
            } else {
                jobs.push(job);
            }
        }
        jobs.sort_by_key(|job| job.attempt().is_some());
        match plan(&node, &jobs).await {
            Ok(plans) => {
                queue.put_back(jobs.split_off(plans.len()));
                store(&node, jobs, plans, &mut followers).await;
            }
            Err(error) => jobs.into_iter().for_each(|job| job.refuse(error.to_string().into())),
        }
    }
}

/// Plans for all writes, which come first, and for as many transactions as there is time for.
async fn plan(node: &Arc<Node>, jobs: &[Job]) -> Result<Vec<Plan>, store::Error> {
    let (writes, transactions) = jobs.split_at(jobs.partition_point(|it| it.attempt().is_none()));
    let mut plans = order(node, writes).await?;
    if let Some(first) = transactions.first() {
        let attempts = transactions.iter().filter_map(Job::attempt).cloned().collect();
        plans.extend(transact::run(node, attempts, &plans, first.view.sequence()).await?);
    }
    Ok(plans)
}

async fn store(node: &Arc<Node>, jobs: Vec<Job>, plans: Vec<Plan>, followers: &mut Followers) {
    // Each job has a put of its own, since a full store takes some and refuses others.
    let puts = plans.iter().map(|plan| {
        node.put(Origin::Write(node.filters.next_number()), plan.records().cloned().collect())
    });
    let puts = join_all(puts.collect_vec()).await;
    for (job, plan, put) in itertools::izip!(jobs, plans, puts) {
        let (held, waiter) = match put {
            Ok(put) => put.into_parts(),
            Err(error) => {
                _ = job.reply.send(Err(error.to_string().into()));
                continue;
            }
        };
        let loaded_bytes = loaded_bytes(&job, &plan);
        let receipts = followers.send(node, &job.view, &plan);
        let (Plan { decisions, answer, .. }, mut held) = (plan, held.into_iter());
        let versions = (decisions.into_iter())
            .map(|it| it.map(|it| (it.record.version, held.next().unwrap_or_default())))
            .collect();
        _ = job.reply.send(Ok(Stored { versions, answer, waiter, receipts, loaded_bytes }));
    }
}

/// The record to store for each entry of each job.
async fn order(node: &Node, jobs: &[Job]) -> Result<Vec<Plan>, store::Error> {
    let as_it_is = |(Entry::Relayed(record) | Entry::Proposed(Proposal { record, .. })): &Entry| {
        Ok(Ordered { record: record.clone(), link: None })
    };
    let plan = |job: &Job| Plan {
        decisions: job.entries().iter().map(as_it_is).collect(),
        ..Plan::default()
    };
    let mut plans = jobs.iter().map(plan).collect_vec();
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
                plans[number].decisions[place] = decision;
            }
        }
    }
    Ok(plans)
}

/// The records of a key. Large ones are loaded one at a time.
pub(super) async fn whole(
    node: &Node,
    key: &Bytes,
    mut slot: Option<Slot>,
) -> Result<Records, store::Error> {
    loop {
        match slot.ok_or_else(|| store::Error::failed("it has not answered for every key"))? {
            Slot::Read(records) => return Ok(records),
            Slot::Withheld(bytes) => slot = node.read(slice::from_ref(key), bytes).await?.pop(),
        }
    }
}

fn loaded_bytes(job: &Job, plan: &Plan) -> usize {
    let retries = job.proposals().filter(|(_, proposal)| proposal.is_retry);
    let loaded = retries.filter_map(|(place, proposal)| {
        plan.decisions[place].as_ref().ok().filter(|it| it.record.value != proposal.record.value)
    });
    loaded.map(|ordered| ordered.record.size()).sum()
}
