//! Every reason why `shardmap recover` refuses, each with the way out.

use crate::engine::{SpanSet, spec::Placement};

/// Why a recovery cannot start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each has its message")]
pub enum Unrecoverable {
    #[error("the map is in Immediate mode, and tracks no stores")]
    Immediate,
    #[error("the map has no usable layout yet: see shardmap status")]
    Unsettled,
    #[error("no node doubts its store; name the nodes to bring in sync with their replicas")]
    NothingInDoubt,
    #[error("the map has no node {0:?}")]
    NoSuchNode(String),
    #[error("{0} has not reported: start it, or run shardmap declare-lost")]
    Silent(String),
    #[error("{0} does not report that it can take part: upgrade it, and apply the CRDs")]
    EarlierRelease(String),
    #[error("the store of {0} is missing too: name it as well, bring it back, or declare it lost")]
    LeftOut(String),
    #[error("{0} has the store of {1}: give it back, or name both nodes")]
    Misplaced(String, String),
    #[error("the records of {0} were placed by {1:?}, so they need a map with that placement")]
    OtherPlacement(String, Placement),
    #[error(
        "the server of {0} has several unused stores: delete those that are not wanted, or rename \
         the keys of the right one"
    )]
    Ambiguous(String),
    #[error(
        "{0} held positions {1}, which the map does not cover: add a shard for them, or list them \
         in spec.migration.discardRanges"
    )]
    Uncovered(String, SpanSet),
    #[error(
        "{0} held positions {1}, which another of these stores is to serve, and an Exclusive map \
         cannot merge them: give each node its own store, or name only one"
    )]
    Unmergeable(String, SpanSet),
    #[error(
        "{0} has just taken positions {1} over, and their old holder would delete its copy next: if \
         the service of {0} still has them, name {0}; if not, declare it lost and recover the old holder"
    )]
    Unreleased(String, SpanSet),
}
