//! The pauses of every retry loop: they double, and are jittered so that callers drift apart.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

pub(crate) struct Backoff {
    policy: ExponentialBuilder,
    pauses: ExponentialBackoff,
}

impl Backoff {
    /// The first pause is at most `first`, and none is over `longest`.
    pub(crate) fn new(first: Duration, longest: Duration) -> Self {
        // Jitter makes a pause up to twice as long.
        let policy = ExponentialBuilder::new()
            .with_min_delay(first / 2)
            .with_max_delay(longest / 2)
            .without_max_times()
            .with_jitter();
        Self { policy, pauses: policy.build() }
    }

    pub(crate) fn next_pause(&mut self) -> Duration {
        self.pauses.next().expect("the number of tries has no limit")
    }

    pub(crate) async fn wait(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    /// Starts over from the first pause, after a success.
    pub(crate) fn reset(&mut self) {
        self.pauses = self.policy.build();
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn pauses_grow_to_the_limit_differ_and_start_over() {
        let ms = Duration::from_millis;
        let mut backoff = Backoff::new(ms(10), ms(1000));
        let pauses = (0..100).map(|_| backoff.next_pause()).collect_vec();
        assert!(pauses[0] <= ms(10), "{pauses:?}");
        assert!(pauses[10..].iter().all(|pause| (ms(499)..=ms(1000)).contains(pause)));
        assert!(!pauses[10..].iter().all_equal());
        backoff.reset();
        assert!(backoff.next_pause() <= ms(10));
    }
}
