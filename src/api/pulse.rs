//! What the probes make of a watch.
//!
//! A node or a router serves without the API server, but cannot start without it. So an outage must
//! fail neither probe: only a watch that is dead while lists are answered promptly does.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::collection::Object;
use crate::telemetry::{Check, Telemetry};

/// One silent watch may be one bad connection.
const FATAL_SILENCES: u32 = 2;
/// Far longer than any deadline, so the watch's task has ended or hangs.
const STUCK_AFTER: Duration = Duration::from_secs(300);
const UNREADY_AFTER: Duration = Duration::from_secs(5);
const UNHEALTHY_AFTER: Duration = Duration::from_secs(60);

/// What a daemon is worth while the watch is down.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// It goes on with what it last saw.
    ToStart,
    /// Nothing, and a standby may do better.
    Always,
}

pub(crate) struct Pulse {
    kind: String,
    need: Need,
    state: Mutex<State>,
}

struct State {
    last_beat: Instant,
    has_listed: bool,
    down_since: Option<Instant>,
    /// How many watches in a row have fallen silent, with no other failure between.
    silences: u32,
    is_dead: bool,
}

impl Pulse {
    pub(crate) fn of<K: Object>(telemetry: &Telemetry, need: Need) -> Arc<Self> {
        let now = Instant::now();
        let state = State {
            last_beat: now,
            has_listed: false,
            down_since: None,
            silences: 0,
            is_dead: false,
        };
        telemetry.add_check(Self { kind: K::kind(&()).into(), need, state: state.into() })
    }

    pub(super) fn beat(&self) {
        self.update(|_| {});
    }

    pub(super) fn listed(&self) {
        self.update(|it| (it.has_listed, it.is_dead) = (true, it.silences >= FATAL_SILENCES));
    }

    pub(super) fn opened(&self) {
        self.update(|it| it.down_since = None);
    }

    /// The watch has brought a change, or has ended in good order.
    pub(super) fn delivered(&self) {
        self.update(|it| (it.silences, it.is_dead) = (0, false));
    }

    pub(super) fn fell_silent(&self) {
        self.update(|it| {
            it.silences += 1;
            it.down_since.get_or_insert(it.last_beat);
        });
    }

    pub(super) fn excuse_silences(&self) {
        self.update(|it| it.silences = 0);
    }

    /// A list has failed, or a watch was refused or cut off. A new process would fare no better.
    pub(super) fn failed(&self) {
        self.update(|it| {
            (it.silences, it.is_dead) = (0, false);
            it.down_since.get_or_insert(it.last_beat);
        });
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        state.last_beat = Instant::now();
        change(&mut state);
    }

    fn down_for(&self, limit: Duration) -> Option<String> {
        let down = self.state.lock().down_since.filter(|_| self.need == Need::Always)?.elapsed();
        (down > limit)
            .then(|| format!("the watch of {}s has been down for {} s", self.kind, down.as_secs()))
    }
}

impl Check for Pulse {
    fn unready(&self) -> Option<String> {
        if !self.state.lock().has_listed {
            return Some(format!("it has yet to list {}s", self.kind));
        }
        self.down_for(UNREADY_AFTER)
    }

    fn unhealthy(&self) -> Option<String> {
        let State { is_dead, last_beat, .. } = *self.state.lock();
        if is_dead {
            Some(format!("the watch of {}s is dead, though the API server lists them", self.kind))
        } else if last_beat.elapsed() > STUCK_AFTER {
            Some(format!("the watch of {}s has stopped", self.kind))
        } else {
            self.down_for(UNHEALTHY_AFTER)
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::api::ShardMap;

    fn watching(need: Need) -> (Telemetry, Arc<Pulse>) {
        let telemetry = Telemetry::default();
        telemetry.set_ready(true);
        let pulse = Pulse::of::<ShardMap>(&telemetry, need);
        assert_eq!(probes(&telemetry), (true, false));
        pulse.listed();
        pulse.opened();
        (telemetry, pulse)
    }

    fn probes(telemetry: &Telemetry) -> (bool, bool) {
        (telemetry.is_healthy(), telemetry.is_ready())
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_outage_fails_the_probes_of_a_controller_only() {
        for (need, is_fine) in [(Need::ToStart, true), (Need::Always, false)] {
            let (telemetry, pulse) = watching(need);
            pulse.fell_silent();
            for _ in 0..100 {
                advance(Duration::from_secs(80)).await;
                pulse.failed();
                assert_eq!(probes(&telemetry), (is_fine, is_fine));
            }
            pulse.listed();
            pulse.opened();
            assert_eq!(probes(&telemetry), (true, true));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_watch_is_dead_only_while_lists_are_answered() {
        let (telemetry, pulse) = watching(Need::ToStart);
        for is_healthy in [true, false, false] {
            pulse.fell_silent();
            pulse.listed();
            assert_eq!(probes(&telemetry), (is_healthy, true));
        }
        pulse.failed();
        assert_eq!(probes(&telemetry), (true, true));
    }

    #[tokio::test(start_paused = true)]
    async fn the_silences_of_a_server_that_is_slow_to_list_do_not_add_up() {
        let (telemetry, pulse) = watching(Need::ToStart);
        for _ in 0..5 {
            pulse.fell_silent();
            pulse.excuse_silences();
            pulse.listed();
            assert_eq!(probes(&telemetry), (true, true));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_tries_nothing_is_unhealthy_until_it_is_dropped() {
        let (telemetry, pulse) = watching(Need::ToStart);
        advance(STUCK_AFTER * 2).await;
        assert!(!telemetry.is_healthy());
        drop(pulse);
        assert!(telemetry.is_healthy());
    }
}
