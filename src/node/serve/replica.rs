//! The methods by which the holders of a position keep each other equal.

use prost::Message;
use tonic::{Request, Response, Status};

use super::{Service, exchange, intake, outflow::Outflow};
use crate::{
    engine::{
        protocol::{node::Caller, replication::compare::MAX_BUCKETS},
        record::Record,
    },
    node::{
        Node,
        replication::{
            probes,
            window::{self, WINDOW_BYTES},
        },
    },
    wire::{
        self,
        proto::{
            CompareReply, CompareRequest, Failure, ForwardRequest, ProbeReply, ProbeRequest, Reply,
            Version, replica_server,
        },
    },
};

/// Far more than a window has records, or a primary keeps links.
const MAX_LISTED: usize = 1 << 16;

#[tonic::async_trait]
impl replica_server::Replica for Service {
    async fn probe(&self, request: Request<ProbeRequest>) -> Result<Response<ProbeReply>, Status> {
        probes::answer(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn forward(&self, request: Request<ForwardRequest>) -> Result<Response<Reply>, Status> {
        let (node, request) = (self.0.clone(), request.into_inner());
        intake::check_records(&request.records)?;
        if request.records.len().max(request.links.len()).max(request.completions.len())
            > MAX_LISTED
        {
            return Err(Status::invalid_argument(format!(
                "records, links or completions has over {MAX_LISTED}"
            )));
        }
        // In a task of its own, so that a primary that hangs up leaves no put half done.
        let stored = tokio::spawn(async move { follow(&node, request).await }).await;
        Ok(Response::new(match stored.map_err(|error| Status::internal(error.to_string()))? {
            Ok(held) => Reply { held, ..Reply::default() },
            Err(failure) => exchange::failed(0, failure),
        }))
    }

    async fn compare(
        &self,
        request: Request<CompareRequest>,
    ) -> Result<Response<CompareReply>, Status> {
        let (node, request) = (&*self.0, request.into_inner());
        if request.span.is_none_or(|span| span.start > span.end) {
            return Err(Status::invalid_argument("span is missing or empty"));
        } else if request.wanted.len().max(request.buckets as usize) > MAX_BUCKETS {
            return Err(Status::invalid_argument(format!(
                "buckets or wanted is over {MAX_BUCKETS}"
            )));
        } else if request.known.len() > MAX_LISTED {
            return Err(Status::invalid_argument(format!("known has over {MAX_LISTED}")));
        }
        let mut reserved = node.budget.scans.reserve(2 * WINDOW_BYTES).await;
        node.admission.reach(request.fence.as_ref().map_or(0, |fence| fence.sequence)).await;
        let permit = node.admission.permit().await;
        permit.admit(Caller::Peer, request.fence.as_ref().into())?;
        let reply = window::answer(node, request).await?;
        reserved.shrink_to(reply.encoded_len());
        let outflow = Outflow::default();
        outflow.carry(reserved);
        Ok(outflow.respond(reply))
    }
}

async fn follow(node: &Node, request: ForwardRequest) -> Result<Vec<Version>, Failure> {
    let ForwardRequest { fence, records, links, completions } = request;
    let mut reserved = node.budget.forwarded.reserve(wire::record_bytes(&records)).await;
    node.admission.reach(fence.as_ref().map_or(0, |fence| fence.sequence)).await;
    let permit = node.permit_to_write().await;
    permit.admit(Caller::Primary, fence.as_ref().into())?;
    {
        let mut journal = node.replication.journal.lock();
        links.into_iter().for_each(|link| journal.note(link.into()));
        let mut known = node.replication.completions.lock();
        completions.into_iter().for_each(|completion| known.note(&completion.into()));
    }
    let records = records.into_iter().map(Record::from).collect();
    exchange::store(node, records, permit, &mut reserved).await
}
