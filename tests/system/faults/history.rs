//! What the clients did, and whether the store could rightly have answered so.
//!
//! A read may return a write that began before the read ended, unless another write began after
//! that one was acknowledged and was itself acknowledged before the read began. A write that was
//! never acknowledged may take effect at any later time. Every key starts out deleted.
//!
//! A value with a TTL reads as "not found" once that has run out, and not before.

use std::fmt;
use std::time::Duration;

use itertools::Itertools;

/// How far apart the times of two routers may be.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// One command. Its times count from the start of the run, on the test's own clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operation {
    pub key: u64,
    pub router: usize,
    pub action: Action,
    pub ttl: Option<Duration>,
    /// Whether its router may not have learned the time yet, which lets keys live longer.
    pub is_in_doubt: bool,
    pub start: Duration,
    /// When it was answered, unless it failed.
    pub end: Option<Duration>,
}

/// `None` is a delete, or "not found". No two puts have the same value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Write(Option<u64>),
    Read(Option<u64>),
}

/// A read that no write explains, with the writes of its key.
pub struct WrongAnswer {
    read: Operation,
    writes: Vec<Operation>,
}

pub fn wrong_answers(history: &[Operation]) -> Vec<WrongAnswer> {
    let mut wrong = Vec::new();
    for operations in history.iter().copied().into_group_map_by(|each| each.key).into_values() {
        let (writes, reads): (Vec<_>, Vec<_>) =
            operations.into_iter().partition(|each| matches!(each.action, Action::Write(_)));
        let unexplained = reads.into_iter().filter(|read| !is_explained(read, &writes));
        wrong.extend(unexplained.map(|read| WrongAnswer { read, writes: writes.clone() }));
    }
    wrong.sort_by_key(|wrong| wrong.read.start);
    wrong
}

fn is_explained(read: &Operation, writes: &[Operation]) -> bool {
    let (Action::Read(found), Some(read_end)) = (read.action, read.end) else { return true };
    let acknowledged = writes.iter().filter(|write| write.end.is_some_and(|end| end < read.start));
    // Whatever had ended by this time is overwritten.
    let cutoff = acknowledged.map(|write| write.start).max();
    let explains = |write: &Operation| {
        let may_be_dead = write.ttl.is_some_and(|ttl| write.start + ttl <= read_end + CLOCK_SLACK);
        let is_dead = !(write.is_in_doubt || read.is_in_doubt)
            && write
                .ttl
                .zip(write.end)
                .is_some_and(|(ttl, end)| end + ttl + CLOCK_SLACK < read.start);
        (write.action == Action::Write(found) && !is_dead || found.is_none() && may_be_dead)
            && write.start <= read_end
            && write.end.is_none_or(|end| Some(end) >= cutoff)
    };
    found.is_none() && cutoff.is_none() || writes.iter().any(explains)
}

impl fmt::Display for WrongAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let writes = self.writes.iter().sorted_by_key(|write| write.start);
        writeln!(f, "{:?} after", self.read)?;
        let earlier = writes.filter(|write| Some(write.start) <= self.read.end);
        earlier.tail(8).try_for_each(|write| writeln!(f, "    {write:?}"))
    }
}

mod tests {
    use super::{Action::*, *};

    const FAILED: u64 = u64::MAX;

    /// The one value that has a TTL, of 10 seconds.
    const BRIEF: Option<u64> = Some(10);

    fn accepts(history: &[(Action, u64, u64)]) -> bool {
        let operation = |&(action, start, end)| Operation {
            key: 0,
            router: 0,
            action,
            ttl: (action == Write(BRIEF)).then_some(Duration::from_secs(10)),
            is_in_doubt: false,
            start: Duration::from_secs(start),
            end: (end != FAILED).then(|| Duration::from_secs(end)),
        };
        wrong_answers(&history.iter().map(operation).collect_vec()).is_empty()
    }

    #[test]
    fn the_checker_refuses_lost_stale_revived_invented_and_early_values() {
        let (first, second) = ((Write(Some(1)), 0, 1), (Write(Some(2)), 2, 3));
        assert!(!accepts(&[first, (Read(None), 4, 5)]));
        assert!(!accepts(&[first, second, (Read(Some(1)), 4, 5)]));
        assert!(!accepts(&[first, (Write(None), 2, 3), (Read(Some(1)), 4, 5)]));
        assert!(!accepts(&[(Write(None), 0, 1), second, (Read(None), 4, 5)]));
        assert!(!accepts(&[first, (Read(Some(9)), 4, 5)]));
        assert!(!accepts(&[(Read(Some(2)), 0, 1), second]));
    }

    #[test]
    fn the_checker_accepts_either_of_two_writes_that_overlap() {
        for found in [Some(1), Some(2)] {
            assert!(accepts(&[
                (Write(Some(1)), 0, 3),
                (Write(Some(2)), 1, 2),
                (Read(found), 4, 5)
            ]));
        }
        for found in [None, Some(1)] {
            assert!(accepts(&[(Write(Some(1)), 0, 3), (Read(found), 1, 2)]));
        }
    }

    #[test]
    fn a_value_must_last_for_its_ttl_and_then_leave_nothing_behind() {
        let (older, brief) = ((Write(Some(1)), 0, 1), (Write(BRIEF), 2, 3));
        let may_read = |found, at| accepts(&[older, brief, (Read(found), at, at)]);
        assert_eq!([9, 12, 16].map(|at| may_read(BRIEF, at)), [true, true, false]);
        assert_eq!([9, 12, 16].map(|at| may_read(None, at)), [false, true, true]);
        assert!(!may_read(Some(1), 16));
        assert!(!accepts(&[brief, (Write(Some(2)), 4, 5), (Read(None), 16, 17)]));
    }

    #[test]
    fn a_failed_write_may_take_effect_at_any_later_time_and_excuses_nothing_else() {
        let (failed, later) = ((Write(Some(1)), 2, FAILED), (Write(Some(2)), 4, 5));
        assert!(accepts(&[failed, (Read(None), 3, 4)]));
        assert!(accepts(&[failed, later, (Read(Some(1)), 6, 7), (Read(Some(2)), 8, 9)]));
        assert!(accepts(&[later, (Read(None), 6, FAILED)]));
        assert!(!accepts(&[failed, later, (Read(None), 6, 7)]));
        assert!(!accepts(&[(Read(Some(1)), 0, 1), failed]));
    }
}
