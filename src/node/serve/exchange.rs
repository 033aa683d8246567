//! One router's stream of lookups and writes. What arrives together goes to the store together.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use itertools::Itertools;
use tonic::{Status, Streaming};

use super::admission::Permit;
use crate::{
    api::{clock::wall_clock, follow::addresses},
    engine::{
        protocol::{
            Refusal,
            node::{Caller, Origin, Rejected},
        },
        record::{MAX_KEY_BYTES, MAX_VALUE_BYTES, Record},
    },
    node::{Node, store},
    wire::{
        MAX_BATCH,
        proto::{CatchUp, Failure, Found, Reply, Request},
    },
};

/// The most requests that go to the store in one call.
const GROUP: usize = 64;
/// The most calls that one stream has under way.
const GROUPS_IN_FLIGHT: usize = 128;

pub(super) type Replies = BoxStream<'static, Result<Reply, Status>>;

struct Exchange {
    node: Arc<Node>,
    /// The last sequence whose status went down this stream.
    status_sent: AtomicU64,
}

pub(super) fn replies(node: Arc<Node>, inbox: Streaming<Request>) -> Replies {
    let requests = inbox.take_until(node.stopped.clone().cancelled_owned());
    let exchange = Arc::new(Exchange { node: node.clone(), status_sent: AtomicU64::new(0) });
    let groups = requests.ready_chunks(GROUP).map(move |chunk| part_by_kind(&node, chunk));
    let groups = groups.map_ok(|groups| stream::iter(groups).map(Ok)).try_flatten();
    let answers = groups.map_ok(move |requests| exchange.clone().answer_unattended(requests));
    let answers = answers.try_buffer_unordered(GROUPS_IN_FLIGHT);
    answers.map_ok(|replies| stream::iter(replies).map(Ok)).try_flatten().boxed()
}

/// Parts the lookups from the writes. Deletes go apart because a full store still takes them, and
/// expiring values because they may have to wait for the collector.
fn part_by_kind(
    node: &Node,
    requests: Vec<Result<Request, Status>>,
) -> Result<Vec<Vec<Request>>, Status> {
    let requests: Vec<_> = requests.into_iter().map(|request| check(request?)).try_collect()?;
    let (lookups, writes): (Vec<_>, Vec<_>) =
        requests.into_iter().partition(|request| request.writes.is_empty());
    let (mut deletes, puts): (Vec<_>, Vec<_>) = (writes.into_iter())
        .partition(|request| request.writes.iter().all(|record| record.value.is_none()));
    let (expiring, lasting) =
        puts.into_iter().partition(|request| expiring_sizes(request).next().is_some());
    let mut groups = vec![lookups];
    // A full store may refuse the delete of an absent key, which must not take the others with it.
    if deletes.len() > 1 && node.collector.pressure.may_be_full() {
        groups.extend(deletes.drain(..).map(|delete| vec![delete]));
    }
    groups.extend([deletes, lasting, expiring]);
    groups.retain(|group| !group.is_empty());
    Ok(groups)
}

fn expiring_sizes(request: &Request) -> impl Iterator<Item = usize> {
    let expiring = request.writes.iter().filter(|record| record.expires_at.is_some());
    expiring.filter_map(|record| Some(record.key.len() + record.value.as_ref()?.len()))
}

fn check(request: Request) -> Result<Request, Status> {
    let Request { keys, writes, .. } = &request;
    let mut all_keys = keys.iter().chain(writes.iter().map(|record| &record.key));
    let mut values = writes.iter().filter_map(|record| record.value.as_ref());
    let problem = if keys.len().max(writes.len()) > MAX_BATCH {
        format!("a request has more than {MAX_BATCH} keys or writes")
    } else if !keys.is_empty() && !writes.is_empty() {
        "a request has both keys and writes".to_owned()
    } else if all_keys.any(|key| key.len() > MAX_KEY_BYTES) {
        format!("a key is longer than {MAX_KEY_BYTES} bytes")
    } else if values.any(|value| value.len() > MAX_VALUE_BYTES) {
        format!("a value is longer than {MAX_VALUE_BYTES} bytes")
    } else {
        return Ok(request);
    };
    Err(Status::invalid_argument(problem))
}

impl Exchange {
    /// In a task of its own, so that a stream that stalls or ends leaves no request half done.
    async fn answer_unattended(
        self: Arc<Self>,
        requests: Vec<Request>,
    ) -> Result<Vec<Reply>, Status> {
        let answer = async move { self.answer(requests).await };
        tokio::spawn(answer).await.map_err(|error| Status::internal(error.to_string()))
    }

    /// The requests are all lookups or all writes.
    async fn answer(&self, mut requests: Vec<Request>) -> Vec<Reply> {
        if self.node.collector.admit(requests.iter().flat_map(expiring_sizes)).await {
            self.node.metrics.slowed_writes.inc_by(requests.len() as u64);
        }
        let permit = self.node.admission.permit().await;
        let mut replies = Vec::with_capacity(requests.len());
        requests.retain(|request| {
            let admitted = permit.admit(Caller::Router, request.fence.as_ref().into());
            replies
                .extend(admitted.err().map(|rejected| self.refuse(request.id, rejected, &permit)));
            admitted.is_ok()
        });
        let ids: Vec<u64> = requests.iter().map(|request| request.id).collect();
        let answered = match requests.first() {
            None => {
                drop(permit);
                Ok(())
            }
            Some(first) if first.writes.is_empty() => {
                self.look_up(requests, permit, &mut replies).await
            }
            Some(_) => self.write(requests, permit, &mut replies).await,
        };
        if let Err(error) = answered {
            let failure = Failure { message: error.to_string(), ..Failure::default() };
            replies.extend(ids.into_iter().map(|id| failed(id, failure.clone())));
        }
        replies
    }

    async fn look_up(
        &self,
        requests: Vec<Request>,
        _permit: Permit<'_>,
        replies: &mut Vec<Reply>,
    ) -> Result<(), store::Error> {
        let asked: Vec<_> = (requests.iter())
            .map(|request| (request.id, request.keys.len(), request.without_values))
            .collect();
        let keys: Vec<Bytes> = requests.into_iter().flat_map(|request| request.keys).collect();
        self.node.metrics.keys_read.inc_by(keys.len() as u64);
        let mut stored = self.node.store.get(&keys).await?.into_iter();
        replies.extend(asked.into_iter().map(|(id, size, without_values)| {
            let bare = move |record: Record| Record {
                key: Bytes::new(),
                value: record.value.map(|value| if without_values { Bytes::new() } else { value }),
                ..record
            };
            let records = (0..).zip(stored.by_ref().take(size)).flat_map(|(key, records)| {
                records
                    .into_iter()
                    .map(move |record| Found { key, record: Some(bare(record).into()) })
            });
            let clock = (size == 0).then(wall_clock);
            Reply { id, found: records.collect(), clock, ..Reply::default() }
        }));
        Ok(())
    }

    async fn write(
        &self,
        requests: Vec<Request>,
        permit: Permit<'_>,
        replies: &mut Vec<Reply>,
    ) -> Result<(), store::Error> {
        let sizes: Vec<_> =
            requests.iter().map(|request| (request.id, request.writes.len())).collect();
        let writes = requests.into_iter().flat_map(|request| request.writes);
        let records: Vec<Record> = writes.map(Record::from).collect();
        self.node.metrics.records_written.inc_by(records.len() as u64);

        let number = self.node.filters.next_number();
        let held = self.node.put(Origin::Write(number), records).await;
        // The wait for subscribers may take a lease, and must not keep a new status waiting.
        drop(permit);
        let held = held?;
        // A stop notes how far the store has come, and may have done so before this write.
        if self.node.stopped.is_cancelled() {
            return Err(store::Error::failed("the node is stopping"));
        }
        let mut held = held.released().await.into_iter().map(Into::into);
        replies.extend(sizes.into_iter().map(|(id, size)| Reply {
            id,
            held: held.by_ref().take(size).collect(),
            ..Reply::default()
        }));
        Ok(())
    }

    fn refuse(&self, id: u64, rejected: Rejected, permit: &Permit) -> Reply {
        self.node.metrics.refusals.inc();
        let news = permit.serving().filter(|serving| {
            let sequence = serving.admission.view().sequence();
            self.status_sent.swap(sequence, Ordering::Relaxed) != sequence
        });
        let catch_up = news.map(|serving| CatchUp {
            shard_map_uid: serving.admission.view().uid().to_owned(),
            status: serving.status.clone(),
            addresses: addresses(&self.node.followed.members.borrow())
                .map(|(node, address)| (node.clone(), address.clone()))
                .collect::<HashMap<_, _>>(),
        });
        let stale = rejected == Rejected::Refused(Refusal::Stale);
        failed(id, Failure { message: rejected.to_string(), stale, catch_up })
    }
}

fn failed(id: u64, failure: Failure) -> Reply {
    Reply { id, failure: Some(Box::new(failure)), ..Reply::default() }
}
