//! `ring.statefulSet`. No pod runs here, so the tests report for them.

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::Api;
use serde_json::{Value, json};
use shardmap::engine::status::Step;

use super::fixture::*;
use crate::harness::eventually;

fn create_set(test: &Fixture, replicas: u32, map: &str) {
    let labels = json!({"app": "store"});
    let set = json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "store", "annotations": {"shardmap.dev/map": map}},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "store", "image": "store"}]},
            },
        },
    });
    test.apply(&set.to_string());
}

async fn pods(test: &Fixture) -> i32 {
    let sets = Api::<StatefulSet>::default_namespaced(test.client.clone());
    sets.get("store").await.unwrap().spec.unwrap().replicas.unwrap()
}

async fn scaled_to(test: &Fixture, count: i32) {
    eventually(&format!("{count} pods"), async || (pods(test).await == count).then_some(())).await;
}

fn ring_of(replicas: u32) -> Value {
    json!({
        "placement": "Ring",
        "ring": {"statefulSet": {"name": "store", "replicas": replicas}},
        "migration": {"mode": "Acknowledged"},
    })
}

#[tokio::test]
async fn the_set_grows_before_a_migration_and_shrinks_after_it() {
    let test = Fixture::new().await;
    create_set(&test, 0, MAP);
    test.settle(&ring_of(3)).await;

    test.kubectl(&["scale", "shardmap/events", "--replicas=5"]).success();
    let planned = test.report_until_step(Step::Planned).await;
    assert_eq!(pods(&test).await, 5);
    assert!(waiting_for(&planned).contains(&"store-4".into()));
    test.report_until_ready().await;
    assert_eq!(test.maps().get_scale(MAP).await.unwrap().status.unwrap().replicas, 5);

    test.kubectl(&["scale", "shardmap/events", "--replicas=2"]).success();
    test.report_until_step(Step::SourceFiltersRebuilt).await;
    test.caught_up().await;
    assert_eq!(pods(&test).await, 5);
    assert_eq!(test.report_until_ready().await.node_count, 2);
    scaled_to(&test, 2).await;
}

#[tokio::test]
async fn pods_that_hold_data_are_kept_and_brought_back() {
    let test = Fixture::new().await;
    create_set(&test, 6, MAP);
    let mut spec = acknowledged("pinned:0:9:store-3");
    spec["ring"] = ring_of(2)["ring"].take();
    test.settle(&spec).await;
    scaled_to(&test, 4).await;

    test.kubectl(&["scale", "statefulset/store", "--replicas=1"]).success();
    scaled_to(&test, 4).await;
}

#[tokio::test]
async fn a_shard_pinned_beyond_the_ring_gets_its_pod() {
    let test = Fixture::new().await;
    create_set(&test, 0, MAP);
    let mut spec = acknowledged("pinned:0:9:store-3");
    spec["ring"] = ring_of(2)["ring"].take();
    test.put(MAP, &spec).await;
    scaled_to(&test, 4).await;
}

#[tokio::test]
async fn a_set_is_touched_only_once_its_annotation_names_the_map() {
    let test = Fixture::new().await;
    test.put(MAP, &ring_of(3)).await;
    assert!(test.stalled("StatefulSetUnusable").await.contains("does not exist"));

    create_set(&test, 1, "another-map");
    assert_eq!(test.caught_up().await.sequence, 0);
    assert_eq!(pods(&test).await, 1);

    let message = test.stalled("StatefulSetUnusable").await;
    let advice: Vec<&str> = message.split_once("kubectl ").unwrap().1.split(' ').collect();
    test.kubectl(&advice).success();
    test.report_until_ready().await;
    assert_eq!(pods(&test).await, 3);
}

#[tokio::test]
async fn the_scale_subresource_has_what_an_autoscaler_needs() {
    let test = Fixture::new().await;
    create_set(&test, 0, MAP);
    test.settle(&ring_of(2)).await;
    let mut scale = test.maps().get_scale(MAP).await.unwrap();
    let status = scale.status.clone().unwrap();
    assert_eq!((status.replicas, status.selector.as_deref()), (2, Some("app=store")));

    scale.spec.as_mut().unwrap().replicas = Some(3);
    test.maps().replace_scale(MAP, &Default::default(), &scale).await.unwrap();
    assert_eq!(test.report_until_ready().await.replicas, Some(3));
    assert_eq!(pods(&test).await, 3);

    let mut listed = ring_of(3);
    listed["ring"] = json!({"nodes": nodes("store-0 store-1 store-2")});
    test.kubectl(&["patch", "shardmap/events", "--type=json", "-p", &replace(&listed)]).success();
    assert_eq!(test.ready(MAP).await.selector, None);
}

fn replace(spec: &Value) -> String {
    json!([{"op": "replace", "path": "/spec", "value": spec}]).to_string()
}
