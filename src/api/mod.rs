//! The Kubernetes resources, and the source of `crds/`.

#![allow(clippy::duplicated_attributes, reason = "printer columns may share a type")]

mod backoff;
pub(crate) mod call;
pub(crate) mod clock;
pub(crate) mod collection;
mod crd;
pub(crate) mod follow;
mod map;
mod member;
pub(crate) mod pulse;
pub(crate) mod reporter;
pub(crate) mod watch;

pub use self::{
    backoff::watch_backoff,
    crd::crds,
    map::ShardMap,
    member::{MemberSpec, ShardMember},
};

/// The annotation by which a StatefulSet lets the ShardMap of that name scale it.
pub const MAP_ANNOTATION: &str = "shardmap.dev/map";
