//! Why a request fails, and which failures are worth another try.

use crate::engine::{
    position::NotAnInteger,
    protocol::{Unroutable, View},
    record::{MAX_KEY_BYTES, MAX_VALUE_BYTES},
};

/// Why a request failed. None of these means "not found".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The key is too long.
    #[error("the key has {0} bytes, and the limit is {MAX_KEY_BYTES}")]
    KeyTooLong(usize),
    /// The value is too long.
    #[error("the value has {0} bytes, and the limit is {MAX_VALUE_BYTES}")]
    ValueTooLong(usize),
    /// The key has no position in this map.
    #[error(transparent)]
    Key(#[from] NotAnInteger),
    /// Only the writer knows where a new key goes.
    #[error("in an ExplicitRange map a new key needs a position: use SHARDMAP.SETAT")]
    NeedsPosition,
    /// The writer gave a position, and the key gives another.
    #[error("in this map a key decides its own position, and this key's is {0}")]
    WrongPosition(i64),
    /// No node holds the position.
    #[error(transparent)]
    Unroutable(#[from] Unroutable),
    /// A node that had to answer did not, up to the deadline.
    #[error("node {node:?} did not answer: {cause}")]
    Node {
        /// Its name.
        node: String,
        /// What happened on the last try.
        cause: String,
    },
    /// With replication, a primary may have taken the write, and no try has shown whether it did.
    #[error("outcome unknown: {0}")]
    OutcomeUnknown(String),
    /// The map moves no data.
    #[error(
        "the ShardMap's migration.mode is Immediate, which has no nodes to route to: routers need \
         a map that was created with Acknowledged"
    )]
    Immediate,
    /// The map is for services.
    #[error(
        "the ShardMap's migration.handover is Exclusive, so its nodes are no stores: look its \
         owners up with shardmap agent"
    )]
    Exclusive,
    /// The Tokio runtime that carried the request was shut down.
    #[error("the router's runtime has stopped")]
    Stopped,
}

impl Error {
    pub(super) fn node(node: &str, cause: impl Into<String>) -> Self {
        Self::Node { node: node.to_owned(), cause: cause.into() }
    }

    /// Whether the same request, which failed under `view`, may work in a moment.
    pub(super) fn is_retryable(&self, view: &View) -> bool {
        match self {
            Self::Node { .. } | Self::Stopped => true,
            Self::Unroutable(Unroutable::Lost(_)) => false,
            Self::Unroutable(Unroutable::TooFewInSync(_)) => true,
            Self::Unroutable(_) => view.is_migrating(),
            _ => false,
        }
    }
}
