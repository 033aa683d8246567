//! Takes writes and transactions as their primary, and answers once every holder has them.

use std::{sync::Arc, time::Instant};

use itertools::Itertools;

use super::{
    forward::Receipt,
    sequencer::{Entry, Stored, Work},
    transact::Attempt,
};
use crate::{
    engine::{
        Span,
        command::Reply,
        protocol::{
            View,
            replication::{Declined, OutcomeUnknown, Proposal, Route, Transaction},
        },
        record::{Record, Version},
    },
    node::Node,
    wire::proto::Failure,
};

/// One more round goes above whatever an earlier primary has left. Only an expiry takes a third.
const MAX_ROUNDS: usize = 4;

/// For a relayed record, the highest version that a holder has.
pub(in crate::node) type Outcome = Result<Option<Version>, OutcomeUnknown>;

pub(in crate::node) async fn lead(
    node: &Node,
    view: &Arc<View>,
    writes: Vec<(Route, Record)>,
) -> Result<Vec<Outcome>, Failure> {
    let positions = writes.iter().map(|(_, record)| record.position).collect_vec();
    let mut rounds = Rounds::begin(node, view, positions)?;
    let mut outcomes = vec![Ok(None); writes.len()];
    let entry = |(route, record)| match route {
        Route::Direct | Route::Relay => Entry::Relayed(record),
        _ => Entry::Proposed(Proposal { record, is_retry: route == Route::Retry, outbid_by: None }),
    };
    let mut pending = writes.into_iter().map(entry).enumerate().collect_vec();
    while !pending.is_empty() {
        let entries = pending.iter().map(|(_, entry)| entry.clone()).collect();
        let mut answers = rounds.next(Work::Writes(entries)).await?.versions.into_iter();
        pending.retain_mut(|(place, entry)| {
            match (entry, answers.next().unwrap_or(Err(OutcomeUnknown))) {
                (_, Err(unknown)) => outcomes[*place] = Err(unknown),
                (Entry::Relayed(_), Ok((_, held))) => outcomes[*place] = Ok(Some(held)),
                (Entry::Proposed(_), Ok((sent, held))) if held <= sent => {}
                (Entry::Proposed(proposal), Ok((_, held))) => {
                    (proposal.is_retry, proposal.outbid_by) = (true, Some(held));
                    return true;
                }
            }
            false
        });
    }
    Ok(outcomes)
}

/// The reply of a transaction, once every holder has all that it has read and written.
pub(in crate::node) async fn transact(
    node: &Node,
    view: &Arc<View>,
    transaction: Transaction,
) -> Result<Result<Reply, Declined>, Failure> {
    let mut rounds = Rounds::begin(node, view, vec![transaction.position])?;
    let mut attempt =
        Attempt { transaction: Arc::new(transaction), outbid_by: None, arrived: Instant::now() };
    loop {
        let Stored { versions, answer, .. } =
            rounds.next(Work::Transaction(attempt.clone())).await?;
        let higher = versions.into_iter().flatten().filter(|(sent, held)| held > sent);
        match (higher.map(|(_, held)| held).max(), answer) {
            // The router would take it that nothing has happened.
            (_, Some(Err(Declined::NeedsRoom(_)))) if attempt.outbid_by.is_some() => {
                return Err(rounds.fail("its keys have grown".to_owned().into()));
            }
            (None, answer) => return Ok(answer.unwrap_or(Err(Declined::OutcomeUnknown))),
            (held, _) => attempt.outbid_by = held.max(attempt.outbid_by),
        }
    }
}

/// The rounds of one request.
struct Rounds<'a> {
    node: &'a Node,
    view: &'a Arc<View>,
    positions: Vec<i64>,
    done: usize,
}

impl<'a> Rounds<'a> {
    /// A write that is begun without a follower would leave the replicas different, and fail anyway.
    #[expect(clippy::result_large_err, reason = "its callers return the same")]
    fn begin(node: &'a Node, view: &'a Arc<View>, positions: Vec<i64>) -> Result<Self, Failure> {
        let detector = node.replication.detector.lock();
        let writers = positions.iter().flat_map(|&position| view.writers(position)).flatten();
        if let Some(silent) = { writers }.find(|holder| detector.is_silent(holder)) {
            let failure = of_follower(silent, "it is silent, and not left out yet");
            return Err(Failure { untouched: true, ..failure });
        }
        Ok(Self { node, view, positions, done: 0 })
    }

    async fn next(&mut self, work: Work) -> Result<Stored, Failure> {
        if self.done == MAX_ROUNDS {
            return Err(
                self.fail("a holder keeps a version that cannot be outbid".to_owned().into())
            );
        }
        let stored = round(self.node, self.view, work).await.map_err(|it| self.fail(it))?;
        self.done += 1;
        Ok(stored)
    }

    fn fail(&self, mut failure: Failure) -> Failure {
        failure.untouched &= self.done == 0;
        if !failure.untouched {
            self.node.replication.doubt(self.positions.iter().map(|&it| Span::new(it, it)));
        }
        failure
    }
}

/// Its `versions` have, beside each that was sent, the highest that any holder has.
async fn round(node: &Node, view: &Arc<View>, work: Work) -> Result<Stored, Failure> {
    let mut stored = node.replication.queue.submit(view.clone(), work).await?;
    let _reserved = node.budget.values.reserve(stored.loaded_bytes).await;
    // Even after one has failed, the records wait for the others on this job's reservation.
    let mut failure = None;
    for Receipt { follower, places, held } in std::mem::take(&mut stored.receipts) {
        match held.await.unwrap_or_else(|_| Err("the node is stopping".to_owned())) {
            Ok(held) => {
                for (place, held) in places.into_iter().zip(held) {
                    stored.versions[place]
                        .iter_mut()
                        .for_each(|(_, highest)| *highest = held.max(*highest));
                }
            }
            Err(cause) => failure = Some(of_follower(&follower, &cause)),
        }
    }
    if let Some(failure) = failure {
        return Err(failure);
    }
    if let Some(waiter) = stored.waiter.take() {
        node.filters.await_subscribers(waiter).await;
    }
    Ok(stored)
}

fn of_follower(follower: &str, cause: &str) -> Failure {
    Failure { of_follower: true, ..format!("its follower {follower:?} fails: {cause}").into() }
}
