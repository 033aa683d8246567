//! The gRPC contract between routers and nodes, and the tokens and TLS that guard their ports.

pub(crate) mod address;
mod convert;
mod lease;
pub mod security;

use prost::Message;

pub use self::address::listen;
use self::{proto::node_client::NodeClient, security::Security};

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

pub(crate) type Client = NodeClient<security::Channel>;

/// A client of the node at `host:port`. It connects on first use.
pub(crate) fn client(security: &Security, address: &str) -> Result<Client, security::Error> {
    Ok(NodeClient::new(security.channel(address)?).max_decoding_message_size(MAX_REPLY_BYTES))
}

/// The memory that the writes of a request take.
pub(crate) fn write_bytes(request: &proto::Request) -> usize {
    let records = request.writes.iter().map(|it| it.encoded_len() + RECORD_OVERHEAD_BYTES);
    records.chain(request.writers.iter().map(|name| name.len() + size_of::<String>())).sum()
}

/// The cause of a failed call, without gRPC's own trimmings.
pub(crate) fn cause(status: &tonic::Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}
