//! Time cut into numbered periods, by the wall clock of one zone.

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};

use crate::engine::{
    Span,
    spec::{Every, PartitionsSpec, Unit},
};

/// Period 0 starts here, on a Monday that is also the first of a year.
const ORIGIN: DateTime = DateTime::constant(2001, 1, 1, 0, 0, 0, 0);

/// The periods of `spec.partitions`. Where clocks change, one is longer or shorter, or even empty.
#[derive(Clone, Debug)]
pub struct Periods {
    every: Every,
    zone: TimeZone,
}

impl Periods {
    /// `None` if the spec is not valid.
    pub fn of(spec: &PartitionsSpec) -> Option<Self> {
        Some(Self { every: spec.every.parse().ok()?, zone: spec.zone()? })
    }

    /// The number of the period that `time` is in.
    pub fn at(&self, time: Timestamp) -> i64 {
        let local = self.zone.to_datetime(time);
        let units = match self.hours_in_unit() {
            Some(hours) => local.duration_since(ORIGIN).as_secs().div_euclid(hours * 3600),
            None => i64::from(local.year() - ORIGIN.year()) * 12 + i64::from(local.month() - 1),
        };
        // A wall clock that was set back can show a time from before the period has begun.
        let number = units.div_euclid(self.every.count);
        number + i64::from(self.start(number + 1) <= time) - i64::from(self.start(number) > time)
    }

    /// When the period with this number starts.
    pub fn start(&self, number: i64) -> Timestamp {
        let start = self.local_start(number).and_then(|local| self.zone.to_timestamp(local).ok());
        start.unwrap_or(if number < 0 { Timestamp::MIN } else { Timestamp::MAX })
    }

    /// Its seconds.
    pub fn span(&self, number: i64) -> Span {
        Span::new(self.start(number).as_second(), self.start(number + 1).as_second() - 1)
    }

    /// The id of its partition, such as `day-2027-01-09`.
    pub fn name(&self, number: i64) -> String {
        let format = match self.every.unit {
            Unit::Hour => "hour-%Y-%m-%d-%H",
            Unit::Day => "day-%Y-%m-%d",
            Unit::Week => "week-%Y-%m-%d",
            Unit::Month => "month-%Y-%m",
        };
        self.zone.to_datetime(self.start(number)).strftime(format).to_string()
    }

    /// `time` on the zone's wall clock, with its offset.
    pub fn spell(&self, time: Timestamp) -> String {
        time.display_with_offset(self.zone.to_offset(time)).to_string()
    }

    fn local_start(&self, number: i64) -> Option<DateTime> {
        let units = number * self.every.count;
        match self.hours_in_unit() {
            Some(hours) => ORIGIN.checked_add(SignedDuration::try_from_hours(units * hours)?).ok(),
            None => ORIGIN.checked_add(jiff::Span::new().try_months(units).ok()?).ok(),
        }
    }

    fn hours_in_unit(&self) -> Option<i64> {
        match self.every.unit {
            Unit::Hour => Some(1),
            Unit::Day => Some(24),
            Unit::Week => Some(7 * 24),
            Unit::Month => None,
        }
    }
}
