//! The time, as far as it can be known when any one clock may be wrong.

use std::ops::RangeInclusive;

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
}

impl Now {
    /// A time that is not in doubt.
    pub fn exactly(time: u64) -> Self {
        Self { earliest: time, latest: time }
    }

    /// Weighs a process's `own` clock against the API server's, which is only known to lie in a
    /// range. If the two differ, the clocks of its `peers` may side with the API server.
    pub fn agreed(own: u64, api_server: RangeInclusive<u64>, peers: Option<u64>) -> Self {
        match [Some(own), peers].into_iter().flatten().find(|time| api_server.contains(time)) {
            Some(time) => Self::exactly(time),
            None => {
                Self { earliest: own.min(*api_server.start()), latest: own.max(*api_server.end()) }
            }
        }
    }
}
