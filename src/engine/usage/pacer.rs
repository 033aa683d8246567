//! When a summary is worth a write to the API server, which every node and router then receives.

use std::time::{Duration, Instant};

use super::{meter::INTERVAL, summary::Summary, window::LARGE_CHANGE};
use crate::engine::status::Usage;

/// After a large change, each small one waits this many times as long as the one before.
const SLOWDOWN: u32 = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const NOTABLE_CHANGE: f64 = 0.1;
const NOTABLE_WAIT: Duration = Duration::from_secs(60);
/// Beyond a burst of this many reports from each, all nodes together send four in a second.
const BURST: u32 = 4;
const GAP_PER_NODE: Duration = Duration::from_millis(250);
/// Others write to the same disk, and must not make an idle node report.
const NOTABLE_ROOM: u64 = 64 << 20;

/// The last report, and what the next has to wait for.
pub(super) struct Pacer {
    usage: Usage,
    summary: Summary,
    reported_at: Instant,
    patience: Duration,
    /// When the whole burst is free again.
    rested_at: Instant,
}

impl Pacer {
    pub fn new(usage: Usage, summary: Summary, now: Instant) -> Self {
        Self { usage, summary, reported_at: now, patience: INTERVAL, rested_at: now }
    }

    /// Whether to report `usage` now.
    pub fn admit(&mut self, usage: &Usage, summary: &Summary, nodes: usize, now: Instant) -> bool {
        let change =
            summary.change_of_load(&self.summary).max(summary.change_of_data(&self.summary));
        let is_large = change >= LARGE_CHANGE
            || usage.counting != self.usage.counting
            || has_room_changed(self.usage.free_bytes, usage.free_bytes);
        let wait = match change {
            _ if is_large => Duration::ZERO,
            NOTABLE_CHANGE.. => self.patience.min(NOTABLE_WAIT),
            _ if self.usage == (Usage { free_bytes: self.usage.free_bytes, ..usage.clone() }) => {
                return false;
            }
            _ => self.patience,
        };
        let gap = GAP_PER_NODE * nodes as u32;
        if now < self.reported_at + wait || now + gap * (BURST - 1) < self.rested_at {
            return false;
        }
        *self = Self {
            patience: if is_large { INTERVAL } else { LONGEST_WAIT.min(self.patience * SLOWDOWN) },
            rested_at: self.rested_at.max(now) + gap,
            ..Self::new(usage.clone(), summary.clone(), now)
        };
        true
    }
}

fn has_room_changed(was: Option<u64>, is: Option<u64>) -> bool {
    match was.zip(is) {
        Some((was, is)) => {
            was.abs_diff(is) > NOTABLE_ROOM.max((was.max(is) as f64 * LARGE_CHANGE) as u64)
        }
        None => was != is,
    }
}
