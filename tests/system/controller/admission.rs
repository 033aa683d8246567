//! What the API server refuses with no controller running, and that `Spec::validate` agrees.

use serde_json::{Value, json};
use shardmap::engine::spec::Spec;

use super::fixture::*;
use crate::harness::{ControlPlane, Namespace, ROOT, run, shardmap};

fn offline(spec: &Value) -> Result<(), String> {
    let spec: Spec = serde_json::from_value(spec.clone()).map_err(|error| error.to_string())?;
    spec.validate().map_err(|error| error.to_string())
}

fn many_shards(count: usize) -> Value {
    (0..count).map(|index| json!({"id": format!("s{index}"), "start": 0, "end": 0})).collect()
}

fn one_shard(start: impl Into<Value>, end: impl Into<Value>) -> Value {
    json!({"shards": [{"id": "a", "start": start.into(), "end": end.into()}]})
}

#[tokio::test]
async fn the_rules_hold() {
    assert_rules_hold(&Namespace::new().await).await;
}

#[tokio::test]
async fn the_oldest_kubernetes_that_the_docs_name_keeps_the_rules_and_migrates_a_map() {
    let namespace = Namespace::on(ControlPlane::oldest()).await;
    let minor = namespace.client.apiserver_version().await.unwrap().minor;
    for (file, promise) in [
        ("README.md", format!("Kubernetes 1.{minor} or later")),
        ("docs/do/install.md", format!("Kubernetes 1.{minor} or later")),
        ("deploy/chart/Chart.yaml", format!(">=1.{minor}.0-0")),
    ] {
        let text = std::fs::read_to_string(format!("{ROOT}/{file}")).unwrap();
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        assert!(text.contains(&promise), "{file} does not say {promise}");
    }
    assert_rules_hold(&namespace).await;

    namespace.kubectl(&["delete", "shardmaps", "--all"]).success();
    namespace.kubectl(&["apply", "--dry-run=server", "-k", "deploy/namespaced"]).success();
    let test = Fixture { controller: Some(namespace.controller()), namespace };
    assert_eq!(placed(&test.settle(&acknowledged("a:0:9:n0")).await), "a:0:9:n0");
}

async fn assert_rules_hold(test: &Namespace) {
    a_bad_spec_is_refused_with_its_cause(test).await;
    a_spec_at_the_limits_is_admitted_with_the_defaults_that_the_engine_has(test).await;
    placement_and_mode_can_be_neither_changed_nor_removed(test).await;
    scaling_a_map_without_a_stateful_set_is_refused_in_one_line(test).await;
}

async fn a_bad_spec_is_refused_with_its_cause(test: &Namespace) {
    let ring = json!({"nodes": nodes("n")});
    let set = json!({"name": "store", "replicas": 1000});
    for (spec, cause) in [
        (json!({"shards": shards("twin:0:1 twin:2:3")}), "shard ids must be unique"),
        (json!({"shards": shards("twin:0:1 twin:2:3")}), "twin"),
        (json!({"ring": {"nodes": nodes("n n")}}), "node names must be unique"),
        (json!({"shards": shards("a:0:1:n,n")}), "owners: duplicate"),
        (one_shard(2, 1), "start must not be above end"),
        (one_shard("10", 9), "start must not be above end"),
        (one_shard(0, 1_i64 << 53), "must be quoted"),
        (one_shard(-1_i64 << 53, 0), "must be quoted"),
        (one_shard(0, "9223372036854775808"), "must fit in 64 bits"),
        (one_shard(0, "ten"), "spec.shards[0].end"),
        (json!({"shards": [{"id": "a", "start": 0}]}), "spec.shards[0].end: Required"),
        (json!({"shards": [{"id": "a b", "start": 0, "end": 0}]}), "spec.shards[0].id"),
        (json!({"shards": shards(&format!("{}:0:0", "a".repeat(64)))}), "Too long"),
        (json!({"shards": many_shards(5001)}), "at most 5000 items"),
        (json!({"limit": 0}), "spec.limit in body should be greater than or equal to 1"),
        (json!({"limit": 1_u64 << 32}), "spec.limit"),
        (json!({"minDepth": 2}), "raise limit or lower minDepth"),
        (json!({"domain": {"start": 1, "end": 0}}), "start must not be above end"),
        (json!({"gapPolicy": "Fill"}), "ExtendPrevious"),
        (json!({"placement": "Ring"}), "placement Ring needs nodes"),
        (json!({"placement": "Ring", "ring": ring, "shards": shards("a:0:1")}), "has no shards"),
        (json!({"placement": "Ring", "ring": ring, "limit": 2}), "use ring.replicas"),
        (json!({"placement": "HashRange", "shards": shards("a:0:4294967296")}), "32 bits"),
        (json!({"ring": {"nodes": nodes("n"), "statefulSet": set}}), "not both"),
        (json!({"ring": {"statefulSet": set, "vnodes": 1001}}), "at most 1000000 points"),
        (json!({"ring": {"statefulSet": {"name": "Store", "replicas": 1}}}), "statefulSet.name"),
        (json!({"ring": {"statefulSet": {"replicas": 1}}}), "statefulSet.name is required"),
        (json!({"ring": {"vnodes": 0}}), "spec.ring.vnodes"),
        (json!({"ring": {"replicas": 17}}), "spec.ring.replicas"),
        (json!({"ring": {"maxLoadPercent": 99}}), "spec.ring.maxLoadPercent"),
        (json!({"ring": {"nodes": [{"name": "n", "weight": -1}]}}), "nodes[0].weight"),
        (json!({"filter": {"falsePositiveRate": 0}}), "no filter is exact"),
        (json!({"filter": {"falsePositiveRate": 1}}), "spec.filter.falsePositiveRate"),
        (json!({"migration": {"maxBytesPerSecond": 0}}), "spec.migration.maxBytesPerSecond"),
        (json!({"migration": {"discardRanges": [{"start": 1, "end": 0}]}}), "must not be above"),
    ] {
        let refusal = test.try_put(MAP, &spec).await.expect_err(cause).to_string();
        assert!(refusal.contains(cause), "no {cause:?} in {refusal:.2000}");
        assert!(offline(&spec).is_err(), "only the API server refuses: {refusal:.2000}");
    }
}

async fn a_spec_at_the_limits_is_admitted_with_the_defaults_that_the_engine_has(test: &Namespace) {
    let specs = [
        json!({}),
        json!({"shards": shards("EU-West/1.a_b:0:0:Store-A"), "ring": {"nodes": nodes("Store-A")}}),
        one_shard(1 - (1_i64 << 53), (1_i64 << 53) - 1),
        one_shard(i64::MIN.to_string(), i64::MAX.to_string()),
        json!({"placement": "HashRange", "shards": many_shards(5000)}),
        json!({"ring": {"statefulSet": {"name": "store", "replicas": 1000}, "vnodes": 1000}}),
    ];
    for (index, spec) in specs.iter().enumerate() {
        let stored = test.put(&format!("map-{index}"), spec).await;
        offline(spec).unwrap();
        assert!(stored.spec == serde_json::from_value(spec.clone()).unwrap(), "spec {index}");
    }
}

async fn scaling_a_map_without_a_stateful_set_is_refused_in_one_line(test: &Namespace) {
    for (spec, cause) in [
        (json!({"ring": {"nodes": nodes("n")}}), "by editing the list"),
        (json!({}), "only on a map that names a StatefulSet"),
    ] {
        test.put("unscalable", &spec).await;
        let refusal = test.kubectl(&["scale", "shardmap/unscalable", "--replicas=3"]).failure();
        assert!(refusal.contains(cause) && refusal.lines().count() == 1, "{refusal}");
    }
}

async fn placement_and_mode_can_be_neither_changed_nor_removed(test: &Namespace) {
    test.put(MAP, &json!({"placement": "TimeRange", "migration": {"mode": "Acknowledged"}})).await;
    for (spec, cause) in [
        (json!({"placement": "KeyRange", "migration": {"mode": "Acknowledged"}}), "placement"),
        (json!({"migration": {"mode": "Acknowledged"}}), "placement"),
        (json!({"placement": "TimeRange", "migration": {"mode": "Immediate"}}), "mode"),
        (json!({"placement": "TimeRange"}), "mode"),
    ] {
        let refusal = test.try_put(MAP, &spec).await.unwrap_err().to_string();
        assert!(refusal.contains(&format!("{cause} is immutable")), "{refusal}");
    }
}

#[test]
fn the_committed_crds_are_those_of_the_types() {
    for name in ["shardmaps", "shardmembers"] {
        let generated = run(&mut shardmap(&["crd", name]), "").success();
        let committed = std::fs::read_to_string(format!("{ROOT}/crds/{name}.yaml")).unwrap();
        assert!(generated == committed, "run: cargo run -- crd {name} > crds/{name}.yaml");
    }
}

#[test]
fn every_field_has_a_description() {
    fn check(schema: &Value, path: &str) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            assert!(field["description"].is_string(), "{path} has no description");
            check(field, &path);
            check(&field["items"], &path);
        }
    }
    for crd in shardmap::api::crds() {
        let schema = json!(crd.spec.versions[0].schema)["openAPIV3Schema"].take();
        assert!(schema["properties"]["status"]["properties"].is_object());
        check(&schema, &crd.spec.names.kind);
    }
}
