//! The crate's back-off, in the form that kube's watches take.

use std::time::Duration;

use kube::runtime::utils;

use crate::retry::Backoff;

const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// The pauses between the tries of a watch that fails. None is over `longest`.
#[doc(hidden)]
pub fn watch_backoff(longest: Duration) -> impl utils::Backoff {
    WatchBackoff(Backoff::new(FIRST_PAUSE, longest))
}

struct WatchBackoff(Backoff);

impl Iterator for WatchBackoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(self.0.next_pause())
    }
}

impl utils::Backoff for WatchBackoff {
    fn reset(&mut self) {
        self.0.reset();
    }
}
