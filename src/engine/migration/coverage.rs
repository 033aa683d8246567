//! The warning that a TimeRange map is about to run out of shards.

use std::time::Duration;

use jiff::Timestamp;

use super::{Dated, Transition};
use crate::engine::{spec::Placement, status::Condition};

/// Without a calendar, the warning comes one shard's length ahead, but no earlier than this.
const LONGEST_NOTICE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

impl Transition<'_> {
    pub(super) fn watch_coverage(&mut self) {
        let warning = self.coverage_warning();
        if let Some(warning) = &warning
            && self.status.coverage_warning.as_ref() != Some(warning)
        {
            self.warn(Condition::COVERAGE_ENDING, warning.clone());
        }
        self.status.coverage_warning = warning;
    }

    fn coverage_warning(&mut self) -> Option<String> {
        let shards = &self.status.shards;
        if self.seen.spec.placement != Placement::TimeRange || shards.is_empty() {
            return None;
        }
        let (now, remedy) = match self.dated {
            Some(dated) => {
                (dated.present, "A roll is overdue: the Ready condition says what it waits for.")
            }
            None => (self.seen.now, "Set spec.partitions, or add shards ahead with shardmap roll."),
        };
        // Routers go by the API server's time, whichever clock the calendar follows.
        let theirs = self.dated.and(self.seen.other_clocks).map(|others| others.api_server);
        let now =
            theirs.filter(|it| self.status.covered_until(it.as_second()).is_none()).unwrap_or(now);
        let until = |time: Timestamp| Duration::try_from(time.duration_since(now)).ok();
        let Some(last) = self.status.covered_until(now.as_second()) else {
            let starts = shards.iter().filter_map(|shard| Timestamp::from_second(shard.start).ok());
            if let Some(wait) = starts.filter_map(until).min() {
                self.recheck_in(wait);
            }
            return Some(format!("No shard covers the present, so new keys are refused. {remedy}"));
        };
        let end = Timestamp::from_second(last.checked_add(1)?).ok()?;
        let length = shards.iter().filter(|it| it.end == last).map(|it| it.span().size()).max()?;
        let notice = Duration::from_secs(length.try_into().unwrap_or(u64::MAX)).min(LONGEST_NOTICE);
        let (notice, left) = (self.dated.map_or(notice, Dated::notice), until(end)?);
        self.recheck_in(if left > notice { left - notice } else { left });
        (left <= notice).then(|| format!("From {end} no shard covers new keys. {remedy}"))
    }
}
