//! A router's half of the protocol.

pub mod scan;

mod change;
mod lookup;
mod subscription;
mod write;

pub use self::{
    change::{Change, next_version_time, outbid},
    lookup::{Found, Lookup, Purpose, ReplicaSelector, newest},
    subscription::{Lapsed, RENEWAL_INTERVAL, Subscription, Update},
    write::{Round, Write},
};
