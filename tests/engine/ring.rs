use std::collections::HashMap;

use itertools::Itertools;
use proptest::{collection::vec, option, prelude::*, sample::select};
use serde::Deserialize;
use shardmap::engine::{
    Span,
    ring::{Node, Ring, hash},
};

use crate::seeded;

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}-{n}")).collect()
}

/// Sorts every label and walks them all.
fn model(nodes: &[Node], vnodes: u32, position: u32, count: usize) -> Vec<&str> {
    let points = nodes.iter().flat_map(|node| {
        let points = (vnodes * node.weight / 100).max(node.weight.min(1));
        (0..points).map(move |n| (format!("{}#{n}", node.name), node))
    });
    let clockwise = points
        .sorted_by_key(|(label, _)| (hash(label.as_bytes()).wrapping_sub(position), label.clone()))
        .map(|(_, node)| node)
        .collect_vec();
    let first_of_each_zone = clockwise.iter().unique_by(|node| zone(node));
    first_of_each_zone.chain(&clockwise).map(|node| &*node.name).unique().take(count).collect()
}

fn zone(node: &Node) -> &str {
    node.zone.as_ref().unwrap_or(&node.name)
}

fn nodes() -> impl Strategy<Value = Vec<Node>> {
    let node = ("n[0-9]{1,3}", select(&[0, 1, 50, 100, 100, 250]), option::weighted(0.8, "[x-z]"));
    vec(node, 0..8).prop_map(|nodes| {
        let nodes = nodes.into_iter().map(|(name, weight, zone)| {
            let mut node = Node::new(name).with_weight(weight);
            node.zone = zone;
            node
        });
        nodes.unique_by(|node| node.name.clone()).collect()
    })
}

fn busiest(owners: &[Vec<&str>]) -> usize {
    owners.iter().flatten().counts().into_values().max().unwrap_or(0)
}

#[test]
fn every_reference_case_holds() {
    #[derive(Deserialize)]
    struct Cases {
        hashes: HashMap<String, u32>,
        owners: Vec<Case>,
    }
    #[derive(Deserialize)]
    struct Case {
        nodes: Vec<String>,
        vnodes: u32,
        key: String,
        count: usize,
        owners: Vec<String>,
    }
    let cases: Cases = serde_json::from_str(include_str!("../fixtures/cases/ring.json")).unwrap();
    assert!(!cases.hashes.is_empty() && !cases.owners.is_empty());
    for (text, expected) in cases.hashes {
        assert_eq!(hash(text.as_bytes()), expected, "{text}");
    }
    for case in cases.owners {
        let ring = Ring::with_nodes(case.vnodes, case.nodes);
        assert_eq!(ring.owners(&case.key, case.count)[..], case.owners, "{} {ring:?}", case.key);
    }
}

#[test]
fn adding_a_present_node_or_removing_an_absent_one_does_nothing() {
    let mut ring = Ring::with_nodes(8, ["a", "b"]);
    assert!(!ring.add(Node::new("a").with_weight(500)));
    assert_eq!(ring.remove("c"), None);
    assert_eq!(ring.arcs(2), Ring::with_nodes(8, ["b", "a"]).arcs(2));
}

#[test]
fn points_at_one_position_leave_no_empty_arc() {
    let ring = Ring::with_nodes(1, ["n749192", "n512789"]);
    assert_eq!(ring.arcs(2), [(Span::HASHES, vec!["n512789", "n749192"])]);
}

#[test]
fn the_arcs_of_a_ring_that_is_worked_out_in_stretches_join_up() {
    let nodes = (0..8).map(|n| Node::new(format!("n-{n}")).with_zone(format!("z-{}", n % 4)));
    let (ring, mut next) = (Ring::with_nodes(9000, nodes), 0);
    for (span, owners) in ring.arcs(5) {
        assert_eq!(span.start, next);
        assert_eq!(owners, ring.owners_at(span.start as u32, 5)[..]);
        assert_eq!(owners, ring.owners_at(span.end as u32, 5)[..]);
        next = span.end + 1;
    }
    assert_eq!(next, 1 << 32);
}

#[test]
fn rings_on_both_sides_of_1024_nodes_match_the_model() {
    for count in [1024, 1025] {
        let nodes = names("n", count).into_iter().map(Node::new).collect_vec();
        let ring = Ring::with_nodes(1, nodes.clone());
        // The point of the last node by name, which has the highest index.
        for position in [0, hash(b"n-999#0"), u32::MAX] {
            assert_eq!(ring.owners_at(position, 3)[..], model(&nodes, 1, position, 3));
        }
        assert_eq!(ring.owner("n-999#0"), Some("n-999"));
    }
}

#[test]
fn small_and_large_rings_give_each_position_to_the_next_point() {
    for (count, vnodes) in [(4, 32), (10, 50), (20, 50), (100, 256), (1000, 256)] {
        // The first points of these two lie at one position.
        let nodes = [names("n", count), vec!["n749192".into(), "n512789".into()]].concat();
        let ring = Ring::with_nodes(vnodes, nodes.clone());
        let labels = nodes.iter().cartesian_product(0..vnodes);
        let points = labels.map(|(node, n)| (format!("{node}#{n}"), &**node));
        let points = points.map(|(label, node)| (hash(label.as_bytes()), label, node));
        let points = points.sorted().collect_vec();
        let near_points = points
            .iter()
            .flat_map(|&(position, ..)| [-1, 0, 1].map(|step| position.wrapping_add_signed(step)));
        let edges = (0..=u32::MAX).step_by(1 << 16).flat_map(|edge| [edge.wrapping_sub(1), edge]);
        for position in near_points.chain(edges) {
            let next = points.partition_point(|point| point.0 < position);
            let owner = points[next % points.len()].2;
            assert_eq!(ring.owners_at(position, 1)[..], [owner], "{position} of {count} nodes");
            assert_eq!(ring.owners_at(position, 3)[0], owner, "{position} of {count} nodes");
        }
    }
}

#[test]
fn a_fifth_node_takes_about_a_fifth_of_the_keys_and_no_other_key_moves() {
    let [four, five] = [4, 5].map(|count| Ring::with_nodes(128, names("store", count)));
    let keys = names("key", 20_000);
    let moved = keys.iter().filter(|key| four.owner(key) != five.owner(key)).collect_vec();
    assert!((3400..4600).contains(&moved.len()), "{}", moved.len());
    assert!(moved.iter().all(|key| five.owner(key) == Some("store-4")));
}

#[test]
fn a_bound_of_110_percent_holds_where_the_plain_ring_does_not() {
    for (prefix, replicas) in names("set", 20).iter().cartesian_product(1..=3) {
        let (ring, ids) = (Ring::with_nodes(256, names(prefix, 10)), names("shard", 100));
        assert!(busiest(&ring.assign(&ids, replicas, Some(110), [])) <= 11 * replicas);
        assert_eq!(busiest(&ring.assign(&ids, replicas, Some(100), [])), 10 * replicas);
        assert!(busiest(&ring.assign(&ids, replicas, None, [])) > 10 * replicas);
    }
}

#[test]
fn pinned_replicas_take_up_room_and_weights_scale_it() {
    let nodes = [("a", 100), ("b", 100), ("big", 200), ("drained", 0)];
    let ring =
        Ring::with_nodes(64, nodes.map(|(name, weight)| Node::new(name).with_weight(weight)));
    let pinned = ["a"; 8].into_iter().chain(["drained", "unknown"]);
    let owners = ring.assign(&names("shard", 32), 1, Some(100), pinned);
    assert_eq!(owners.concat().into_iter().counts(), [("a", 2), ("b", 10), ("big", 20)].into());
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn owners_and_arcs_match_the_model(
        nodes in nodes(),
        vnodes in 1..6_u32,
        count in 0..6_usize,
        anywhere: u32,
    ) {
        let ring = Ring::with_nodes(vnodes, nodes.clone());
        prop_assert_eq!(
            ring.owners_at(anywhere, count).to_vec(),
            model(&nodes, vnodes, anywhere, count)
        );
        let key = anywhere.to_le_bytes();
        prop_assert_eq!(ring.owner(key), model(&nodes, vnodes, hash(&key), 1).pop());
        let mut next = 0;
        for (span, owners) in ring.arcs(count) {
            prop_assert_eq!(span.start, next);
            next = span.end + 1;
            for position in [span.start, span.start.midpoint(span.end), span.end] {
                prop_assert_eq!(&owners, &model(&nodes, vnodes, position as u32, count));
                prop_assert_eq!(&owners[..], &ring.owners_at(position as u32, count)[..]);
            }
        }
        prop_assert_eq!(next, if nodes.iter().any(|node| node.weight > 0) { 1 << 32 } else { 0 });
    }

    #[test]
    fn the_route_to_a_set_of_nodes_does_not_matter(nodes in nodes()) {
        let mut ring = Ring::with_nodes(4, ["passing"]);
        for node in nodes.iter().rev() {
            prop_assert!(ring.add(node.clone()));
        }
        ring.remove("passing");
        let direct = Ring::with_nodes(4, nodes);
        prop_assert_eq!(ring.arcs(3), direct.arcs(3));
    }

    #[test]
    fn one_bounded_replica_goes_to_the_first_node_with_room(
        count in 1..8_usize,
        shards in 0..60_usize,
        percent in 100..160_usize,
    ) {
        let nodes = names("node", count).into_iter().map(Node::new).collect_vec();
        let ids = names("shard", shards).into_iter().sorted().collect_vec();
        let cap = (shards * percent / (100 * count)).max(shards.div_ceil(count));
        let mut expected: Vec<Vec<&str>> = Vec::new();
        for id in &ids {
            let has_room = |node: &&str| expected.iter().filter(|at| at[0] == *node).count() < cap;
            let owner = model(&nodes, 4, hash(id.as_bytes()), count).into_iter().find(has_room);
            expected.push(vec![owner.unwrap()]);
        }
        let ring = Ring::with_nodes(4, nodes.clone());
        prop_assert_eq!(ring.assign(&ids, 1, Some(percent as u32), []), expected);
    }

    #[test]
    fn equal_nodes_never_pass_the_bound(
        count in 1..9_usize,
        shards in 0..60_usize,
        replicas in 1..5_usize,
    ) {
        let ring = Ring::with_nodes(8, names("node", count));
        let owners = ring.assign(&names("shard", shards), replicas, Some(100), []);
        prop_assert_eq!(busiest(&owners), (shards * replicas.min(count)).div_ceil(count));
    }

    #[test]
    fn a_bound_keeps_owners_distinct_and_spread_whatever_the_order_of_ids(
        nodes in nodes(),
        shards in 0..40_usize,
        replicas in 1..5_usize,
        percent in 100..150_u32,
    ) {
        let (ring, mut ids) = (Ring::with_nodes(8, nodes.clone()), names("shard", shards));
        let live = |name: &&str| nodes.iter().find(|node| node.name == *name && node.weight > 0);
        let zones = |owners: &[&str]| owners.iter().map(|n| zone(live(n).unwrap())).unique().count();
        let bounded = ring.assign(&ids, replicas, Some(percent), []);
        let plain = ring.assign(&ids, replicas, None, []);
        for (bounded, plain) in bounded.iter().zip(&plain) {
            prop_assert_eq!(bounded.iter().unique().count(), plain.len());
            prop_assert_eq!(zones(bounded), zones(plain));
        }
        prop_assert_eq!(ring.assign(&ids, replicas, Some(u32::MAX), []), plain);
        ids.reverse();
        prop_assert!(ring.assign(&ids, replicas, Some(percent), []).iter().rev().eq(&bounded));
    }
}
