//! Whatever happened before, a map reaches its spec once it is left alone, and then stays quiet.

use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};
use shardmap::engine::{
    arrangement::Arrangement,
    migration::FILTER_LEASE,
    status::{Status, Step},
};

use super::map::{Map, NODES, ring};
use crate::seeded;

#[derive(Clone, Debug)]
enum Happening {
    Edit(Value),
    /// The controller makes a pass, and then these nodes report.
    Pass(Vec<&'static str>),
    Wait,
    Wipe(&'static str),
}

fn layout(placement: &'static str) -> impl Strategy<Value = Value> {
    let shards = vec((0..40, 0..20), 0..5);
    let nodes = select(&["a", "ab", "bc", "abc", "cd", "abcd"][..]);
    let gaps = select(&["ExtendPrevious", "ExtendNext", "Allow"][..]);
    (shards, nodes, 1..3, 1..3, gaps).prop_map(move |(shards, nodes, replicas, limit, gaps)| {
        let mut spec = ring(nodes);
        spec["placement"] = json!(placement);
        spec["ring"]["replicas"] = json!(replicas);
        if placement != "Ring" {
            let shard = |(n, (start, size))| json!({"id": format!("s{n}"), "start": start, "end": start + size});
            spec["shards"] = shards.into_iter().enumerate().map(shard).collect();
            (spec["limit"], spec["gapPolicy"]) = (json!(limit), json!(gaps));
        }
        spec
    })
}

fn history(placement: &'static str) -> impl Strategy<Value = (Value, Vec<Happening>)> {
    let steering = (prop::bool::weighted(0.3), 0..2, any::<bool>()).prop_map(|(paused, hold, discard)| {
        let discards = discard.then(everything);
        json!({"migration": {"paused": paused, "holdSourcesSeconds": hold, "discardRanges": discards}})
    });
    let happening = prop_oneof![
        2 => layout(placement).prop_map(Happening::Edit),
        1 => steering.prop_map(Happening::Edit),
        20 => Just(Happening::Pass(NODES.into())),
        6 => vec(select(&NODES[..]), 0..3).prop_map(Happening::Pass),
        4 => Just(Happening::Wait),
        1 => select(&NODES[..]).prop_map(Happening::Wipe),
    ];
    (layout(placement), vec(happening, 0..60))
}

fn everything() -> Value {
    json!([{"start": 0, "end": u32::MAX}])
}

fn pass(map: &mut Map) {
    let was = map.status.clone();
    map.reconcile();
    let routing = |status: &Status| {
        let digests = <[Arrangement; 2]>::from(status.arrangements()).map(|side| side.digest());
        (status.step(), digests)
    };
    assert!(map.status.sequence >= was.sequence);
    assert!(map.status.sequence > was.sequence || routing(&map.status) == routing(&was));
    assert!(Step::ALL.is_sorted_by_key(|step| !map.status.is(step.name())));
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_map_left_alone_reaches_its_spec_and_stays_quiet(
        (spec, history) in select(&["KeyRange", "Ring"][..]).prop_flat_map(history),
        is_acknowledged in prop::bool::weighted(0.8),
    ) {
        let mut map = if is_acknowledged { Map::acknowledged(spec) } else { Map::new(spec) };
        for happening in history {
            match happening {
                Happening::Edit(patch) => _ = map.edit(patch),
                Happening::Wait => _ = map.wait(FILTER_LEASE.as_secs()),
                Happening::Wipe(node) => _ = map.wipe(node),
                Happening::Pass(nodes) => {
                    pass(&mut map);
                    nodes.into_iter().for_each(|node| _ = map.report(node));
                }
            }
        }

        map.steer(json!({"paused": false, "discardRanges": everything()})).run();
        while let Some(time) = map.next().recheck_at {
            map.now = time;
            map.run();
        }
        map.assert_ready();
        prop_assert!(!map.wait(1_000_000).reconcile());
    }
}
