//! Shows how far one pass has come, and keeps it to its rate.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep_until};

use super::TransferFlags;
use crate::cli::output;

/// Without a terminal, it prints a line this often.
const LINE_INTERVAL: Duration = Duration::from_secs(5);
/// A page has what the limits allow in this part of a second.
const PAGES_PER_SECOND: f64 = 10.0;
const BAR: &str = "{msg} {wide_bar} {human_pos} of about {human_len} keys, {eta} left";
const SPINNER: &str = "{msg} {spinner} {human_pos} keys";

/// The most that one page should have.
#[derive(Clone, Copy)]
pub struct Portion {
    pub keys: usize,
    pub bytes: usize,
}

pub struct Progress {
    bar: ProgressBar,
    keys_per_second: f64,
    bytes_per_second: f64,
    /// When the last page began, or was paid for if that is later.
    paid_until: Instant,
    shown_at: Instant,
}

impl Progress {
    /// For a pass that has `done` so many keys in an earlier run.
    pub fn new(name: &'static str, flags: &TransferFlags, done: u64) -> Self {
        let rate = |limit: u64| if limit == 0 { f64::INFINITY } else { limit as f64 };
        Self {
            bar: ProgressBar::no_length().with_message(name).with_position(done),
            keys_per_second: rate(flags.max_keys_per_second.map_or(0, Into::into)),
            bytes_per_second: rate(flags.max_bytes_per_second),
            paid_until: Instant::now(),
            shown_at: Instant::now(),
        }
    }

    pub fn portion(&self) -> Portion {
        let share = |rate: f64, most| ((rate / PAGES_PER_SECOND) as usize).clamp(1, most);
        Portion {
            keys: share(self.keys_per_second, 1000),
            bytes: share(self.bytes_per_second, 2 << 20),
        }
    }

    /// Waits until the limits allow the next page.
    pub async fn advance(&mut self, keys: usize, bytes: usize, total: Option<u64>) {
        let (bar, done) = (&self.bar, self.bar.position() + keys as u64);
        if let Ok(style) = ProgressStyle::with_template(total.map_or(SPINNER, |_| BAR)) {
            bar.set_style(style);
        }
        bar.set_length(total.unwrap_or(0).max(done));
        bar.set_position(done);
        if bar.is_hidden() && self.shown_at.elapsed() >= LINE_INTERVAL {
            let total = total.map(|total| format!(" of about {}", total.max(done)));
            output::note(&format!("{} {done}{} keys", bar.message(), total.unwrap_or_default()));
            self.shown_at = Instant::now();
        }
        let seconds =
            (keys as f64 / self.keys_per_second).max(bytes as f64 / self.bytes_per_second);
        self.paid_until = Instant::now().max(self.paid_until + Duration::from_secs_f64(seconds));
        sleep_until(self.paid_until).await;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
