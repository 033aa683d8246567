//! What a node and a router say to each other about filters.
//!
//! A router may believe its copy of a node's filter only while it holds a lease. In return, the node
//! acknowledges a write only once the router has confirmed the new key, or its lease is over.
//!
//! Inserts and renewals come down one ordered stream. So a router that hears of a renewal has also
//! heard of every insert before it.

use std::time::Duration;

use bytes::Bytes;

use crate::engine::{Span, filter::KeyHash};

/// From a router to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Message {
    /// Asks for a filter over a span, under an id of the router's choice.
    Follow(u64, Span),
    /// It no longer wants the filter with this id.
    Unfollow(u64),
    /// Asks for a lease. The number comes back in [`Event::Renewed`].
    Renew(u64),
    /// It believes no filter any more, so the node need not wait for it.
    Release,
}

/// From a node to a router, which confirms each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// The sequence that the node acts on.
    Sequence(u64),
    /// The lease that was asked for under this number is granted.
    Renewed(u64),
    /// The same, but only for as long as the node's own leases let it answer reads.
    RenewedFor(u64, Duration),
    /// New keys, each with the id of its filter.
    Inserts(Vec<(u64, KeyHash)>),
    /// A copy of the filter with this id follows, in place of any that is unfinished. It may lack
    /// the inserts after this event.
    Snapshot(u64),
    /// The next part of that copy.
    Chunk {
        /// In the filter format.
        data: Bytes,
        /// Whether it is the last part.
        last: bool,
    },
}

/// A router's right to believe one node's filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lease<Time> {
    /// When it ends, counted from when the router asked for it.
    pub lease_end: Time,
    /// The latest sequence that the node has announced.
    pub announced: u64,
}

impl<Time: Ord> Lease<Time> {
    /// Whether a router at `sequence` may believe that node's filters when they say no.
    ///
    /// A node at a later sequence may have handed a range over, and so miss its new keys.
    pub fn holds(&self, now: Time, sequence: u64) -> bool {
        now < self.lease_end && self.announced <= sequence
    }
}

/// An event that a subscriber has yet to confirm.
#[deprecated = "`node::Subscribers` keeps track of these"]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Debt<Time> {
    /// The event's number in its stream.
    pub event: u64,
    /// When the subscriber's lease ended, as of sending it.
    pub lease_end: Time,
}

#[allow(deprecated)]
impl<Time: Ord> Debt<Time> {
    /// Whether the event is confirmed, or the lease is over.
    pub fn is_settled(&self, confirmed: u64, now: Time) -> bool {
        confirmed >= self.event || now >= self.lease_end
    }
}
