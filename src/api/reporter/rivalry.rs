//! Decides which of two processes that report as one node gives way.
//!
//! One overwritten report proves nothing: the member may have been restored, or edited. Both
//! processes write theirs again, and the one with the weaker claim stops first.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::engine::status::Report;

/// Overwrites that lie further apart belong to separate contests.
const QUIET: Duration = Duration::from_secs(5);
const FEWEST_OVERWRITES: u32 = 3;
/// How long each claim holds out. The weakest outlasts a process whose store was just taken over,
/// which stops by itself.
const WEAK: Duration = Duration::from_secs(3);
const TIED: Duration = Duration::from_secs(9);
const STRONG: Duration = Duration::from_secs(15);
/// A process changes its mark only when it opens a store.
const REMEMBERED: usize = 16;

/// What tells the reports of two processes apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Mark {
    address: Option<String>,
    store_id: String,
    epoch: Option<u64>,
}

impl Mark {
    fn of(report: &Report) -> Self {
        let epoch = report.watermark.as_ref().map(|watermark| watermark.epoch);
        Self { address: report.address.clone(), store_id: report.store_id.clone(), epoch }
    }
}

pub(super) struct Rivalry {
    /// Who was reporting when this process started.
    predecessor: Option<Mark>,
    /// The watch may still bring earlier reports of this process.
    own: VecDeque<Mark>,
    contest: Option<Contest>,
}

struct Contest {
    began: Instant,
    last: Instant,
    overwrites: u32,
}

impl Rivalry {
    pub(super) fn new(found: Option<&Report>) -> Self {
        Self { predecessor: found.map(Mark::of), own: VecDeque::new(), contest: None }
    }

    pub(super) fn note_own(&mut self, report: &Report) {
        let mark = Mark::of(report);
        self.own.retain(|other| *other != mark);
        self.own.push_front(mark);
        self.own.truncate(REMEMBERED);
    }

    /// Whether another process has written `found`, after this one has reported.
    pub(super) fn is_rival(&self, found: &Report) -> bool {
        !self.own.is_empty() && !found.store_id.is_empty() && !self.own.contains(&Mark::of(found))
    }

    /// Counts that `theirs` has replaced `ours`. `recorded` is the store that the map expects.
    pub(super) fn must_yield(
        &mut self,
        ours: &Report,
        theirs: &Report,
        recorded: Option<&str>,
        now: Instant,
    ) -> bool {
        self.contest.take_if(|contest| now - contest.last > QUIET);
        let contest = self.contest.get_or_insert(Contest { began: now, last: now, overwrites: 0 });
        (contest.last, contest.overwrites) = (now, contest.overwrites + 1);

        let (ours, theirs) = (Mark::of(ours), Mark::of(theirs));
        let has_data = |mark: &Mark| recorded == Some(&mark.store_id);
        let patience = match (has_data(&ours), has_data(&theirs)) {
            (true, false) => return false,
            (false, true) => WEAK,
            // An agent has no address until it serves. A copy of its folder must not wear it down.
            _ if ours.address.is_some() && theirs.address.is_none() => return false,
            _ if ours.address.is_none() && theirs.address.is_some() => WEAK,
            _ if self.predecessor.as_ref() == Some(&theirs) => WEAK,
            _ if ours > theirs => TIED,
            _ => STRONG,
        };
        contest.overwrites >= FEWEST_OVERWRITES && now - contest.began >= patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(address: &str, store: &str) -> Report {
        Report { address: Some(address.into()), ..Report::new("uid", store, 1) }
    }

    /// After how many overwrites, `apart` seconds apart, it gives way.
    fn yields(
        ours: &Report,
        theirs: &Report,
        is_newcomer: bool,
        recorded: Option<&str>,
        apart: u64,
    ) -> Option<u64> {
        let (mut rivalry, start) = (Rivalry::new(is_newcomer.then_some(theirs)), Instant::now());
        let at = |count| start + Duration::from_secs(count * apart);
        (0..100).find(|&count| rivalry.must_yield(ours, theirs, recorded, at(count)))
    }

    #[test]
    fn the_recorded_store_stays_whoever_came_first() {
        let (right, wrong) = (report("b:1", "right"), report("a:1", "wrong"));
        for is_newcomer in [false, true] {
            assert_eq!(yields(&right, &wrong, is_newcomer, Some("right"), 1), None);
            assert_eq!(yields(&wrong, &right, is_newcomer, Some("right"), 1), Some(3));
        }
    }

    #[test]
    fn between_equal_stores_the_newcomer_goes_and_else_still_one_of_them() {
        let (a, b) = (report("a:1", "same"), report("b:1", "same"));
        for recorded in [None, Some("same")] {
            assert_eq!(yields(&a, &b, true, recorded, 1), Some(3));
            assert_eq!(yields(&b, &a, false, recorded, 1), Some(9));
            assert_eq!(yields(&a, &b, false, recorded, 1), Some(15));
        }
    }

    #[test]
    fn one_that_serves_never_gives_way_to_one_that_has_yet_to() {
        let serving = report("a:1", "same");
        let waiting = Report { address: None, ..serving.clone() };
        for is_newcomer in [false, true] {
            assert_eq!(yields(&serving, &waiting, is_newcomer, Some("same"), 1), None);
            assert_eq!(yields(&waiting, &serving, is_newcomer, Some("same"), 1), Some(3));
        }
    }

    #[test]
    fn rare_overwrites_and_its_own_late_reports_are_no_contest() {
        let (a, b) = (report("a:1", "a"), report("b:1", "b"));
        assert_eq!(yields(&a, &b, true, Some("b"), 6), None);

        let mut rivalry = Rivalry::new(Some(&b));
        assert!(!rivalry.is_rival(&b));
        rivalry.note_own(&a);
        rivalry.note_own(&report("a:1", "emptied"));
        assert!(rivalry.is_rival(&b) && !rivalry.is_rival(&a));
    }
}
