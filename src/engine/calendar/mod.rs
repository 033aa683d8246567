//! The shards that `spec.partitions` stands for.
//!
//! They follow from the spec and the [`Calendar`] in the status, and never from the clock. So they
//! hold still while a migration runs, and change only when a roll moves the calendar's times on.

mod periods;

use std::collections::HashSet;

use itertools::Itertools;
use jiff::Timestamp;

pub use self::periods::Periods;
use super::{
    Span, SpanSet,
    arrangement::{PlacedShard, placed_ring},
    digest,
    ranges::GapPolicy,
    spec::{Bounds, Handover, PartitionsSpec, ShardSpec, Spec, limits::MAX_COUNT},
    status::Calendar,
};

/// `spec` with the shards that its `partitions` come to, and with leave to discard those retired.
/// Beside it, the position before which all are.
pub(crate) fn expand(spec: &Spec, periods: &Periods, calendar: &Calendar) -> (Spec, Option<i64>) {
    let (mut shards, mut retired_before) = (carried_over(spec, calendar), calendar.retired_before);
    if let Some(partitions) = &spec.partitions {
        if let Some(time) = calendar.added_as_of {
            add(&mut shards, partitions, periods, periods.at(time));
        }
        let oldest = partitions.keep.zip(calendar.retired_as_of);
        let oldest =
            oldest.and_then(|(keep, time)| oldest_kept(&shards, keep, periods, periods.at(time)));
        if let Some(oldest) = oldest.filter(|&oldest| shards.iter().any(|it| it.end.0 < oldest)) {
            shards.retain(|shard| shard.end.0 >= oldest);
            retired_before = retired_before.max(shards.iter().map(|shard| shard.start.0).min());
        }
    }
    let mut expanded = with_shards(spec, shards);
    let retired = Calendar { retired_before, ..Calendar::default() }.retired();
    expanded.migration.discard_ranges.extend(retired.map(Bounds::from));
    (expanded, retired_before)
}

/// `spec` with exactly these shards. Those of a map that changed over may overlap and leave holes.
pub(crate) fn with_shards(spec: &Spec, shards: Vec<ShardSpec>) -> Spec {
    Spec {
        shards,
        partitions: None,
        limit: if spec.migration.handover == Handover::Exclusive { 1 } else { MAX_COUNT },
        gap_policy: GapPolicy::Allow,
        ..spec.clone()
    }
}

/// A hash of all that decides which nodes the ring gives a shard.
pub(crate) fn ring_digest(spec: &Spec) -> String {
    digest::of(&spec.ring.as_ref().map(|ring| (placed_ring(ring), ring.max_load_percent)))
}

/// The partitions of `these` that `those` lack.
pub(crate) fn only_in<'a>(
    these: &'a [PlacedShard],
    those: &'a [PlacedShard],
) -> impl Iterator<Item = &'a PlacedShard> {
    let those: HashSet<_> = those.iter().map(|shard| &shard.id).collect();
    these.iter().filter(move |shard| !those.contains(&shard.id))
}

/// Pinned where they are, as with bounded loads each new partition would displace others. The ring
/// places them again once it has changed, and any whose owners it could not have chosen.
fn carried_over(spec: &Spec, calendar: &Calendar) -> Vec<ShardSpec> {
    let ring = spec.ring.as_ref().map(placed_ring).unwrap_or_default();
    let on_ring: HashSet<&String> = ring.nodes.iter().map(|node| &node.name).collect();
    let is_same_ring = calendar.ring_digest == ring_digest(spec);
    let carry = |partition: &PlacedShard| {
        let stays = is_same_ring
            && partition.owners.len() == on_ring.len().min(ring.replicas as usize)
            && partition.owners.iter().all(|owner| on_ring.contains(owner));
        let pinned = ShardSpec::from(partition);
        if stays || spec.ring.is_none() {
            pinned
        } else {
            ShardSpec { owners: Vec::new(), ..pinned }
        }
    };
    calendar.partitions.iter().map(carry).collect()
}

/// Covers the `present` period and those ahead, and the recent ones that an outage has left out.
fn add(shards: &mut Vec<ShardSpec>, spec: &PartitionsSpec, periods: &Periods, present: i64) {
    let covered: SpanSet = shards.iter().map(ShardSpec::span).collect();
    let begun = covered.spans().first().map_or(i64::MAX, |first| first.start);
    let holes = SpanSet::from(Span::new(begun.min(periods.span(present).start), i64::MAX));
    let holes = holes.difference(&covered);

    let mut taken: HashSet<String> = shards.iter().map(|shard| shard.id.clone()).collect();
    let ahead =
        (present + 1..=periods.at(Timestamp::MAX)).filter(|&it| periods.span(it).size() > 0);
    let behind = present - i64::from(spec.keep.unwrap_or(spec.ahead))..=present;
    for number in behind.chain(ahead.take(spec.ahead as usize)) {
        for span in holes.within(periods.span(number)) {
            let name = periods.name(number);
            let numbered = (2..).map(|suffix| format!("{name}-{suffix}"));
            let id =
                std::iter::once(name.clone()).chain(numbered).find(|id| taken.insert(id.clone()));
            shards.extend(id.map(|id| ShardSpec::new(id, span)));
        }
    }
}

/// A shard that ends before this position is beyond `keep` both by its number and by its age, so that
/// a change of `every` deletes nothing at once. `None` while there are fewer than `keep`.
fn oldest_kept(shards: &[ShardSpec], keep: u32, periods: &Periods, present: i64) -> Option<i64> {
    let ends = shards.iter().map(|shard| shard.end.0);
    let past = ends.filter(|&end| end < periods.span(present).start).sorted();
    let by_number = past.rev().dedup().nth(keep as usize - 1)?;
    Some(by_number.min(periods.span(present - i64::from(keep)).start))
}

impl From<&PlacedShard> for ShardSpec {
    /// A shard that is pinned to the same range and owners.
    fn from(placed: &PlacedShard) -> Self {
        Self { owners: placed.owners.clone(), ..Self::new(&placed.id, placed.span()) }
    }
}
