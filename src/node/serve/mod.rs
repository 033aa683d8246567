//! The node's gRPC methods. Each takes a permit from `admission` before it touches the store.

mod admission;
mod exchange;
mod intake;
mod listing;
mod lookup;
mod outflow;
mod replica;
mod subscription;

use std::sync::Arc;

use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use self::outflow::Outflow;
pub(super) use self::{
    admission::{AdmissionControl, Permit, Serving},
    outflow::tie_to_frames,
};
use super::{
    Node,
    store::{self, PAGE_BYTES},
};
use crate::{
    engine::{
        filter::KeyHash,
        protocol::node::Caller,
        record::{MAX_KEY_BYTES, MAX_VALUE_BYTES, Record},
        spec::Placement,
    },
    wire::proto::{
        self, Cursor, FilterEvent, HotKeysReply, HotKeysRequest, InspectReply, InspectRequest,
        ScanReply, ScanRequest, SubscriberMessage, meter_server, node_server,
    },
};

const QUEUED_EVENTS: usize = 16;

pub(super) struct Service(pub(super) Arc<Node>);

#[tonic::async_trait]
impl node_server::Node for Service {
    type ExchangeStream = exchange::Replies;
    type SubscribeStream = ReceiverStream<Result<FilterEvent, Status>>;

    async fn exchange(
        &self,
        request: Request<Streaming<proto::Request>>,
    ) -> Result<Response<Self::ExchangeStream>, Status> {
        Ok(exchange::respond(self.0.clone(), request.into_inner()))
    }

    async fn subscribe(
        &self,
        request: Request<Streaming<SubscriberMessage>>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let (outbox, events) = mpsc::channel(QUEUED_EVENTS);
        tokio::spawn(subscription::run(self.0.clone(), request.into_inner(), outbox));
        Ok(Response::new(events.into()))
    }

    async fn scan(&self, request: Request<ScanRequest>) -> Result<Response<ScanReply>, Status> {
        let ScanRequest { fence, span, after, max_bytes, measure } = request.into_inner();
        let span = span.filter(|span| span.start <= span.end);
        let span = span.ok_or_else(|| Status::invalid_argument("span is missing or empty"))?;
        let after = after.map(|cursor| (cursor.position, cursor.key));
        let max_bytes = (max_bytes as usize).clamp(1, PAGE_BYTES);
        // A page may end with the largest value, and is in memory twice while it is encoded.
        let mut reserved = self.0.budget.scans.reserve(2 * (max_bytes + MAX_VALUE_BYTES)).await;
        self.0.admission.reach(fence.as_ref().map_or(0, |fence| fence.sequence)).await;
        let permit = self.0.admission.permit().await;
        permit.admit(Caller::Peer, fence.as_ref().into())?;

        let page = self.0.store.scan(span.into(), after, max_bytes).await?;
        let reply = ScanReply {
            bytes: page.iter().map(Record::size).sum::<usize>() as u64,
            last: page.last().map(|last| Cursor { position: last.position, key: last.key.clone() }),
            records: page.into_iter().filter(|_| !measure).map(Into::into).collect(),
        };
        reserved.shrink_to(reply.encoded_len());
        let outflow = Outflow::default();
        outflow.carry(reserved);
        Ok(outflow.respond(reply))
    }

    async fn inspect(
        &self,
        request: Request<InspectRequest>,
    ) -> Result<Response<InspectReply>, Status> {
        let InspectRequest { fence, key } = request.into_inner();
        if key.len() > MAX_KEY_BYTES {
            return Err(Status::invalid_argument(format!("key is over {MAX_KEY_BYTES} bytes")));
        }
        let _reserved = self.0.budget.values.reserve(MAX_VALUE_BYTES).await;
        let permit = self.0.admission.permit().await;
        permit.admit(Caller::Inspector, fence.as_ref().into())?;
        let is_in_a_filter = self.0.filters.matches(KeyHash::of(&key));
        let stored = self.0.store.get(&[key]).await?.into_iter().flatten();
        let positions: Vec<_> = stored.map(|record| record.position).collect();
        // Where a map has no filters, a "no" beside a stored key would look like a fault.
        let placement = permit.serving().map(|serving| serving.admission.view().placement());
        let has_filters = placement.is_some_and(Placement::uses_filters);
        let filter_matches = if has_filters { is_in_a_filter } else { !positions.is_empty() };
        Ok(Response::new(InspectReply { positions, filter_matches }))
    }
}

#[tonic::async_trait]
impl meter_server::Meter for Service {
    async fn hot_keys(&self, _: Request<HotKeysRequest>) -> Result<Response<HotKeysReply>, Status> {
        let keys = self.0.metering.hot_keys().into_iter().map(Into::into).collect();
        Ok(Response::new(HotKeysReply { keys }))
    }
}

impl From<store::Error> for Status {
    fn from(error: store::Error) -> Self {
        Self::unavailable(error.to_string())
    }
}
