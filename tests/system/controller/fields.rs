//! Setting, changing and removing each field that shapes a layout. `steering` has the others.

use serde_json::{Value, json};
use shardmap::engine::migration::settle;
use shardmap::engine::status::Status;

use super::fixture::*;

/// What two routes to one spec must agree on. Filter versions tell the route.
fn layout(status: &Status) -> impl PartialEq + std::fmt::Debug + use<> {
    let shares: Vec<_> =
        status.nodes.iter().map(|node| (node.name.clone(), node.share.clone())).collect();
    (placed(status), status.ring.clone(), shares, status.dropped_shards.clone())
}

/// `base` with the field at `path` set.
fn with(base: &Value, path: &str, value: &Value) -> Value {
    let (parent, field) = path.rsplit_once('/').unwrap();
    let mut spec = base.clone();
    spec.pointer_mut(parent).unwrap()[field] = value.clone();
    spec
}

/// Each edit must change the layout, to the one that the spec alone gives offline.
async fn assert_edits_take_effect(base: &Value, fields: &[(&str, Value, Value)]) {
    let test = Fixture::new().await;
    let mut before = layout(&test.settle(base).await);
    for (path, set, changed) in fields {
        for spec in [with(base, path, set), with(base, path, changed), base.clone()] {
            let after = layout(&test.settle(&spec).await);
            assert_ne!(after, before, "{path} had no effect in {spec}");
            let parsed = serde_json::from_value(spec).unwrap();
            let offline = settle(&parsed, &Status::default(), jiff::Timestamp::now());
            assert_eq!(after, layout(&offline), "{path}");
            before = after;
        }
    }
}

#[tokio::test]
async fn each_field_about_ranges_takes_effect() {
    let mut base = json!({"shards": shards("a:0:50 b:10:60 c:20:70 d:90:99")});
    let fields = [
        ("/limit", json!(2), json!(3)),
        ("/gapPolicy", json!("ExtendNext"), json!("Allow")),
        ("/domain", json!({"start": -10, "end": 99}), json!({"start": 0, "end": 200})),
        ("/shards/0/owners", json!(["x"]), json!(["x", "y"])),
        ("/ring", json!({"nodes": nodes("x")}), json!({"nodes": nodes("y")})),
    ];
    assert_edits_take_effect(&base, &fields).await;

    base["limit"] = json!(3);
    for index in 0..3 {
        base["shards"][index]["load"] = json!(10);
    }
    let fields = [("/minDepth", json!(2), json!(3)), ("/loadLimit", json!(10), json!(20))];
    assert_edits_take_effect(&base, &fields).await;

    base["loadLimit"] = json!(30);
    base["shards"][0].as_object_mut().unwrap().remove("load");
    assert_edits_take_effect(&base, &[("/shards/0/load", json!(15), json!(25))]).await;
}

#[tokio::test]
async fn each_field_about_the_ring_takes_effect() {
    let text: String = (0..60).map(|index| format!("s{index}:{index}:{index} ")).collect();
    let mut base = json!({
        "shards": shards(&text),
        "ring": {"nodes": nodes("n0 n1 n2 n3 n4 n5")},
    });
    let fields = [
        ("/ring/vnodes", json!(1), json!(16)),
        ("/ring/replicas", json!(2), json!(3)),
        ("/ring/maxLoadPercent", json!(110), json!(100)),
        ("/ring/nodes/0/weight", json!(300), json!(0)),
    ];
    assert_edits_take_effect(&base, &fields).await;

    base["ring"]["replicas"] = json!(2);
    for index in 1..6 {
        base["ring"]["nodes"][index]["zone"] = json!(["east", "west"][index % 2]);
    }
    assert_edits_take_effect(&base, &[("/ring/nodes/0/zone", json!("east"), json!("west"))]).await;
}

#[tokio::test]
async fn fields_that_shape_no_layout_start_no_migration() {
    let test = Fixture::new().await;
    let base = json!({"shards": shards("a:0:9"), "filter": {}, "migration": {}});
    let sequence = test.settle(&base).await.sequence;
    let range = |end| json!([{"start": 0, "end": end}]);
    for (path, set, changed) in [
        ("/filter/falsePositiveRate", json!(0.001), json!(0.1)),
        ("/filter/expectedKeys", json!(1000), json!(2000)),
        ("/migration/discardRanges", range(5), range(9)),
        ("/migration/paused", json!(true), json!(false)),
        ("/migration/approval", json!("Manual"), json!("Automatic")),
        ("/migration/approvedPlan", json!("one"), json!("another")),
        ("/migration/holdSourcesSeconds", json!(60), json!(0)),
        ("/migration/maxBytesPerSecond", json!(1), json!(1 << 20)),
        ("/migration/progressDeadlineSeconds", json!(1), json!(600)),
    ] {
        for spec in [with(&base, path, &set), with(&base, path, &changed), base.clone()] {
            assert_eq!(test.settle(&spec).await.sequence, sequence, "{spec}");
        }
    }
}
