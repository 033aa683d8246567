//! The flags that several verbs share.

mod cluster;
mod daemon;
mod duration;
mod memory;
pub mod proxy;
mod security;

pub use self::{
    cluster::ClusterFlags,
    daemon::{DaemonFlags, end_log},
    duration::seconds,
    memory::{memory_budget, rate},
    security::SecurityFlags,
};
