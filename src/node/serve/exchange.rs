//! One router's stream of requests. What arrives together goes to the store together.
//!
//! A group starts only once the budget has room for it, and until then the stream is not read.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use itertools::Itertools;
use prost::Message;
use tonic::{Response, Status, Streaming};

use super::{
    admission::Permit,
    intake::{self, Group, Kind},
    listing, lookup,
    outflow::Outflow,
};
use crate::{
    api::follow::addresses,
    budget::Reservation,
    engine::{
        protocol::{
            node::{Origin, Rejected},
            replication::{Declined, OutcomeUnknown},
        },
        record::Record,
    },
    node::{
        Node,
        replication::lead::{lead, transact},
        store::{self, SMALL_BYTES},
    },
    telemetry::instruments::Presence,
    wire::proto::{Failure, Reply, Request, Version, Withheld},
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
    _open: Presence,
}

/// The replies to a group, and the memory that they take.
struct Answer {
    replies: Vec<Reply>,
    reserved: Reservation,
}

pub(super) fn respond(node: Arc<Node>, inbox: Streaming<Request>) -> Response<Replies> {
    let requests = inbox.take_until(node.stopped.clone().cancelled_owned());
    let _open = Presence::new(&node.metrics.streams);
    let exchange = Arc::new(Exchange { node: node.clone(), status_sent: AtomicU64::new(0), _open });
    let groups = requests.ready_chunks(GROUP).map(move |arrived| intake::sort(&node, arrived));
    let groups = groups.map_ok(|groups| stream::iter(groups).map(Ok)).try_flatten();
    let started = groups.and_then(move |group| exchange.clone().start(group));
    let answers = started.try_buffer_unordered(GROUPS_IN_FLIGHT);

    let outflow = Outflow::default();
    let response = outflow.clone();
    let replies = answers.map_ok(move |answer| stream::iter(answer.leave(outflow.clone())).map(Ok));
    response.respond(replies.try_flatten().boxed())
}

impl Answer {
    /// The last reply takes the reservation along.
    fn leave(self, outflow: Outflow) -> impl Iterator<Item = Reply> {
        let Self { replies, reserved } = self;
        let (count, mut reserved) = (replies.len(), Some(reserved));
        (1..).zip(replies).map(move |(number, reply)| {
            if let Some(reserved) = reserved.take_if(|_| number == count) {
                outflow.carry(reserved);
            }
            reply
        })
    }
}

impl Exchange {
    /// Waits for memory, and then answers in a task of its own, so that a stream that stalls or ends
    /// leaves no request half done.
    async fn start(
        self: Arc<Self>,
        group: Group,
    ) -> Result<impl Future<Output = Result<Answer, Status>>, Status> {
        let (arrived, kind) = (Instant::now(), [("kind", group.kind.name())]);
        let (share, bytes) = group.cost(&self.node.budget);
        let reserved = share.reserve(bytes).await;
        let task = tokio::spawn(async move {
            let mut answer = Answer { replies: Vec::new(), reserved };
            self.answer(group, &mut answer).await;
            answer.reserved.shrink_to(answer.replies.iter().map(Message::encoded_len).sum());
            let latency = self.node.metrics.request_seconds.get_or_create(&kind);
            answer.replies.iter().for_each(|_| latency.observe(arrived.elapsed().as_secs_f64()));
            answer
        });
        Ok(async { task.await.map_err(|error| Status::internal(error.to_string())) })
    }

    async fn answer(&self, group: Group, answer: &mut Answer) {
        let node = &*self.node;
        if node.collector.admit(group.expiring_sizes()).await {
            node.metrics.slowed_writes.inc_by(group.requests.len() as u64);
        }
        let Group { kind, mut requests } = group;
        node.replication.has_heard_a_router.store(true, Ordering::Relaxed);
        let permit = node.permit_for(&requests).await;
        requests.retain(|request| {
            let refusal = self.refusal(request, &permit);
            refusal.map(|refusal| answer.replies.push(refusal)).is_none()
        });
        if requests.is_empty() {
            return;
        }
        let ids: Vec<u64> = requests.iter().map(|request| request.id).collect();
        let outcome = match kind {
            Kind::Lookups(max) => lookup::look_up(node, &requests, max).await.map_err(Into::into),
            Kind::Unlimited => self.look_up_whole(&requests, permit, &mut answer.reserved).await,
            Kind::Writes => self.write(requests, permit, &mut answer.reserved).await,
            Kind::Led => self.lead(requests, permit).await,
            Kind::Transaction => self.transact(requests.swap_remove(0), permit).await,
            Kind::Listing => listing::list(node, requests.swap_remove(0)).await.map(|it| vec![it]),
        };
        match outcome {
            Ok(replies) => answer.replies.extend(replies),
            Err(failure) => {
                answer.replies.extend(ids.into_iter().map(|id| failed(id, failure.clone())));
            }
        }
    }

    /// Learns the sizes of large records first, and waits for room for them.
    async fn look_up_whole(
        &self,
        requests: &[Request],
        permit: Permit<'_>,
        reserved: &mut Reservation,
    ) -> Result<Vec<Reply>, Failure> {
        let mut replies = lookup::look_up(&self.node, requests, SMALL_BYTES).await?;
        // The wait must not keep a new status waiting.
        drop(permit);
        if let ([request], [reply]) = (requests, &mut replies[..])
            && !reply.withheld.is_empty()
        {
            reserved.shrink_to(reply.encoded_len());
            let bytes = reply.encoded_len() + lookup::cost_to_complete(request, reply);
            *reserved = self.node.budget.values.reserve(bytes).await;
            let permit = self.node.admission.permit().await;
            match self.refusal(request, &permit) {
                Some(refusal) => *reply = refusal,
                None => lookup::complete(&self.node, request, reply).await?,
            }
        }
        Ok(replies)
    }

    async fn write(
        &self,
        requests: Vec<Request>,
        permit: Permit<'_>,
        reserved: &mut Reservation,
    ) -> Result<Vec<Reply>, Failure> {
        let sizes = sizes(&requests);
        let records = requests.into_iter().flat_map(|request| request.writes).map(Record::from);
        let mut held = store(&self.node, records.collect(), permit, reserved).await?.into_iter();
        let reply =
            |(id, size)| Reply { id, held: held.by_ref().take(size).collect(), ..Reply::default() };
        Ok(sizes.into_iter().map(reply).collect())
    }

    async fn lead(
        &self,
        requests: Vec<Request>,
        permit: Permit<'_>,
    ) -> Result<Vec<Reply>, Failure> {
        // The wait for followers may take seconds, and the status that ends it must not wait in turn.
        let view = permit.serving().ok_or(Rejected::Closed)?.view().clone();
        drop(permit);
        let sizes = sizes(&requests);
        let writes = requests.into_iter().flat_map(|request| {
            let route = request.route().into();
            request.writes.into_iter().map(move |record| (route, record.into()))
        });
        let mut outcomes = lead(&self.node, &view, writes.collect()).await?.into_iter();
        self.node.metrics.records_written.inc_by(outcomes.len() as u64);
        refuse_if_stopped(&self.node)?;
        let reply = |(id, size)| {
            let own: Vec<_> = outcomes.by_ref().take(size).collect();
            match own.into_iter().flatten_ok().map_ok(Into::into).try_collect() {
                Ok(held) => Reply { id, held, ..Reply::default() },
                Err(OutcomeUnknown) => unknown(id),
            }
        };
        Ok(sizes.into_iter().map(reply).collect())
    }

    async fn transact(&self, request: Request, permit: Permit<'_>) -> Result<Vec<Reply>, Failure> {
        let view = permit.serving().ok_or(Rejected::Closed)?.view().clone();
        drop(permit);
        let (id, invalid) =
            (request.id, |cause: String| Failure { untouched: true, ..cause.into() });
        let transaction = request.into_transaction(&view).map_err(invalid)?;
        let answer = transact(&self.node, &view, transaction).await?;
        refuse_if_stopped(&self.node)?;
        Ok(vec![match answer {
            Ok(reply) => Reply { id, answer: Some(Box::new(reply.into())), ..Reply::default() },
            Err(Declined::OutcomeUnknown) => unknown(id),
            Err(Declined::NeedsRoom(bytes)) => {
                let withheld = vec![Withheld { key: 0, bytes: bytes as u64 }];
                Reply { id, withheld, ..Reply::default() }
            }
        }])
    }

    /// The reply to a request that the fence turns away.
    fn refusal(&self, request: &Request, permit: &Permit) -> Option<Reply> {
        let mut failure = Failure::from(permit.admit_request(&self.node, request).err()?);
        self.node.metrics.refusals.inc();
        let Some(serving) = permit.serving() else { return Some(failed(request.id, failure)) };
        let sequence = serving.view().sequence();
        if self.status_sent.swap(sequence, Ordering::Relaxed) != sequence {
            let members = self.node.followed.members.borrow();
            let addresses = addresses(&members).map(|(node, at)| (node.clone(), at.clone()));
            failure.catch_up = Some(serving.catch_up(addresses.collect()));
        }
        // A router that cannot read the status stays behind, and this is all that its clients see.
        if failure.stale && serving.view().is_replicated() {
            failure.message += "; if that lasts, upgrade the router, as the map has replication";
        }
        Some(failed(request.id, failure))
    }
}

/// Stores written records, and returns the versions held once the write may be acknowledged.
pub(super) async fn store(
    node: &Node,
    records: Vec<Record>,
    permit: Permit<'_>,
    reserved: &mut Reservation,
) -> Result<Vec<Version>, Failure> {
    node.metrics.records_written.inc_by(records.len() as u64);
    let held = node.put(Origin::Write(node.filters.next_number()), records).await;
    // The wait for subscribers may take a lease, and must hold up no status and no other write.
    drop(permit);
    reserved.shrink_to(0);
    let held = held?;
    refuse_if_stopped(node)?;
    Ok(held.released().await.into_iter().map(Into::into).collect())
}

/// A stop notes how far the store has come, and may have done so before a write.
fn refuse_if_stopped(node: &Node) -> Result<(), store::Error> {
    if node.stopped.is_cancelled() {
        Err(store::Error::failed("the node is stopping"))
    } else {
        Ok(())
    }
}

/// The id of each request, and how many writes it has.
fn sizes(requests: &[Request]) -> Vec<(u64, usize)> {
    requests.iter().map(|request| (request.id, request.writes.len())).collect()
}

fn unknown(id: u64) -> Reply {
    failed(id, Failure { outcome_unknown: true, ..OutcomeUnknown.to_string().into() })
}

pub(super) fn failed(id: u64, failure: Failure) -> Reply {
    Reply { id, failure: Some(Box::new(failure)), ..Reply::default() }
}

impl From<store::Error> for Failure {
    fn from(error: store::Error) -> Self {
        error.to_string().into()
    }
}
