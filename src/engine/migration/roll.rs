//! When a calendar rolls. The rest of the migration sees only a spec with shards.

use std::{cmp, time::Duration};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::{Observation, Stall, Transition, Wanted, start::json_size};
use crate::engine::{
    arrangement::{Arrangement, PlacedShard, Resolved},
    calendar::{Periods, expand, only_in, ring_digest, with_shards},
    prose::listed,
    spec::{Approval, PartitionsSpec, ShardSpec, Spec, limits::MAX_SHARDS},
    status::Calendar,
};

/// How soon to look again while the API server's time is unknown, or holds a roll back.
const CLOCK_RETRY: Duration = Duration::from_secs(10);
/// Clocks that differ by less are not worth a word.
const NOTABLE_SKEW: SignedDuration = SignedDuration::from_mins(1);
/// A shard that reaches this far beyond the calendar was meant to have no end.
const ENDLESS: SignedDuration = SignedDuration::from_hours(366 * 24);

/// What `spec.partitions` comes to in one observation.
pub(super) struct Dated {
    /// With shards in place of the partitions.
    spec: Spec,
    partitions: PartitionsSpec,
    periods: Periods,
    /// What gives those shards.
    calendar: Calendar,
    /// The same before a roll that is due. It stays in force until the roll has started.
    unrolled: Option<Calendar>,
    retired_before: Option<i64>,
    /// The time to add partitions for.
    pub(super) present: Timestamp,
    /// Why these shards must not be aimed for.
    pub(super) fault: Option<Stall>,
}

impl Dated {
    /// `None` unless the spec is valid and has partitions.
    pub(super) fn of(seen: &Observation) -> Option<Self> {
        let partitions = seen.spec.partitions.clone().filter(|_| seen.spec.validate().is_ok())?;
        let periods = Periods::of(&partitions)?;
        let (present, transition) = (seen.present(), Transition::new(seen, None));
        let of = |spec, calendar, retired_before| Self {
            spec,
            partitions,
            periods: periods.clone(),
            calendar,
            unrolled: None,
            retired_before,
            present,
            fault: None,
        };
        // The nodes' layout is adopted as it is. What is due follows as a roll.
        if let Some(layout) = transition.latest_claim().and_then(|(_, held)| held.layout.as_ref()) {
            let owned = layout.shards.iter().filter(|shard| !shard.owners.is_empty());
            let spec = with_shards(seen.spec, owned.map(ShardSpec::from).collect());
            return Some(of(spec, first_calendar(seen.spec, layout.shards.clone()), None));
        }
        let calendar = transition.calendar_in_force(present);
        let (spec, retired_before) = expand(seen.spec, &periods, &calendar);
        let mut dated = of(spec, calendar, retired_before);
        dated.roll_if_due(seen);
        dated.fault = dated.find_fault(seen);
        Some(dated)
    }

    /// `seen`, as if its user had listed the shards.
    pub(super) fn observe<'a>(dated: Option<&'a Self>, seen: &Observation<'a>) -> Observation<'a> {
        let Some(Self { spec, calendar, .. }) = dated else { return seen.clone() };
        // A line of the calendar is shorter than the shard that it stands for.
        let overhead_bytes = seen.overhead_bytes + json_size(calendar).max(json_size(&spec.shards));
        Observation { spec, overhead_bytes, ..seen.clone() }
    }

    /// Half of the time that `ahead` covers.
    pub(super) fn notice(&self) -> Duration {
        let (periods, now) = (&self.periods, self.periods.at(self.present));
        let ahead = periods.start(now + i64::from(self.partitions.ahead));
        ahead.duration_since(periods.start(now)).unsigned_abs() / 2
    }

    /// Only a map at rest rolls, so a roll never changes the target of a migration.
    fn roll_if_due(&mut self, seen: &Observation) {
        let (status, period) = (seen.status, |time: Option<_>| time.map(|it| self.periods.at(it)));
        let added_as_of = Some(self.present);
        let retired_as_of = seen.earliest().or(self.calendar.retired_as_of);
        let is_due = period(added_as_of) != period(self.calendar.added_as_of)
            || period(retired_as_of) != period(self.calendar.retired_as_of);
        let is_at_rest = || {
            status.migration.is_none()
                && status.recovery.is_none()
                && Resolved::of(&self.spec)
                    .is_ok_and(|it| it.digest == status.arrangement().digest())
        };
        if is_due && is_at_rest() {
            let rolled = Calendar { added_as_of, retired_as_of, ..self.calendar.clone() };
            (self.spec, self.retired_before) = expand(seen.spec, &self.periods, &rolled);
            // A roll needs no approval, unless it is the first to apply `keep` to data that was adopted
            // or recovered.
            if self.calendar.retired_as_of.is_some() || self.retired_before.is_none() {
                self.spec.migration.approval = Approval::Automatic;
            }
            self.unrolled = Some(std::mem::replace(&mut self.calendar, rolled));
        }
    }

    fn find_fault(&self, seen: &Observation) -> Option<Stall> {
        let (periods, shards) = (&self.periods, &self.spec.shards);
        let horizon = periods.span(periods.at(self.present) + i64::from(self.partitions.ahead)).end;
        let is_endless = |shard: &&ShardSpec| {
            shard.end.0.saturating_sub(horizon.max(shard.start.0)) > ENDLESS.as_secs()
        };
        // Once a map has changed over, such a shard is only a partition of a longer `every`.
        let is_changing_over = seen.status.calendar.is_none() && !seen.status.is_new();
        match shards.iter().find(is_endless).filter(|_| is_changing_over) {
            Some(shard) => Some(Stall::endless_shard(&shard.id)),
            None => (shards.len() > MAX_SHARDS).then(Stall::too_many_partitions),
        }
    }
}

impl Observation<'_> {
    /// The earliest that any clock shows, once the API server's is known.
    fn earliest(&self) -> Option<Timestamp> {
        self.other_clocks.map(|others| self.now.min(others.api_server).min(others.steady))
    }

    /// Of the controller's time and the API server's, the one that has not jumped: the nearer to the
    /// last roll.
    fn present(&self) -> Timestamp {
        let api_server = self.other_clocks.map_or(self.now, |others| others.api_server);
        let last = self.status.calendar.as_ref().and_then(|calendar| calendar.added_as_of);
        cmp::min_by_key(api_server, self.now, |time| {
            last.map(|last| time.duration_since(last).abs())
        })
    }
}

fn first_calendar(spec: &Spec, partitions: Vec<PlacedShard>) -> Calendar {
    Calendar { partitions, ring_digest: ring_digest(spec), ..Calendar::default() }
}

impl Transition<'_> {
    /// The stored calendar, started from what the stores hold if it does not describe that.
    fn calendar_in_force(&self, present: Timestamp) -> Calendar {
        let status = self.seen.status;
        let mut calendar = status.calendar.clone().unwrap_or_else(|| Calendar {
            added_as_of: Some(present),
            retired_as_of: self.seen.earliest(),
            ..first_calendar(self.seen.spec, status.arrangements().0.shards)
        });
        if status.migration.is_none() {
            // It may have been stored while every clock was ahead.
            let earliest = self.seen.earliest().unwrap_or(self.seen.now);
            calendar.retired_as_of = calendar.retired_as_of.map(|stored| stored.min(earliest));
        }
        if status.is_new() {
            // Stores from a backup are recovered into the partitions that they had, however old.
            let origins = self.seen.members.keys().filter_map(|node| self.origin_of(node));
            let latest = origins.max_by_key(|origin| origin.sequence);
            calendar.partitions = latest.map(|it| it.layout.shards.clone()).unwrap_or_default();
            calendar.retired_as_of = calendar.retired_as_of.filter(|_| latest.is_none());
        } else if status.migration.is_none()
            && Arrangement::of_shards(calendar.partitions.clone()).digest() != status.digest
        {
            calendar.partitions.clone_from(&status.shards);
        }
        calendar
    }

    /// Stores the calendar that goes with what was decided.
    pub(super) fn keep_calendar(&mut self, wanted: &Wanted) {
        let Some(dated) = self.dated else {
            // An invalid calendar is a slip, which must not cost the map its record.
            self.status.calendar.take_if(|_| self.seen.spec.partitions.is_none());
            return;
        };
        let is_migrating = self.status.migration.is_some();
        let mut calendar = dated.calendar.clone();
        let wanted = wanted.as_ref().ok();
        if let Some(settled) = wanted.filter(|it| !is_migrating && it.digest == self.status.digest)
        {
            calendar.partitions.clone_from(&settled.arrangement.shards);
            calendar.ring_digest = ring_digest(self.seen.spec);
            calendar.retired_before = dated.retired_before;
        } else if let Some(begun) =
            wanted.filter(|_| is_migrating && self.seen.status.migration.is_none())
        {
            self.announce_roll(&begun.arrangement);
        } else if let Some(unrolled) = &dated.unrolled {
            calendar = unrolled.clone();
        }
        if dated.fault.is_none() || self.status.calendar.is_some() {
            self.status.calendar = Some(calendar);
        }
        self.await_next_roll(dated);
    }

    fn announce_roll(&mut self, target: &Arrangement) {
        let ids = |these, those| listed(only_in(these, those).map(|shard| &shard.id));
        let (old, new) = (&self.seen.status.shards, &target.shards);
        let changes = [("Adding", ids(new, old)), ("Retiring", ids(old, new))];
        let changes = changes.iter().filter(|(_, ids)| !ids.is_empty());
        let note = changes.map(|(verb, ids)| format!("{verb} {ids}.")).join(" ");
        if !note.is_empty() {
            self.inform("Rolling", note);
        }
    }

    fn await_next_roll(&mut self, Dated { periods, present, partitions, .. }: &Dated) {
        let next = periods.start(periods.at(*present) + 1);
        self.recheck_in(next.duration_since(*present).unsigned_abs());
        if self.status.migration.is_none() {
            self.notes.push(format!("The next roll is due at {}.", periods.spell(next)));
        }
        let Some((earliest, others)) = self.seen.earliest().zip(self.seen.other_clocks) else {
            return self.recheck_in(CLOCK_RETRY);
        };
        let latest = self.seen.now.max(others.api_server);
        if periods.at(earliest) < periods.at(latest) {
            self.recheck_in(CLOCK_RETRY);
            if partitions.keep.is_some() && latest.duration_since(earliest) > NOTABLE_SKEW {
                self.notes.push(CLOCKS_DISAGREE.to_owned());
            }
        }
    }
}

const CLOCKS_DISAGREE: &str = "The controller's clock has jumped or differs from the API server's, \
    so partitions are retired late. Once both are right, restart the controller.";
