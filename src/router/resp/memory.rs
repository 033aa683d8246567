//! How a router divides its memory budget among its clients.
//!
//! A connection has a little memory of its own, so a small command never waits for another client.
//! Beyond that it borrows what is spare, and makes do with less if nothing is. Only a command that
//! cannot go on without more joins a queue, once, for the most that it may need.

use crate::{
    budget::{Reservation, Share, Usage},
    telemetry::Telemetry,
};

/// What a connection may use for requests, and again for replies, without asking.
pub const OWN_BYTES: usize = 24 << 10;
/// It borrows at least this much, so that a pipeline does not ask for each command.
const STEP_BYTES: usize = 16 << 10;

pub struct Budget {
    /// Requests that read, which must not wait for those that write.
    pub keys: Pool,
    /// Requests that write, until they are acknowledged.
    pub writes: Pool,
    /// Values on their way from the nodes, and replies until the client has taken them.
    pub replies: Pool,
}

pub struct Pool {
    spare: Share,
    queue: Share,
}

impl Budget {
    pub fn new(bytes: usize, telemetry: &Telemetry) -> Self {
        let mut usage = Vec::new();
        let mut pool = |name, sixteenths: [usize; 2]| {
            let [spare, queue] = sixteenths.map(|parts| Share::new(bytes / 16 * parts));
            usage.extend([(name, spare.clone()), (name, queue.clone())]);
            Pool { spare, queue }
        };
        let budget = Self {
            keys: pool("keys", [1, 1]),
            writes: pool("writes", [2, 3]),
            replies: pool("replies", [6, 3]),
        };
        let help = "Bytes of the memory budget that are reserved";
        telemetry.register("router_budget_used_bytes", help, Usage(usage));
        budget
    }
}

/// What one connection has of one pool.
pub struct Allowance<'a> {
    pool: &'a Pool,
    spare: Reservation,
    queued: Reservation,
}

impl<'a> Allowance<'a> {
    pub fn new(pool: &'a Pool) -> Self {
        Self { pool, spare: Reservation::default(), queued: Reservation::default() }
    }

    pub fn bytes(&self) -> usize {
        OWN_BYTES + self.spare.bytes() + self.queued.bytes()
    }

    pub fn is_of(&self, pool: &Pool) -> bool {
        std::ptr::eq(self.pool, pool)
    }

    pub fn has_queued(&self) -> bool {
        self.queued.bytes() > 0
    }

    /// Whether it has borrowed memory that others may be short of.
    pub fn is_in_the_way(&self) -> bool {
        let is_scarce = |share: &Share| share.used() > share.size() / 2;
        self.bytes() > OWN_BYTES && [&self.pool.spare, &self.pool.queue].into_iter().any(is_scarce)
    }

    /// Grows to `bytes`, if that much is spare.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let lacking = bytes.saturating_sub(self.bytes());
        lacking == 0 || self.pool.spare.try_extend(&mut self.spare, lacking.max(STEP_BYTES))
    }

    /// Queues for what it lacks of `bytes`. Give the outcome to [`grant`](Self::grant).
    pub fn queue_for(&mut self, bytes: usize) -> impl Future<Output = Reservation> + use<> {
        // Those who wait must hold nothing that others wait for.
        self.queued = Reservation::default();
        self.pool.queue.reserve(bytes.saturating_sub(self.bytes()))
    }

    pub fn grant(&mut self, queued: Reservation) {
        self.queued = queued;
    }

    /// Gives back what it has beyond `bytes`, and first what others may be queuing for.
    pub fn shrink_to(&mut self, bytes: usize) {
        let borrowed = bytes.saturating_sub(OWN_BYTES);
        self.queued.shrink_to(borrowed.saturating_sub(self.spare.bytes()));
        self.spare.shrink_to(borrowed);
    }
}
