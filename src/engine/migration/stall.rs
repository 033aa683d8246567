//! Every reason why a map needs a person, each with the way out.

use std::collections::BTreeSet;

use crate::engine::{
    SpanSet,
    arrangement::Unresolvable,
    prose::{listed, quoted},
    spec::{Placement, limits::MAX_SHARDS},
    status::{Cause, Quarantine, Step},
};

/// The reason and message of a `Stalled` condition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stall {
    /// Why, in one word.
    pub reason: &'static str,
    /// The cause, and the way out.
    pub message: String,
}

impl Stall {
    /// A stall for `reason`, which must be one CamelCase word.
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub(super) fn would_discard(positions: &SpanSet) -> Self {
        Self::new(
            "WouldDiscardData",
            format!(
                "Positions {positions} would lose their last copy. Cover them with a shard, or \
                 add them to spec.migration.discardRanges."
            ),
        )
    }

    pub(super) fn data_lost(positions: &SpanSet) -> Self {
        Self::new(
            "DataLost",
            format!(
                "The last copy of positions {positions} was on a lost store, and requests for \
                 them fail. Start a node on that store or a backup of it, and run shardmap \
                 recover. Or add them to spec.migration.discardRanges to start them again empty."
            ),
        )
    }

    pub(super) fn store_missing(nodes: &BTreeSet<String>, positions: &SpanSet) -> Self {
        let at_stake = if positions.is_empty() {
            "a recovery needs it".to_owned()
        } else {
            format!("no other node has positions {positions}, so requests for them fail")
        };
        Self::new(
            "StoreMissing",
            format!(
                "The store of {} is not, or not provably, the recorded one, and {at_stake}. Nothing \
                 is deleted. Bring the right one back and the map goes on, or run shardmap recover \
                 to go on from what is there.",
                listed(nodes)
            ),
        )
    }

    pub(super) fn only_stale_copies(nodes: &BTreeSet<String>, positions: &SpanSet) -> Self {
        Self::new(
            "InSyncCopyLost",
            format!(
                "The last copy in sync of positions {positions} is gone, and requests for them \
                 fail. The copy on {} is kept, but may lack the latest writes. Run shardmap recover \
                 to go on from it.",
                listed(nodes)
            ),
        )
    }

    pub(super) fn unseen_stores(nodes: &[String]) -> Self {
        Self::new(
            "StoreMissing",
            format!(
                "The other nodes expect another store on {}, and it may be newer than theirs. Bring \
                 it back and the map goes on. Or run shardmap recover to go on from what is there, \
                 or shardmap declare-lost if it is gone.",
                listed(nodes)
            ),
        )
    }

    pub(super) fn unclaimed_data(node: &str, found: &Quarantine) -> Self {
        let otherwise = match found.cause {
            Cause::Renamed => "start the node with --own-store-only to leave them alone",
            _ => "give the node an empty store",
        };
        let owner = found.owners.first().map(|owner| format!(" ({})", quoted(owner)));
        Self::new(
            "UnclaimedData",
            format!(
                "The store of {node} {}{}, and no other node has those records. Run shardmap \
                 recover to take them over, or {otherwise}.",
                found.cause.phrase(),
                owner.unwrap_or_default()
            ),
        )
    }

    pub(super) fn layout_edited() -> Self {
        Self::new(
            "LayoutEdited",
            "The layout in this status does not match its checksum, so nobody acts on it. Undo \
             the edit. Or delete this ShardMap and apply it again: it adopts what the nodes hold.",
        )
    }

    pub(super) fn endless_shard(id: &str) -> Self {
        Self::new(
            "EndlessShard",
            format!(
                "Shard {id} reaches over a year beyond the calendar, which could add nothing. Go \
                 back to spec.shards, end it at a date, and add the rest of its range to \
                 spec.migration.discardRanges. Then change over."
            ),
        )
    }

    pub(super) fn too_many_partitions() -> Self {
        Self::new(
            "TooManyPartitions",
            format!(
                "A map has at most {MAX_SHARDS} partitions. Set spec.partitions.keep, or lower it."
            ),
        )
    }

    pub(super) fn too_large(bytes: usize, limit: usize) -> Self {
        Self::new(
            "TooLarge",
            format!(
                "During this migration the ShardMap would take {bytes} bytes, and etcd stores \
                 {limit}. Use fewer shards or shorter names, or kubectl apply --server-side."
            ),
        )
    }

    pub(super) fn no_progress(
        step: Step,
        seconds: u32,
        waiting_for: &[String],
        can_roll_back: bool,
        has_stores: bool,
    ) -> Self {
        let revert = if can_roll_back { ", or revert the spec" } else { "" };
        let declare =
            if has_stores { ", or run shardmap declare-lost for a store that is gone" } else { "" };
        Self::new(
            "ProgressDeadlineExceeded",
            format!(
                "{step} has made no progress for {seconds}s, waiting for {}. Bring those nodes \
                 back{revert}{declare}.",
                listed(waiting_for)
            ),
        )
    }

    /// `owner` is the other map's name or UID.
    pub(super) fn foreign_data(node: &str, owner: &str) -> Self {
        Self::new(
            "ForeignData",
            format!(
                "The store of {node} holds the data of another ShardMap or node, {}. Give the node \
                 its own store or an empty one, or name it to shardmap recover to merge that in.",
                quoted(owner)
            ),
        )
    }

    pub(super) fn report_ahead(node: &str, sequence: u64) -> Self {
        Self::new(
            "ReportAhead",
            format!(
                "{node} has reported sequence {sequence}, which this status has not reached: was it \
                 restored from a backup? Nothing moves until that node reports what it holds, or \
                 its report is corrected."
            ),
        )
    }

    pub(super) fn placement_mismatch(used: Placement) -> Self {
        Self::new(
            "PlacementMismatch",
            format!(
                "The nodes hold records that were placed by {used:?}, and serve nothing under \
                 another placement. Delete this ShardMap and create it with placement {used:?}, \
                 or give the nodes empty stores."
            ),
        )
    }

    pub(super) fn layout_mismatch(node: &str) -> Self {
        Self::new(
            "LayoutMismatch",
            format!(
                "The nodes hold a layout that is not the spec's, and serve nothing until it is. \
                 Apply the spec that they last ran, or patch this map with status.held.patch \
                 from the ShardMember of {node}."
            ),
        )
    }
}

impl From<Unresolvable> for Stall {
    fn from(error: Unresolvable) -> Self {
        let reason = match error {
            Unresolvable::Invalid(_) | Unresolvable::Calendar => "InvalidSpec",
            Unresolvable::Ranges(_) => "UnsatisfiableRanges",
            Unresolvable::NoOwner(_) => "NoOwners",
        };
        Self::new(reason, format!("The spec cannot be carried out: {error}."))
    }
}
