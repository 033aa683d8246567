//! The warning that a TimeRange map is about to run out of shards.

use std::time::Duration;

use jiff::Timestamp;

use super::Transition;
use crate::engine::{SpanSet, spec::Placement};

/// The warning comes one shard's length ahead, but no earlier than this.
const LONGEST_NOTICE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

impl Transition<'_> {
    pub(super) fn watch_coverage(&mut self) {
        let warning = self.coverage_warning();
        if let Some(warning) = &warning
            && self.status.coverage_warning.as_ref() != Some(warning)
        {
            self.warn("CoverageEnding", warning.clone());
        }
        self.status.coverage_warning = warning;
    }

    fn coverage_warning(&mut self) -> Option<String> {
        let shards = &self.status.shards;
        if self.seen.spec.placement != Placement::TimeRange || shards.is_empty() {
            return None;
        }
        let now = self.now.as_second();
        let covered: SpanSet = shards.iter().map(|shard| shard.span()).collect();
        let Some(present) = covered.spans().iter().find(|span| span.contains(now)).copied() else {
            let next = covered.spans().iter().find(|span| span.start > now);
            if let Some(start) = next.and_then(|span| Timestamp::from_second(span.start).ok()) {
                self.has_passed(start, Duration::ZERO);
            }
            return Some(format!("No shard covers the present, so new keys are refused. {REMEDY}"));
        };
        let end = Timestamp::from_second(present.end.checked_add(1)?).ok()?;
        let last = shards.iter().filter(|shard| shard.end == present.end);
        let length = last.map(|shard| shard.span().size()).max()?;
        let notice = Duration::from_secs(length.try_into().unwrap_or(u64::MAX)).min(LONGEST_NOTICE);
        let due = self.has_passed(end.checked_sub(notice).ok()?, Duration::ZERO);
        (due && !self.has_passed(end, Duration::ZERO))
            .then(|| format!("From {end} no shard covers new keys. {REMEDY}"))
    }
}

const REMEDY: &str = "Add shards ahead, for example with shardmap roll.";
