//! What nodes do so that writes go on while one of them is away.
//!
//! A write goes to the *primary* of its position, the first holder that is in sync. That gives it a
//! version, stores it, and then forwards it to the *followers*: every other holder that writes do not
//! leave out. All of them must be at the same sequence, so a deposed primary can commit nothing.

pub mod compare;

mod completions;
mod detector;
mod doubts;
mod journal;
mod leases;
mod roles;
mod transaction;

pub(super) use self::roles::joined;
pub use self::{
    completions::{Completion, Completions},
    detector::{Detector, PROBE_INTERVAL, Trouble},
    doubts::Doubts,
    journal::{Journal, Link, Ordered, OutcomeUnknown, Proposal},
    leases::{Ask, Leases, PEER_LEASE},
    roles::Route,
    transaction::{Committed, Declined, Draft, Last, NoPrimary, Transaction},
};
