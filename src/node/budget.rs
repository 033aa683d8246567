//! How a node divides its memory budget, so that no kind of work can starve another.

use crate::{
    budget::{Share, Usage},
    telemetry::Telemetry,
};

pub(super) struct Budget {
    /// Lookups of small records, until their replies have left.
    pub(super) lookups: Share,
    /// The same for large ones.
    pub(super) values: Share,
    /// Writes, until they are stored.
    pub(super) writes: Share,
    /// With replication, writes until every holder has them. This and the next take the place of
    /// `writes`: two primaries must not wait for one share to store each other's records.
    pub(super) led: Share,
    /// Records that a primary has forwarded, until they are stored.
    pub(super) forwarded: Share,
    /// Pages for nodes that copy from this one, until they have left.
    pub(super) scans: Share,
    /// Pages that this one copies. Two nodes that copy from each other must not wait for one share.
    pub(super) copies: Share,
}

impl Budget {
    pub(super) fn new(bytes: usize, telemetry: &Telemetry) -> Self {
        let named = ["lookups", "values", "writes", "scans", "copies"];
        let named = named.map(|name| (name, Share::new(bytes / named.len())));
        let help = "Bytes of the memory budget that are reserved";
        let [led, forwarded] = [(); 2].map(|()| Share::new(bytes / named.len() / 2));
        let mut usage = named.to_vec();
        usage.splice(2..2, [&led, &forwarded].map(|share| ("writes", share.clone())));
        telemetry.register("node_budget_used_bytes", help, Usage(usage));
        let [lookups, values, writes, scans, copies] = named.map(|(_, share)| share);
        Self { lookups, values, writes, led, forwarded, scans, copies }
    }
}
