//! The time, as far as it can be known when any one clock may be wrong.

use std::{ops::RangeInclusive, time::Duration};

use jiff::Timestamp;

/// Two clocks that differ by no more than this show the same time.
const ALIKE_MS: u64 = 1000;

/// Bounds on the present, in Unix milliseconds. They are equal while the clocks agree.
///
/// An expiry is set from the latest and judged by the earliest, so doubt only ever lets a key live
/// longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Now {
    /// It is no earlier than this.
    pub earliest: u64,
    /// It is no later than this.
    pub latest: u64,
    /// What most clocks show, for where one time has to be picked: the position of a new key.
    pub likeliest: u64,
}

impl Now {
    /// A time that is not in doubt.
    pub fn exactly(time: u64) -> Self {
        Self { earliest: time, latest: time, likeliest: time }
    }

    /// The same bounds, when so much more time has passed.
    pub(crate) fn after(self, passed: Duration) -> Self {
        let later = |time: u64| time.saturating_add(passed.as_millis() as u64);
        let Self { earliest, latest, likeliest } = self;
        Self { earliest: later(earliest), latest: later(latest), likeliest: later(likeliest) }
    }

    /// Weighs a process's `own` clock against the API server's, which is only known to lie in a
    /// range. If the two differ, the clocks of its `peers` may side with the API server.
    ///
    /// Peers that side with the process leave the doubt, since they may run on the same host.
    pub fn agreed(own: u64, api_server: RangeInclusive<u64>, peers: Option<u64>) -> Self {
        let mut witnesses = [Some(own), peers].into_iter().flatten();
        if let Some(time) = witnesses.find(|time| api_server.contains(time)) {
            return Self::exactly(time);
        }
        let (earliest, latest) = (own.min(*api_server.start()), own.max(*api_server.end()));
        let is_seconded = peers.is_some_and(|time| are_alike(own, time));
        Self { earliest, latest, likeliest: if is_seconded { own } else { latest } }
    }
}

/// Whether two clocks show the same time.
pub(crate) fn are_alike(one: u64, other: u64) -> bool {
    one.abs_diff(other) <= ALIKE_MS
}

/// What the controller checks its own clock against, before it retires a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OtherClocks {
    /// The API server's time.
    pub api_server: Timestamp,
    /// The time if no clock has jumped forward since the controller started. This tells a jump that
    /// both have made, as they do on one host.
    pub steady: Timestamp,
}

impl OtherClocks {
    /// Clocks that show these times.
    pub fn new(api_server: Timestamp, steady: Timestamp) -> Self {
        Self { api_server, steady }
    }
}
