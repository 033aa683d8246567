//! The flags that several verbs share.

mod cluster;
mod daemon;
mod duration;
mod security;

pub use self::{
    cluster::ClusterFlags, daemon::DaemonFlags, duration::seconds, security::SecurityFlags,
};
