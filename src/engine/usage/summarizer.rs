//! Turns a meter's readings into reports, away from the requests.

use super::{NamedKey, Reading, pacer::Pacer, summary::Summary, window::Window};
use crate::engine::{
    prose,
    status::{HotKey, Usage},
};

/// Every node and router keeps all the reports of its map, so the nodes share this many slices.
const MAP_SLICES: usize = 20_000;
const FEWEST_SLICES: usize = 24;

/// What a node remembers between readings.
#[derive(Default)]
pub struct Summarizer {
    window: Window,
    summary: Option<Summary>,
    pacer: Option<Pacer>,
    usage: Usage,
    hot_keys: Vec<NamedKey>,
}

impl Summarizer {
    /// Takes a reading, and the room that the store has. True if the [`usage`](Self::usage) should now be
    /// reported.
    pub fn handle_reading(&mut self, reading: Reading, free_bytes: Option<u64>) -> bool {
        let Reading { at, terms, contents, tally, is_counting, starts_over } = reading;
        if starts_over {
            *self = Self::default();
        }
        let seconds = (at - tally.began).as_secs_f64();
        self.window.push(tally, seconds, &terms, self.summary.as_ref());
        self.hot_keys = self.window.hot_keys();

        let summary = &*self.summary.insert(self.window.summary(contents, &terms));
        let slices = (MAP_SLICES / terms.nodes.max(1)).clamp(FEWEST_SLICES, Usage::MAX_SLICES);
        let unnamed = |&NamedKey { position, requests_per_second, .. }| HotKey {
            position,
            requests_per_second,
        };
        let (total, whole) = (summary.total, |figure: f64| figure.round() as u64);
        self.usage = Usage {
            digest: terms.digest.clone(),
            counting: is_counting,
            keys: whole(total.keys),
            bytes: whole(total.bytes),
            size: prose::bytes(total.bytes),
            free_bytes,
            reads_per_second: whole(total.reads),
            writes_per_second: whole(total.writes),
            seconds: if total.requests() > 0.0 { whole(summary.seconds) } else { 0 },
            hot_keys: self.hot_keys.iter().take(Usage::MAX_HOT_KEYS).map(unnamed).collect(),
            slices: summary.slices(slices, &terms),
        };
        let Some(pacer) = &mut self.pacer else {
            self.pacer = Some(Pacer::new(self.usage.clone(), summary.clone(), at));
            return true;
        };
        pacer.admit(&self.usage, summary, terms.nodes, at)
    }

    /// As of the last reading.
    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    /// As of the last reading, the hottest first.
    pub fn hot_keys(&self) -> &[NamedKey] {
        &self.hot_keys
    }
}
