//! Checks a daemon's wall clock against the API server's, so that no single clock is believed.
//!
//! What another clock showed is carried forward on the monotonic clock. So it outlives an outage,
//! and a jump of the wall clock shows at once.

use std::{
    convert::Infallible,
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::{Client, client::Body};
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{sleep, timeout};

use crate::{
    engine::clock::{Now, are_alike},
    retry::Backoff,
};

const TICK: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(5);
const REFRESH: Duration = Duration::from_secs(60);
/// For a reading that was slow to come, or that the wall clock disagrees with.
const EARLY_REFRESH: Duration = Duration::from_secs(5);
/// A `Date` header is cut to whole seconds.
const RESOLUTION_MS: u64 = 1000;
/// Clocks that are kept in step still differ a little.
const TOLERANCE_MS: u64 = 250;
/// The monotonic clock may gain or lose one part in this many.
const DRIFT: u64 = 10_000;

pub(crate) struct Clock {
    started: Instant,
    api_server: ArcSwapOption<Reading>,
    /// What the peers' clocks showed at `started`, or 0.
    peers: AtomicU64,
    /// 1 while the wall clock disagrees with the API server's.
    skewed: Gauge,
}

/// One answer of the API server.
struct Reading {
    date: u64,
    round_trip: Duration,
    received: Instant,
}

impl Clock {
    pub(crate) fn new(skewed: Gauge) -> Self {
        let (api_server, peers) = Default::default();
        Self { started: Instant::now(), api_server, peers, skewed }
    }

    /// Bounds on the present time, without a lock. They are wide open until the API server has
    /// answered once.
    pub(crate) fn now(&self) -> Now {
        let at = Instant::now();
        let own = wall_clock();
        match self.range(at) {
            Some(range) => Now::agreed(own, range, self.peers(at)),
            None => Now { earliest: 0, latest: u64::MAX, likeliest: own },
        }
    }

    /// Of the times that the API server's clock may show, the nearest to `time`.
    pub(crate) fn nearest_to(&self, time: Timestamp) -> Option<Timestamp> {
        let [least, most] = <[_; 2]>::from(self.range(Instant::now())?.into_inner())
            .map(|millis| Timestamp::from_millisecond(millis.try_into().ok()?).ok());
        Some(time.clamp(least?, most?))
    }

    /// Takes what peers' clocks showed, each with when it was received. It keeps the median of those
    /// that agree with the API server, or else of those that agree with the wall clock. Returns
    /// whether there were any.
    pub(crate) fn hear(&self, peers: impl IntoIterator<Item = (u64, Instant)>) -> bool {
        let (at, own) = (Instant::now(), wall_clock());
        let Some(range) = self.range(at) else { return false };
        let heard = peers.into_iter().map(|(time, then)| time.saturating_add(millis(at - then)));
        let (mut times, others): (Vec<_>, Vec<_>) = heard.partition(|time| range.contains(time));
        // A peer that was right before still is, though it is silent now.
        if times.is_empty() && !self.peers(at).is_some_and(|time| range.contains(&time)) {
            times.extend(others.into_iter().filter(|&time| are_alike(own, time)));
        }
        times.sort_unstable();
        let Some(median) = times.get(times.len() / 2) else { return false };
        self.peers.store(median.saturating_sub(millis(at - self.started)), Relaxed);
        true
    }

    /// Returns once the API server has told the time.
    pub(crate) async fn set(&self, client: &Client) {
        let mut backoff = Backoff::new(TICK / 4, TICK);
        while let Err(error) = self.read(client).await {
            tracing::warn!(%error, "cannot read the API server's clock; trying again");
            backoff.wait().await;
        }
    }

    /// Keeps the reading fresh, and tells operators when the wall clock disagrees with it.
    pub(crate) async fn keep(&self, client: &Client) -> Infallible {
        loop {
            match self.api_server.load_full() {
                None => self.set(client).await,
                Some(last) if last.is_stale() => {
                    if let Err(error) = self.read(client).await {
                        tracing::debug!(%error, "cannot read the API server's clock");
                    }
                }
                Some(_) => {}
            }
            self.report();
            sleep(TICK).await;
        }
    }

    fn peers(&self, at: Instant) -> Option<u64> {
        let at_start = Some(self.peers.load(Relaxed)).filter(|&time| time > 0);
        at_start.map(|time| time + millis(at - self.started))
    }

    fn range(&self, at: Instant) -> Option<RangeInclusive<u64>> {
        self.api_server.load().as_ref().map(|reading| reading.range(at))
    }

    async fn read(&self, client: &Client) -> anyhow::Result<()> {
        let asked = Instant::now();
        let request = http::Request::get("/version").body(Body::empty())?;
        let response = timeout(DEADLINE, client.send(request)).await??;
        let received = Instant::now();
        let date = response.headers().get(http::header::DATE);
        let date = date.ok_or_else(|| anyhow::anyhow!("its answer has no Date header"))?;
        let date = DateTimeParser::new().parse_timestamp(date)?.as_millisecond().try_into()?;
        let reading = Reading { date, round_trip: received - asked, received };
        self.api_server.store(Some(Arc::new(reading)));
        Ok(())
    }

    fn report(&self) {
        let Some(reading) = self.api_server.load_full() else { return };
        let skew = reading.skew();
        match (self.skewed.set(skew.is_some().into()), skew) {
            (0, Some(ahead_ms)) => tracing::warn!(
                ahead_ms,
                "this host's clock disagrees with the API server's, so data may expire late"
            ),
            (1, None) => tracing::info!("this host's clock agrees with the API server's again"),
            _ => {}
        }
    }
}

impl Reading {
    /// What the API server's clock may show `at` a later moment.
    fn range(&self, at: Instant) -> RangeInclusive<u64> {
        let age = millis(at - self.received);
        let (least, margin) = (self.date + age, TOLERANCE_MS + age / DRIFT);
        least.saturating_sub(margin)..=least + RESOLUTION_MS + millis(self.round_trip) + margin
    }

    /// How far the wall clock lies beyond the range, unless it is within.
    fn skew(&self) -> Option<i64> {
        let (range, own) = (self.range(Instant::now()), wall_clock());
        let nearest = own.clamp(*range.start(), *range.end());
        own.checked_signed_diff(nearest).filter(|&skew| skew != 0)
    }

    fn is_stale(&self) -> bool {
        let is_doubtful = millis(self.round_trip) > TOLERANCE_MS || self.skew().is_some();
        self.received.elapsed() > if is_doubtful { EARLY_REFRESH } else { REFRESH }
    }
}

/// This host's own clock, unchecked, in Unix milliseconds.
pub(crate) fn wall_clock() -> u64 {
    Timestamp::now().as_millisecond().max(0).unsigned_abs()
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_MS: u64 = 3_600_000;

    fn reading(date: u64) -> Reading {
        Reading { date, round_trip: Duration::from_millis(40), received: Instant::now() }
    }

    #[test]
    fn a_reading_moves_with_the_monotonic_clock_and_widens_with_age() {
        let reading = reading(5000);
        assert_eq!(reading.range(reading.received), 4750..=6290);
        let later = reading.range(reading.received + Duration::from_millis(HOUR_MS));
        assert_eq!(later, HOUR_MS + 4750 - 360..=HOUR_MS + 6290 + 360);
    }

    #[test]
    fn nothing_has_expired_before_the_first_reading() {
        assert_eq!(Clock::new(Gauge::default()).now().earliest, 0);
    }

    #[test]
    fn only_peers_that_agree_with_the_api_server_replace_a_wrong_wall_clock() {
        let (clock, right) = (Clock::new(Gauge::default()), wall_clock() - 2 * HOUR_MS);
        clock.api_server.store(Some(Arc::new(reading(right))));
        let heard = Instant::now();
        assert!(!clock.hear([(wall_clock() + HOUR_MS, heard)]));
        assert!(clock.hear([(wall_clock(), heard)]));
        assert!(clock.now().earliest + HOUR_MS < clock.now().latest);

        assert!(clock.hear([wall_clock(), right + 500, wall_clock()].map(|time| (time, heard))));
        assert!(!clock.hear([(wall_clock(), heard)]));
        let now = clock.now();
        assert_eq!(now, Now::exactly(now.latest));
        assert!(now.latest < right + HOUR_MS);
    }
}
