//! Holds a batch back under heavy load, so that a node wakes for one full message, not many small.
//!
//! With 100 nodes, a batch of 50 lookups sends about one key to each node that it asks, and waking a
//! node costs as much as dozens of keys do. So while most nodes are still answering one batch, the
//! next waits and grows. That pays only with many nodes and several keys for each.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

/// A batch of fewer messages, or in a map of fewer nodes, holds nothing back.
const WIDE: usize = 16;
/// Nor does any while the nodes owe fewer answers than this each, on average.
const CROWDED: usize = 3;
/// One reply in this many is not waited for, so that the slowest do not set the pace.
const STRAGGLER_IN: usize = 8;
const LONGEST_HOLD: Duration = Duration::from_millis(25);
/// Timers count milliseconds, so a shorter hold would last several times too long.
const SHORTEST_HOLD: Duration = Duration::from_micros(500);

pub(in crate::router) struct Linger {
    hold: watch::Sender<Hold>,
    /// The answers that all nodes owe, one for each key that each was asked.
    owed: AtomicUsize,
}

/// When the next batch may leave.
struct Hold {
    /// When the batch before it left.
    since: Instant,
    until: Instant,
    /// That batch's callers who wait for their answers, and those who have not come back since.
    /// The hold ends early once there are none of either.
    waiting: usize,
    away: usize,
}

/// The size of a batch.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) callers: usize,
    pub(super) questions: usize,
    pub(super) messages: usize,
}

/// A batch on its way.
pub(super) struct Flight<'a> {
    linger: &'a Linger,
    left_at: Instant,
    callers: usize,
    owed: usize,
    /// How many more replies it holds the next batch back for.
    holds_for: usize,
}

impl Linger {
    pub(in crate::router) fn new() -> Self {
        let now = Instant::now();
        let hold = watch::Sender::new(Hold { since: now, until: now, waiting: 0, away: 0 });
        Self { hold, owed: AtomicUsize::new(0) }
    }

    /// Notes that a lookup has joined the next batch.
    pub(super) fn count_arrival(&self) {
        self.hold.send_if_modified(|hold| {
            let is_last = (hold.waiting, hold.away) == (0, 1);
            hold.away = hold.away.saturating_sub(1);
            is_last.then(|| hold.until = Instant::now()).is_some()
        });
    }

    /// Returns once a batch may leave, with most of its time until `deadline` still to spend.
    pub(super) async fn wait(&self, deadline: Instant) {
        let now = Instant::now();
        let latest = now + LONGEST_HOLD.min((deadline - now) / 4);
        let mut holds = self.hold.subscribe();
        loop {
            let until = latest.min(holds.borrow_and_update().until);
            if until - Instant::now() < SHORTEST_HOLD
                || timeout_at(until, holds.changed()).await.is_err()
            {
                return;
            }
        }
    }

    /// Notes that a batch leaves now, in a map of `nodes` nodes.
    pub(super) fn depart(&self, load: Load, nodes: usize) -> Flight<'_> {
        let Load { callers, questions, messages } = load;
        let owed = self.owed.fetch_add(questions, Relaxed) + questions;
        let (left_at, mut holds_for) = (Instant::now(), 0);
        if messages.min(nodes) >= WIDE && owed >= CROWDED * nodes {
            let until = left_at + LONGEST_HOLD;
            self.hold.send_replace(Hold { since: left_at, until, waiting: callers, away: 0 });
            holds_for = messages - messages / STRAGGLER_IN;
        }
        Flight { linger: self, left_at, callers, owed: questions, holds_for }
    }
}

impl Flight<'_> {
    /// Counts a reply to this many questions.
    pub(super) fn count_reply(&mut self, questions: usize) {
        self.owed -= questions;
        self.linger.owed.fetch_sub(questions, Relaxed);
        if self.holds_for == 1 {
            self.release();
        }
        self.holds_for = self.holds_for.saturating_sub(1);
    }

    /// Notes that one of its callers has its answer.
    pub(super) fn count_answer(&self) {
        self.edit_own_hold(|hold| {
            (hold.waiting, hold.away) = (hold.waiting.saturating_sub(1), hold.away + 1);
        });
    }

    fn release(&self) {
        // Callers that shared a batch tend to come back together, if given a moment.
        let moment = if self.callers > 1 { self.left_at.elapsed() / 3 } else { Duration::ZERO };
        self.edit_own_hold(|hold| hold.until = hold.until.min(Instant::now() + moment));
    }

    fn edit_own_hold(&self, edit: impl FnOnce(&mut Hold)) {
        self.linger.hold.send_if_modified(|hold| {
            let before = hold.until;
            if hold.since == self.left_at {
                edit(hold);
            }
            hold.until != before
        });
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.linger.owed.fetch_sub(self.owed, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const NODES: usize = 32;
    const HEAVY: Load = Load { callers: 1, questions: CROWDED * NODES, messages: NODES };

    async fn hold(linger: &Linger) -> Duration {
        let start = Instant::now();
        linger.wait(start + 1000 * MS).await;
        start.elapsed()
    }

    /// How long the next batch waits if this many replies to `load` come after 6 ms.
    async fn hold_behind(load: Load, nodes: usize, replies: usize) -> Duration {
        let linger = Linger::new();
        let mut flight = linger.depart(load, nodes);
        let answer = async {
            sleep(6 * MS).await;
            (0..replies).for_each(|_| flight.count_reply(1));
        };
        tokio::join!(hold(&linger), answer).0
    }

    #[tokio::test(start_paused = true)]
    async fn a_narrow_batch_a_small_map_and_a_light_load_hold_nothing_back() {
        let narrow = Load { messages: WIDE - 1, ..HEAVY };
        for (load, nodes) in [(narrow, NODES), (HEAVY, WIDE - 1), (HEAVY, NODES + 1)] {
            assert_eq!(hold_behind(load, nodes, 0).await, Duration::ZERO);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_heavy_batch_holds_the_next_until_all_but_its_stragglers_have_replied() {
        assert_eq!(hold_behind(HEAVY, NODES, 28).await, 6 * MS);
        assert_eq!(hold_behind(Load { callers: 2, ..HEAVY }, NODES, 28).await, 8 * MS);
        assert_eq!(hold_behind(HEAVY, NODES, 27).await, LONGEST_HOLD);
    }

    #[tokio::test(start_paused = true)]
    async fn a_hold_ends_once_as_many_callers_have_come_as_were_answered() {
        for (back, held_for) in [(1, 12 * MS), (2, 10 * MS)] {
            let linger = Linger::new();
            let mut flight = linger.depart(Load { callers: 3, ..HEAVY }, NODES);
            let come_back = async {
                sleep(9 * MS).await;
                // One caller who missed the batch, and one who is answered early.
                linger.count_arrival();
                flight.count_answer();
                linger.count_arrival();
                (0..NODES).for_each(|_| flight.count_reply(1));
                (0..2).for_each(|_| flight.count_answer());
                sleep(MS).await;
                (0..back).for_each(|_| linger.count_arrival());
            };
            assert_eq!(tokio::join!(hold(&linger), come_back).0, held_for);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_load_is_that_of_the_batches_still_on_their_way() {
        let (linger, half) = (Linger::new(), Load { questions: HEAVY.questions / 2, ..HEAVY });
        linger.depart(half, NODES).count_reply(1);
        let _first = linger.depart(half, NODES);
        assert_eq!(hold(&linger).await, Duration::ZERO);
        let _second = linger.depart(half, NODES);
        assert_eq!(hold(&linger).await, LONGEST_HOLD);
    }

    #[tokio::test(start_paused = true)]
    async fn a_hold_takes_a_quarter_of_the_time_left_at_most() {
        let (linger, start) = (Linger::new(), Instant::now());
        let _flight = linger.depart(HEAVY, NODES);
        linger.wait(start + 8 * MS).await;
        assert_eq!(start.elapsed(), 2 * MS);
    }

    #[tokio::test(start_paused = true)]
    async fn later_batches_do_not_prolong_a_hold_and_earlier_ones_do_not_end_it() {
        let linger = Linger::new();
        let mut earlier = linger.depart(HEAVY, NODES);
        let overtake = async {
            sleep(10 * MS).await;
            let _later = linger.depart(HEAVY, NODES);
            (0..NODES).for_each(|_| earlier.count_reply(1));
        };
        assert_eq!(tokio::join!(hold(&linger), overtake).0, LONGEST_HOLD);
    }
}
