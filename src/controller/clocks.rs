//! The clocks that the controller checks its own against.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use kube::Client;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{api::clock::Clock, engine::clock::OtherClocks};

/// A greater step forward is a jump. Readings of the API server's clock differ by less.
const LONGEST_STEP: SignedDuration = SignedDuration::from_secs(5);
const FIRST_READING: Duration = Duration::from_secs(2);

pub(super) struct Clocks {
    api_server: Clock,
    /// The last time that was reached without a jump, and when that was.
    steady: Mutex<Option<(Timestamp, Instant)>>,
}

impl Clocks {
    pub fn new(api_server: Clock) -> Self {
        Self { api_server, steady: Mutex::default() }
    }

    /// Reads them all the time, so that a standby notices a jump too.
    pub async fn keep(&self, client: &Client) -> Infallible {
        let follow = async {
            loop {
                self.beside(Timestamp::now());
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            never = self.api_server.keep(client) => never,
            never = follow => never,
        }
    }

    /// Gives the API server a moment to tell its time, so that a calendar need not go by one clock.
    pub async fn first_reading(&self) {
        let began = Instant::now();
        while self.beside(Timestamp::now()).is_none() && began.elapsed() < FIRST_READING {
            sleep(FIRST_READING / 100).await;
        }
    }

    /// What they show when the wall clock shows `own`, once the API server has told its time.
    pub fn beside(&self, own: Timestamp) -> Option<OtherClocks> {
        let api_server = self.api_server.nearest_to(own)?;
        Some(OtherClocks::new(api_server, self.without_jumps(own.min(api_server), Instant::now())))
    }

    fn without_jumps(&self, shown: Timestamp, at: Instant) -> Timestamp {
        let mut steady = self.steady.lock();
        let (last, then) = *steady.get_or_insert((shown, at));
        let expected = last.checked_add(at.saturating_duration_since(then)).unwrap_or(last);
        let step = shown.duration_since(expected);
        if step.abs() <= LONGEST_STEP {
            *steady = Some((shown, at));
        }
        if step > LONGEST_STEP { expected } else { shown }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steady_time_follows_drift_but_no_jump_and_resumes_when_the_clock_is_back() {
        let (clocks, start) = (Clocks::new(Clock::new(Default::default())), Instant::now());
        let readings = [(0, 1000), (10, 1012), (20, 9000), (30, 9010), (40, 7), (50, 1052)];
        let steady = readings.map(|(passed, shown)| {
            let shown = Timestamp::from_second(shown).unwrap();
            clocks.without_jumps(shown, start + Duration::from_secs(passed)).as_second()
        });
        assert_eq!(steady, [1000, 1012, 1022, 1032, 7, 1052]);
    }
}
