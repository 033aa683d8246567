//! Takes writes as their primary, and answers once every holder has them.

use std::sync::Arc;

use itertools::Itertools;

use super::{
    forward::Receipt,
    sequencer::{Entry, Stored},
};
use crate::{
    engine::{
        Span,
        protocol::{
            View,
            replication::{OutcomeUnknown, Proposal, Route},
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
    if let Some(refusal) = futility(node, view, &positions) {
        return Err(refusal);
    }
    let doubt = || node.replication.doubt(positions.iter().map(|&it| Span::new(it, it)));
    let mut outcomes = vec![Ok(None); writes.len()];
    let entry = |(route, record)| match route {
        Route::Direct | Route::Relay => Entry::Relayed(record),
        _ => Entry::Proposed(Proposal { record, is_retry: route == Route::Retry, outbid_by: None }),
    };
    let mut pending = writes.into_iter().map(entry).enumerate().collect_vec();
    for number in 0..MAX_ROUNDS {
        let entries = pending.iter().map(|(_, entry)| entry.clone()).collect();
        let answers = round(node, view, entries).await.map_err(|mut failure| {
            failure.untouched &= number == 0;
            if !failure.untouched {
                doubt();
            }
            failure
        })?;
        let mut answers = answers.into_iter();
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
        if pending.is_empty() {
            return Ok(outcomes);
        }
    }
    doubt();
    Err("a holder keeps a version that cannot be outbid".to_owned().into())
}

/// A write that is begun without a follower would leave the replicas different, and fail anyway.
fn futility(node: &Node, view: &View, positions: &[i64]) -> Option<Failure> {
    let detector = node.replication.detector.lock();
    let mut writers = positions.iter().flat_map(|&position| view.writers(position)).flatten();
    let silent = writers.find(|holder| detector.is_silent(holder))?;
    Some(Failure { untouched: true, ..of_follower(silent, "it is silent, and not left out yet") })
}

/// For each entry, the version that was sent and the highest that any holder has.
async fn round(
    node: &Node,
    view: &Arc<View>,
    entries: Vec<Entry>,
) -> Result<Vec<Result<(Version, Version), OutcomeUnknown>>, Failure> {
    let Stored { mut versions, waiter, receipts, loaded_bytes } =
        node.replication.queue.submit(view.clone(), entries).await?;
    let _reserved = node.budget.values.reserve(loaded_bytes).await;
    // Even after one has failed, the records wait for the others on this job's reservation.
    let mut failure = None;
    for Receipt { follower, places, held } in receipts {
        match held.await.unwrap_or_else(|_| Err("the node is stopping".to_owned())) {
            Ok(held) => {
                for (place, held) in places.into_iter().zip(held) {
                    versions[place]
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
    if let Some(waiter) = waiter {
        node.filters.await_subscribers(waiter).await;
    }
    Ok(versions)
}

fn of_follower(follower: &str, cause: &str) -> Failure {
    Failure { of_follower: true, ..format!("its follower {follower:?} fails: {cause}").into() }
}
