//! The interesting things that a search must come across, or its promises would hold for no reason.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landmark {
    // The controller.
    Migrated,
    RolledBack,
    Struck,
    Adopted,
    Recovered,
    Discarded,
    // A node.
    /// The key's record, by a migration or a recovery.
    Copied,
    /// The same.
    Cleared,
    Quarantined,
    Buried,
    Purged,
    /// A write has overtaken the scan for a filter.
    Overtaken,
    // A write.
    Acknowledged,
    /// A node has refused a router that is behind.
    Fenced,
    Outbid,
    Surveyed,
    /// A write has arrived after its router gave up on it.
    ArrivedLate,
    // A lease.
    /// A write has waited for a subscriber, or for an earlier process's leases.
    Held,
    RuledOut,
    Lapsed,
    // Replication.
    /// A write was acknowledged while a node was left out.
    WroteWithoutOne,
    /// A returning node has stored a record that it had missed.
    CaughtUp,
    /// It has purged one that its primary lacks.
    PurgedStale,
    Admitted,
    /// A retry has found that its write had taken effect.
    Deduplicated,
    OutcomeUnknown,
    Repaired,
    TurnedOn,
    TurnedOff,
}

/// Kept beside the states, so that it does not tell apart any that are alike.
#[derive(Default)]
pub struct Reached(AtomicU32);

impl Reached {
    pub fn mark(&self, landmark: Landmark) {
        self.0.fetch_or(1 << landmark as u32, Relaxed);
    }

    pub fn mark_if(&self, landmark: Landmark, is_reached: bool) {
        if is_reached {
            self.mark(landmark);
        }
    }

    pub fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    pub fn missing(&self, expected: &[Landmark]) -> Vec<Landmark> {
        let reached = self.0.load(Relaxed);
        expected.iter().copied().filter(|&landmark| reached >> landmark as u32 & 1 == 0).collect()
    }
}
