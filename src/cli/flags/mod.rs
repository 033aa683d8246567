//! The flags that several verbs share.

mod address;
mod cluster;
mod daemon;
mod duration;
mod measure;
mod memory;
pub mod proxy;
mod security;

pub use self::{
    address::host_and_port,
    cluster::ClusterFlags,
    daemon::{DaemonFlags, end_log},
    duration::seconds,
    measure::By,
    memory::{memory_budget, rate, size},
    security::{NodeAccessFlags, SecurityFlags},
};
