//! How much memory [`advance`](super::advance) may take, told without unfolding a layout.

use itertools::Itertools;

use super::Observation;
use crate::engine::{
    arrangement::{Arrangement, PlacedRing},
    layout::{Name, Segment},
    spec::{NodeSpec, limits::MAX_REPLICAS},
};

/// For each point, a ring while it is built, and the sets of positions that are made from it.
const POINT_BYTES: u128 = 80;
/// An owner's name, in each copy of the arrangement.
const OWNER_BYTES: u128 = 4 * 96;
/// A segment in a list that has just doubled.
const SEGMENT_BYTES: u128 = 2 * size_of::<Segment>() as u128;
/// A holder of a segment, and the span that a recovery notes for it.
const HOLDER_BYTES: u128 = 2 * size_of::<Name>() as u128;

/// An estimate from above, beside the copies of the status. Every valid spec stays under 200 MiB.
/// Only a recovery needs more, or a layout that the controller has not made.
pub fn footprint(seen: &Observation) -> usize {
    let (old, new) = seen.status.arrangements();
    let reports = || seen.members.values().map(|member| &member.report);
    let claimed = reports().filter_map(|report| report.held.as_ref()?.layout.as_ref());
    let stored = [&old, &new].into_iter().chain(claimed).filter_map(|it| it.ring.as_ref());
    let (wanted, replicas) = seen.spec.ring.as_ref().map_or((0, 0), |ring| {
        (points(ring.vnodes, ring.members().iter().map(|node| node.weight)), ring.replicas)
    });
    let rings = stored.chain(&seen.status.ring).map(ring_bytes);
    let shards = seen.spec.partitions.as_ref().map_or(seen.spec.shards.len(), |partitions| {
        old.shards.len() + partitions.ahead as usize + partitions.keep.unwrap_or(0) as usize
    });
    // No more than two layouts are compared at a time.
    let mut bytes = 2 * rings.fold(wanted * POINT_BYTES, u128::max)
        + shards as u128 * u128::from(replicas) * OWNER_BYTES;

    let request = seen.recovery_request.as_ref();
    if request.is_some_and(|it| it.uid == seen.uid && it.sequence == seen.status.sequence) {
        let origins =
            reports().filter_map(|it| Some(&it.quarantine.as_ref()?.origin.as_ref()?.layout));
        let wanted = Arrangement::of(seen.spec).unwrap_or_default();
        let kept = [&old, &new, &wanted].into_iter().chain(origins).unique();
        bytes += 2 * kept.map(unfolded_bytes).sum::<u128>();
    }
    bytes.try_into().unwrap_or(usize::MAX)
}

fn points(vnodes: u32, weights: impl Iterator<Item = u32>) -> u128 {
    let points =
        |weight| u128::from(vnodes) * u128::from(weight) / u128::from(NodeSpec::DEFAULT_WEIGHT);
    weights.map(|weight| points(weight) + 1).sum()
}

fn ring_points(ring: &PlacedRing) -> u128 {
    points(ring.vnodes, ring.nodes.iter().map(|node| node.weight))
}

fn ring_bytes(ring: &PlacedRing) -> u128 {
    ring_points(ring)
        * POINT_BYTES
        * u128::from(ring.replicas).div_ceil(MAX_REPLICAS as u128).max(1)
}

/// What its whole layout takes.
fn unfolded_bytes(arrangement: &Arrangement) -> u128 {
    let of_ring = arrangement.ring.as_ref().map_or(0, |ring| {
        let holders = ring.nodes.len().min(ring.replicas as usize) as u128;
        ring_points(ring) * (SEGMENT_BYTES + holders * HOLDER_BYTES)
    });
    let shards = arrangement.shards.iter().map(|it| (it.span(), it.owners.len()));
    let claims =
        shards.chain(arrangement.exceptions.iter().map(|it| (it.span(), it.holders.len())));
    let bounds = claims.clone().flat_map(|(span, _)| [span.start, span.end]).sorted().collect_vec();
    let of_claims = claims.map(|(span, holders)| {
        let before = bounds.partition_point(|&bound| bound < span.start);
        let pieces = bounds.partition_point(|&bound| bound <= span.end).saturating_sub(before);
        2 * SEGMENT_BYTES + pieces as u128 * holders as u128 * HOLDER_BYTES
    });
    of_ring + of_claims.sum::<u128>()
}
