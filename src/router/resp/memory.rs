//! How a router divides its memory budget among its clients.
//!
//! A connection has a little memory of its own, so a small command never waits for another client.
//! Beyond that it borrows what is spare, and makes do with less if nothing is. Only a command that
//! cannot go on without more joins a queue, once, for the most that it may need.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::Notify;

use crate::{
    budget::{Reservation, Share, Usage},
    telemetry::Telemetry,
};

/// What a connection may use for requests, and again for replies, without asking.
pub const OWN_BYTES: usize = 24 << 10;
/// About what a write takes while it is under way, beside its key and value.
pub const WRITE_BYTES: usize = 3 << 10;
/// It borrows at least this much, so that a pipeline does not ask for each command.
const STEP_BYTES: usize = 16 << 10;
/// A quarter of what is spare is kept for connections that want no more than this.
const MODEST_BYTES: usize = 256 << 10;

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
    turnstile: Turnstile,
}

/// Lets one caller at a time wait for the queue's share: the oldest and the newest in turn. In strict
/// order, a newcomer would have to outlast every client before it that never reads.
#[derive(Default)]
struct Turnstile {
    free: Notify,
    is_newest_next: AtomicBool,
}

struct Turn<'a>(&'a Turnstile);

impl Turnstile {
    fn new() -> Self {
        let turnstile = Self::default();
        turnstile.free.notify_one();
        turnstile
    }

    async fn enter(&self) -> Turn<'_> {
        self.free.notified().await;
        Turn(self)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Turnstile { free, is_newest_next } = self.0;
        if is_newest_next.fetch_not(Relaxed) { free.notify_last() } else { free.notify_one() }
    }
}

impl Budget {
    pub fn new(bytes: usize, telemetry: &Telemetry) -> Self {
        let mut usage = Vec::new();
        let mut pool = |name, sixteenths: [usize; 2]| {
            let [spare, queue] = sixteenths.map(|parts| Share::new(bytes / 16 * parts));
            usage.extend([(name, spare.clone()), (name, queue.clone())]);
            Pool { spare, queue, turnstile: Turnstile::new() }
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
        if lacking == 0 {
            return true;
        }
        let spare = &self.pool.spare;
        let may_borrow = bytes <= MODEST_BYTES || spare.used() + lacking <= spare.size() / 4 * 3;
        may_borrow && spare.try_extend(&mut self.spare, lacking.max(STEP_BYTES))
    }

    /// Queues for what it lacks of `bytes`. Give the outcome to [`grant`](Self::grant).
    pub fn queue_for(&mut self, bytes: usize) -> impl Future<Output = Reservation> + use<'a> {
        // Those who wait must hold nothing that others wait for.
        self.queued = Reservation::default();
        let (pool, lacking) = (self.pool, bytes.saturating_sub(self.bytes()));
        async move {
            let _turn = pool.turnstile.enter().await;
            pool.queue.reserve(lacking).await
        }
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

#[cfg(test)]
mod tests {
    use futures::{StreamExt, poll, stream::FuturesUnordered};

    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn greedy_connections_leave_spare_memory_to_modest_ones() {
        let budget = Budget::new(96 * MIB, &Telemetry::default());
        let borrow = |bytes| {
            let mut allowance = Allowance::new(&budget.replies);
            allowance.try_grow(OWN_BYTES + bytes).then_some(allowance)
        };
        let greedy = Vec::from_iter(std::iter::from_fn(|| borrow(MIB)));
        let modest = Vec::from_iter(std::iter::from_fn(|| borrow(MIB / 8)));
        assert_eq!((greedy.len(), modest.len()), (27, 72));
        assert!(Allowance::new(&budget.replies).try_grow(OWN_BYTES));
    }

    #[tokio::test]
    async fn the_queue_serves_its_oldest_and_its_newest_in_turn() {
        let budget = Budget::new(16 * MIB, &Telemetry::default());
        let queue = |number| {
            let grant = Allowance::new(&budget.replies).queue_for(16 * MIB);
            async move { (number, grant.await) }
        };
        let first = queue(0).await;
        let mut others: FuturesUnordered<_> = (1..=6).map(queue).collect();
        assert!(poll!(others.next()).is_pending());
        drop(first);
        assert_eq!(others.map(|(number, _)| number).collect::<Vec<_>>().await, [1, 6, 2, 5, 3, 4]);
    }
}
