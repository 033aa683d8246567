//! Layouts and plans of all five placements, against a model that asks about one position at a time.

use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::Timestamp;
use proptest::{collection::vec, prelude::*, sample::select, sample::subsequence};
use shardmap::engine::{
    Span,
    arrangement::Arrangement,
    edit,
    layout::Layout,
    migration::settle,
    plan::Plan,
    ranges::{GapPolicy, rebalance},
    ring::{Node, Ring, hash},
    spec::{Placement, RingSpec, ShardSpec, Spec},
    status::Status,
};

use crate::seeded;

const NODES: [&str; 5] = ["p", "q", "r", "s", "t"];
/// Every shard lies within this many positions of its map's origin.
const WINDOW: i64 = 40;

/// Who holds `position`, worked out from the spec with no layout.
fn model(spec: &Spec) -> impl Fn(i64) -> BTreeSet<String> {
    let members = spec.ring.as_ref().unwrap();
    let nodes = members.nodes.iter().map(|node| Node::new(&node.name).with_weight(node.weight));
    let (ring, replicas) = (Ring::with_nodes(members.vnodes, nodes), members.replicas as usize);
    let kept = rebalance(spec.ranges(), &spec.rules()).unwrap().kept;
    move |position| {
        if spec.placement == Placement::Ring {
            let owners = u32::try_from(position).map(|hash| ring.owners_at(hash, replicas));
            return owners.into_iter().flatten().map(String::from).collect();
        }
        let covering = kept.iter().filter(|shard| shard.span.contains(position));
        let owners = covering.flat_map(|shard| {
            match &spec.shards.iter().find(|written| written.id == shard.id).unwrap().owners[..] {
                [] => ring.owners(&shard.id, replicas).into_iter().map(String::from).collect(),
                pinned => pinned.to_vec(),
            }
        });
        owners.collect()
    }
}

fn spec(placement: Placement, origin: i64) -> impl Strategy<Value = Spec> {
    let pins = prop_oneof![Just(vec![]), subsequence(&NODES[..], 1..3)];
    let shards = vec((0..=WINDOW, 0..=WINDOW, pins), 0..6);
    let nodes = (subsequence(&NODES[..], 1..=5), vec(select(&[0, 100, 100, 300]), 5));
    let gaps = select(&[GapPolicy::ExtendPrevious, GapPolicy::ExtendNext, GapPolicy::Allow]);
    (shards, nodes, 1..4_u32, 1..4_u32, gaps).prop_map(
        move |(shards, nodes, replicas, limit, gap)| {
            let mut ring = RingSpec::new(nodes.0);
            (ring.vnodes, ring.replicas) = (3, replicas);
            // The first node keeps its weight, so that every shard has an owner.
            ring.nodes
                .iter_mut()
                .skip(1)
                .zip(nodes.1)
                .for_each(|(node, weight)| node.weight = weight);
            let mut spec = Spec::new(placement);
            spec.ring = Some(ring);
            if placement != Placement::Ring {
                (spec.limit, spec.gap_policy) = (limit, gap);
                for (index, (a, b, pins)) in shards.into_iter().enumerate() {
                    let span = Span::new(origin + a.min(b), origin + a.max(b));
                    let mut shard = ShardSpec::new(format!("s{index}"), span);
                    shard.owners = pins.into_iter().map(String::from).collect();
                    spec.shards.push(shard);
                }
            }
            spec
        },
    )
}

/// Two specs of one placement, at an end of its positions or in the middle, and where to probe them.
fn change() -> impl Strategy<Value = (Spec, Spec, Vec<i64>)> {
    let kinds = [
        (Placement::KeyRange, i64::MIN),
        (Placement::KeyRange, -WINDOW / 2),
        (Placement::HashRange, Span::HASHES.end - WINDOW),
        (Placement::Ring, 0),
        (Placement::TimeRange, 1_800_000_000),
        (Placement::ExplicitRange, i64::MAX - WINDOW),
    ];
    select(kinds.to_vec()).prop_flat_map(|(placement, origin)| {
        (spec(placement, origin), spec(placement, origin), Just(probes(placement, origin)))
    })
}

/// Every position that a shard can cover; on a ring, both sides of every point that it can have.
fn probes(placement: Placement, origin: i64) -> Vec<i64> {
    if placement != Placement::Ring {
        return (origin.saturating_sub(1)..=origin.saturating_add(WINDOW + 1)).collect();
    }
    let labels = NODES.iter().cartesian_product(0..9).map(|(node, n)| format!("{node}#{n}"));
    let points = labels.map(|label| i64::from(hash(label.as_bytes())));
    points.chain([-1, Span::HASHES.end]).flat_map(|point| [point, point + 1]).collect()
}

fn set(names: impl IntoIterator<Item = impl ToString>) -> BTreeSet<String> {
    names.into_iter().map(|name| name.to_string()).collect()
}

fn settled(spec: &Spec, before: &Status) -> Status {
    settle(spec, before, Timestamp::UNIX_EPOCH)
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_layout_gives_each_position_the_holders_of_the_model((spec, _, probes) in change()) {
        let (layout, holders) = (Layout::of(&Arrangement::of(&spec)?), model(&spec));
        let held = NODES.map(|node| (node, layout.held_by(node)));
        for position in probes {
            let found = layout.at(position).map(|segment| &segment.holders[..]).unwrap_or_default();
            prop_assert!(found.iter().all_unique());
            prop_assert_eq!(set(found), holders(position), "at {}", position);
            let holding = held.iter().filter(|(_, spans)| spans.contains(position));
            prop_assert_eq!(set(holding.map(|(node, _)| node)), set(found));
        }
        prop_assert!(layout.segments().is_sorted_by(|a, b| a.span.end < b.span.start));
    }

    #[test]
    fn a_plan_moves_exactly_the_positions_whose_holders_change((old, new, probes) in change()) {
        let plan = Plan::between(&Arrangement::of(&old)?, &Arrangement::of(&new)?);
        let (before, after) = (model(&old), model(&new));
        let (mut moved, mut covered) = (0, 0);
        for position in probes {
            let (from, to) = (before(position), after(position));
            moved += u128::from(!from.is_empty() && from != to);
            covered += u128::from(!from.is_empty());
            prop_assert_eq!(plan.discarded.contains(position), !from.is_empty() && to.is_empty());

            let moves = plan.moves.iter().filter(|planned| planned.span().contains(position));
            let moves = moves.map(|planned| (set(&planned.from), set(&planned.to))).collect_vec();
            prop_assert_eq!(moves, Vec::from_iter((from != to).then_some((from, to))));
        }
        if old.placement == Placement::Ring {
            moved = plan.moves.iter().map(|planned| planned.span().size()).sum();
            covered = Span::HASHES.size();
        }
        prop_assert_eq!((plan.moved, plan.covered), (moved, covered));
    }

    #[test]
    fn a_map_settles_on_its_spec_whatever_came_before((old, new, probes) in change()) {
        let status = settled(&new, &settled(&old, &Status::default()));
        prop_assert_eq!(&status.digest, &settled(&new, &Status::default()).digest);
        let holders = model(&new);
        for position in probes.into_iter().step_by(7) {
            let reads = status.locate(position).map(|found| found.reads).unwrap_or_default();
            prop_assert_eq!(set(reads), holders(position));
        }
    }

    #[test]
    fn the_order_of_shards_and_nodes_does_not_matter((spec, ..) in change()) {
        let mut reversed = spec.clone();
        reversed.shards.reverse();
        reversed.ring.as_mut().unwrap().nodes.reverse();
        prop_assert_eq!(Arrangement::of(&reversed)?, Arrangement::of(&spec)?);
    }

    #[test]
    fn a_roll_covers_its_window_and_discards_only_what_is_older_and_named(
        old in spec(Placement::TimeRange, 0).prop_filter("no shard", |spec| !spec.shards.is_empty()),
        since in 0..2 * WINDOW,
        length in 0..WINDOW,
    ) {
        let mut window = edit::Roll::until(since + length);
        window.since = Some(since);
        let new = edit::roll(&old, window)?;
        let plan = Plan::between(&Arrangement::of(&old)?, &Arrangement::of(&new)?);
        for position in plan.discarded.spans().iter().flat_map(|span| span.start..=span.end) {
            let mut named = new.migration.discard_ranges.iter();
            prop_assert!(position < since && named.any(|range| range.span().contains(position)));
        }
        prop_assert!(new.shards.iter().any(|shard| shard.end.0 >= window.until));
    }
}
