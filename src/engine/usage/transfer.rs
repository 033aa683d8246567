//! What a change of layout would copy, and how long that would take.

use std::{collections::BTreeMap, time::Duration};

use super::{Amounts, Profile};
use crate::engine::{arrangement::Arrangement, layout::Segments};

/// The copying that leads from one layout to another.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Transfer {
    /// The nodes that gain data.
    pub targets: BTreeMap<String, Intake>,
}

/// What one node would copy in.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Intake {
    /// The data of the ranges that it gains.
    pub amounts: Amounts,
    /// The room that it has, if it has told.
    pub free_bytes: Option<u64>,
}

impl Transfer {
    /// What a node without a rate limit is taken to copy in a second.
    pub const ASSUMED_KEYS: f64 = 40_000.0;
    /// The same, where its values are large.
    pub const ASSUMED_BYTES: f64 = 50.0 * 1024.0 * 1024.0;

    /// From `old`, which is the layout of the profile, to `new`.
    pub fn between(old: &Arrangement, new: &Arrangement, profile: &Profile) -> Self {
        let mut targets = BTreeMap::<String, Intake>::new();
        for (span, from, to) in Segments::of(old).beside(Segments::of(new)) {
            let Some((from, to)) = from.zip(to) else { continue };
            for node in to.iter().filter(|node| !from.contains(node)) {
                targets.entry(node.to_string()).or_default().amounts += profile.within(span);
            }
        }
        targets.retain(|node, intake| {
            intake.free_bytes = profile.usages.get(node).and_then(|usage| usage.free_bytes);
            intake.amounts.bytes > 0.0
        });
        Self { targets }
    }

    /// What all nodes copy.
    pub fn total(&self) -> Amounts {
        self.targets.values().map(|intake| intake.amounts).sum()
    }

    /// The time of the slowest node, and whether the `rate_limit` is what decides it.
    pub fn duration(&self, rate_limit: Option<u64>) -> (Duration, bool) {
        let slowest = |seconds: &dyn Fn(Amounts) -> f64| {
            self.targets.values().map(|intake| seconds(intake.amounts)).fold(0.0, f64::max)
        };
        let free =
            slowest(&|it| (it.keys / Self::ASSUMED_KEYS).max(it.bytes / Self::ASSUMED_BYTES));
        let limited = rate_limit.map_or(0.0, |rate| slowest(&|it| it.bytes / rate as f64));
        (Duration::from_secs(free.max(limited).ceil() as u64), limited > free)
    }
}

impl Intake {
    /// About how much of the store's room it takes. What the node gives up is freed only afterwards.
    pub fn needed_bytes(&self) -> u64 {
        self.amounts.stored_bytes() as u64
    }

    /// Whether the node is known to have less.
    pub fn lacks_room(&self) -> bool {
        self.free_bytes.is_some_and(|free| free < self.needed_bytes())
    }
}
