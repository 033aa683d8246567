//! The two ends of a filter subscription: when a router trusts it, and how long a node waits for it.
//!
//! A node sends inserts, its sequence and renewals down one ordered stream. So a router whose lease
//! runs past the end that it had when an event was sent has seen that event.

/// What a router knows of one node's subscription, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Trust<Time> {
    /// When its lease ends, counted from when the router asked for it.
    pub lease_end: Time,
    /// The latest sequence that the node has announced.
    pub announced: u64,
}

impl<Time: Ord> Trust<Time> {
    /// Whether a router at `sequence` may believe that node's filters when they say no.
    pub fn holds(&self, now: Time, sequence: u64) -> bool {
        now < self.lease_end && self.announced <= sequence
    }
}

/// An event that a node has sent to a subscriber, and must not outrun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Debt<Time> {
    /// The event's number in its stream.
    pub event: u64,
    /// When the subscriber's lease ended, as of sending it.
    pub lease_end: Time,
}

impl<Time: Ord> Debt<Time> {
    /// Whether the node may acknowledge the write, or report the sequence, that the event told of.
    pub fn is_settled(&self, confirmed: u64, now: Time) -> bool {
        confirmed >= self.event || now >= self.lease_end
    }
}
