//! The gRPC contract between routers and nodes, and the tokens and TLS that guard their ports.

pub(crate) mod address;
pub(crate) mod compare;
mod convert;
mod hot_keys;
mod lease;
pub mod security;
mod transaction;

use std::time::Duration;

use prost::Message;

pub use self::{address::listen, hot_keys::hot_keys};
use self::{
    proto::{node_client::NodeClient, replica_client::ReplicaClient},
    security::{Channel, Security},
};

/// The messages and stubs of `proto/shardmap.proto`. The wire format is stable; these types grow
/// with it, so generate your own from that file.
#[doc(hidden)]
pub mod proto {
    #![allow(missing_docs, clippy::all)]
    tonic::include_proto!("shardmap.v1");
}

/// The most keys, or writes, in one request.
pub(crate) const MAX_BATCH: usize = 64;
/// The largest request: a full batch of the largest records, with room to spare.
pub(crate) const MAX_REQUEST_BYTES: usize = 80 << 20;
/// A reply has each key's records at every position, and one too large breaks a shared stream.
const MAX_REPLY_BYTES: usize = 1 << 30;

/// The `max_bytes` of a first lookup. Room for this much is cheap to set aside for every key.
pub(crate) const SMALL_BYTES: usize = 8 << 10;
/// About what a record takes in memory beside its key and value.
const RECORD_OVERHEAD_BYTES: usize = 256;

/// Why a stream has ended with no error.
pub(crate) const STOPPED: &str = "it has stopped";

pub(crate) type Client = NodeClient<Channel>;

/// A client of the node at `host:port`. It connects on first use.
pub(crate) fn client(security: &Security, address: &str) -> Result<Client, security::Error> {
    security.channel(address).map(node_client)
}

pub(crate) fn node_client(channel: Channel) -> Client {
    NodeClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES)
}

pub(crate) fn replica_client(channel: Channel) -> ReplicaClient<Channel> {
    ReplicaClient::new(channel).max_decoding_message_size(MAX_REQUEST_BYTES)
}

/// The reply to a call that may take this long, or why there is none.
pub(crate) async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
) -> Result<T, String> {
    let reply = tokio::time::timeout(deadline, call).await.map_err(|_| "timed out")?;
    reply.map(tonic::Response::into_inner).map_err(|status| cause(&status))
}

/// The reply to one request, on a stream of its own.
pub(crate) async fn exchange_once(
    mut client: Client,
    request: proto::Request,
) -> Result<tonic::Response<proto::Reply>, tonic::Status> {
    let mut replies = client.exchange(tokio_stream::once(request)).await?.into_inner();
    let reply = replies.message().await?;
    reply.map(tonic::Response::new).ok_or_else(|| tonic::Status::unavailable(STOPPED))
}

/// The memory that the writes of a request take, or its transaction.
pub(crate) fn write_bytes(request: &proto::Request) -> usize {
    let writers = request.writers.iter().map(|name| name.len() + size_of::<String>());
    let transaction = request.transaction.as_deref().map_or(0, proto::Transaction::memory);
    record_bytes(&request.writes) + writers.sum::<usize>() + transaction
}

/// The room that a request's caller has for the reply.
pub(crate) fn reply_bytes(request: &proto::Request) -> usize {
    let parts = request.keys.len() + usize::from(request.transaction.is_some());
    parts * request.max_bytes as usize
        + request.listing.as_ref().map_or(0, |it| it.max_bytes as usize)
}

/// The memory that records take.
pub(crate) fn record_bytes(records: &[proto::Record]) -> usize {
    records.iter().map(|it| it.encoded_len() + RECORD_OVERHEAD_BYTES).sum()
}

/// The cause of a failed call, without gRPC's own trimmings.
pub(crate) fn cause(status: &tonic::Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}
