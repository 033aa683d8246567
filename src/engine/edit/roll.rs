//! Time partitions are added ahead of the clock and retired behind it.

use jiff::Timestamp;

use crate::engine::spec::{Bound, Bounds, Placement, ShardSpec, Spec, limits::MAX_SHARDS};
use crate::engine::{Span, SpanSet};

const DAY: i64 = 24 * 60 * 60;

/// The window of time that a map should cover, in Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Roll {
    /// Partitions are added until one covers this second.
    pub until: i64,
    /// Partitions that end before this second are retired. Without it, none is. A key stays at the
    /// position of its first write, so one that was overwritten since goes with them.
    pub since: Option<i64>,
    /// The length of a new partition. Without it, that of the latest one.
    pub seconds: Option<i64>,
}

impl Roll {
    /// Adds partitions like the latest one up to `until`, and retires none.
    pub fn until(until: i64) -> Self {
        Self { until, since: None, seconds: None }
    }
}

/// Why a map cannot be rolled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RollError {
    /// The positions are not seconds.
    #[error("only a map with placement TimeRange has time partitions, not {0:?}")]
    NotTimeRange(Placement),
    /// The controller does it.
    #[error("the map has spec.partitions, so the controller rolls it")]
    HasCalendar,
    /// There is nothing to go on from.
    #[error("the map has no shard yet; write its first partition by hand")]
    NoShards,
    /// The window ends before it starts, or a partition would have no length.
    #[error("the window must not end before it starts, and a partition must last a second or more")]
    EmptyWindow,
    /// The window holds too many partitions.
    #[error(
        "the map would have more than {MAX_SHARDS} shards; use longer partitions or keep fewer"
    )]
    TooManyShards,
    /// A partition would start outside the calendar.
    #[error("position {0} is no date; a TimeRange map counts in Unix seconds")]
    NotADate(i64),
}

/// Adds and retires partitions to match `window`, and adds what is retired to `discardRanges`.
///
/// A new partition takes the latest one's pins and load, and its id with another date.
pub fn roll(spec: &Spec, window: Roll) -> Result<Spec, RollError> {
    if spec.placement != Placement::TimeRange {
        return Err(RollError::NotTimeRange(spec.placement));
    }
    if spec.partitions.is_some() {
        return Err(RollError::HasCalendar);
    }
    if window.since > Some(window.until) || window.seconds.is_some_and(|seconds| seconds < 1) {
        return Err(RollError::EmptyWindow);
    }
    let latest = spec.shards.iter().max_by_key(|shard| (shard.end, shard.start));
    let latest = latest.ok_or(RollError::NoShards)?;

    let mut rolled = spec.clone();
    for partition in partitions_after(latest, window).take(MAX_SHARDS + 1) {
        rolled.shards.push(partition?);
    }
    // A partition may have grown over a hole, so its written end does not tell how new its data is.
    let starts = rolled.shards.iter().map(|shard| shard.start.0);
    let cutoff = starts.filter(|&start| Some(start) <= window.since).max();
    let before = rolled.shards.len();
    rolled.shards.retain(|shard| Some(shard.end.0) >= cutoff);
    let retires = rolled.shards.len() < before;
    if rolled.shards.len() > MAX_SHARDS {
        return Err(RollError::TooManyShards);
    }

    // A domain left behind would stretch the oldest partition back over what was retired.
    let kept = hull(&rolled);
    if let Some(domain) = &mut rolled.domain {
        domain.end = domain.end.max(Bound(kept.end));
        if retires {
            domain.start = domain.start.max(Bound(kept.start));
        }
    }
    let start = |spec: &Spec| spec.domain.map_or(i64::MAX, |d| d.start.0).min(hull(spec).start);
    if start(spec) < start(&rolled) {
        let retired = Span::new(start(spec), start(&rolled) - 1);
        let discarded = spec.migration.discard_ranges.iter().map(Bounds::span);
        let discarded: SpanSet = discarded.chain([retired]).collect();
        rolled.migration.discard_ranges = discarded.spans().iter().map(|&s| s.into()).collect();
    }
    Ok(rolled)
}

/// Skips those that would be retired at once, however long ago the map was last rolled.
fn partitions_after(
    latest: &ShardSpec,
    window: Roll,
) -> impl Iterator<Item = Result<ShardSpec, RollError>> {
    let seconds = window.seconds.map_or(latest.span().size() as i128, i128::from);
    let next = i128::from(latest.end.0) + 1;
    let overdue = window.since.map_or(0, |since| (i128::from(since) - next).max(0) / seconds);
    let starts = (overdue..).map(move |index| next + index * seconds);
    starts.take_while(move |&start| start <= window.until.into()).map(move |start| {
        let end = i64::try_from(start + seconds - 1).unwrap_or(i64::MAX);
        let span = Span::new(start as i64, end);
        let id = dated(&latest.id, span)?;
        Ok(ShardSpec { id, start: Bound(span.start), end: Bound(span.end), ..latest.clone() })
    })
}

/// `id` with the start of `span`, in UTC, in place of the date or number that it ends with.
fn dated(id: &str, span: Span) -> Result<String, RollError> {
    let start = Timestamp::from_second(span.start).map_err(|_| RollError::NotADate(span.start))?;
    let is_whole = |unit: i64| span.start % unit == 0 && span.size().is_multiple_of(unit as u128);
    let format = match () {
        () if is_whole(DAY) => "%Y-%m-%d",
        () if is_whole(60) => "%Y-%m-%d-%H%M",
        () => "%Y-%m-%d-%H%M%S",
    };
    // An id that is only a date would be rewritten by kustomize.
    let prefix = match id.trim_end_matches(|c: char| c.is_ascii_digit() || "-_./".contains(c)) {
        "" => "from",
        prefix => prefix,
    };
    Ok(format!("{prefix}-{}", start.strftime(format)))
}

/// From the first position of any shard to the last.
fn hull(spec: &Spec) -> Span {
    let spans = || spec.shards.iter().map(ShardSpec::span);
    let start = spans().map(|span| span.start).min().unwrap_or(i64::MAX);
    Span::new(start, spans().map(|span| span.end).max().unwrap_or(i64::MIN))
}
