//! Maps whose steps wait for their members.

use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use serde_json::json;
use shardmap::api::ShardMember;
use shardmap::engine::status::{Held, Outcome, Report, Step};

use super::fixture::*;
use crate::harness::eventually;

const BEFORE: &str = "a:0:49:n0 b:50:99:n1";
const AFTER: &str = "a:0:49:n0 b:50:99:n2";

/// Waits until exactly these nodes have a member that the map owns.
async fn members_of(test: &Fixture, nodes: &[&str]) -> Vec<ShardMember> {
    let uid = test.map().await.uid().unwrap();
    eventually(&format!("members for {nodes:?}"), async || {
        let mut members = test.members().list(&ListParams::default()).await.unwrap().items;
        members.sort_by(|a, b| a.spec.node.cmp(&b.spec.node));
        let is_owned = |member: &ShardMember| member.owner_references()[0].uid == uid;
        let are_right = members.iter().map(|member| &member.spec.node).eq(nodes);
        (are_right && members.iter().all(is_owned)).then_some(members)
    })
    .await
}

#[tokio::test]
async fn every_step_waits_for_the_last_node_of_both_layouts() {
    let test = Fixture::new().await;
    test.settle(&acknowledged(BEFORE)).await;
    let edit = test.put(MAP, &acknowledged(AFTER)).await;
    for step in Step::ALL {
        let status = test.status_where(MAP, |status| status.step() == Some(step)).await;
        assert_eq!(waiting_for(&status), ["n0", "n1", "n2"]);
        test.report("n1", status.sequence - 1).await;
        test.report("n0", status.sequence).await;
        test.report("n2", status.sequence).await;
        let waiting = test.status_where(MAP, |status| waiting_for(status) == ["n1"]).await;
        assert_eq!(waiting.step(), Some(step));
        test.report("n1", status.sequence).await;
    }
    let status = test.ready(MAP).await;
    assert_eq!((placed(&status).as_str(), status.store_id("n2")), (AFTER, Some("store-of-n2")));
    assert_one_ordered_migration(&test.history(&edit).await);
}

#[tokio::test]
async fn members_are_made_for_any_node_name_made_again_and_removed() {
    let test = Fixture::new().await;
    test.settle(&acknowledged("a:0:9:Rack/1.A b:10:19:n0")).await;
    let members = members_of(&test, &["Rack/1.A", "n0"]).await;
    assert_eq!(members[1].name_any(), "events.n0");

    test.members().delete("events.n0", &DeleteParams::default()).await.unwrap();
    assert_ne!(members_of(&test, &["Rack/1.A", "n0"]).await[1].uid(), members[1].uid());

    test.put(MAP, &acknowledged("a:0:9:n1 b:10:19:n0")).await;
    test.report_until_step(Step::SourceFiltersRebuilt).await;
    members_of(&test, &["Rack/1.A", "n0", "n1"]).await;
    test.report_until_ready().await;
    members_of(&test, &["n0", "n1"]).await;
}

#[tokio::test]
async fn a_revert_in_any_step_ends_at_the_old_layout() {
    let test = Fixture::new().await;
    test.settle(&acknowledged(BEFORE)).await;
    for step in Step::ALL {
        test.put(MAP, &acknowledged(AFTER)).await;
        test.report_until_step(step).await;
        let revert = test.put(MAP, &acknowledged(BEFORE)).await;
        let status = test.report_until_ready().await;
        assert_eq!(placed(&status), BEFORE);

        let mut steps: Vec<Step> =
            test.history(&revert).await.iter().filter_map(|status| status.step()).collect();
        steps.dedup();
        let outcome = status.last_migration.unwrap().outcome;
        match step {
            Step::Planned | Step::DoubleWritesEnabled | Step::DataCopied => {
                assert_eq!((&*steps, outcome), (&[Step::TargetsReleased][..], Outcome::RolledBack));
            }
            Step::TargetFiltersUpdated | Step::RoutingSwitched => {
                assert_eq!(steps, [Step::RoutingRestored, Step::TargetsReleased]);
                assert_eq!(outcome, Outcome::RolledBack);
            }
            _ => {
                let (finishing, back) = steps.split_at(steps.len() - Step::ALL.len());
                assert_eq!(finishing.last(), Some(&Step::SourceFiltersRebuilt));
                assert_eq!((back, outcome), (&Step::ALL[..], Outcome::Completed));
            }
        }
    }
}

#[tokio::test]
async fn a_mistyped_node_does_not_block_the_way_back() {
    let test = Fixture::new().await;
    test.settle(&acknowledged(BEFORE)).await;
    test.put(MAP, &acknowledged("a:0:49:n0 b:50:99:typo")).await;
    test.status_where(MAP, |status| waiting_for(status).contains(&"typo".into())).await;
    test.put(MAP, &acknowledged(BEFORE)).await;
    let status = test.reason("RollingBack").await;
    assert_eq!(waiting_for(&status), ["n0", "n1"]);
    test.report_until_ready().await;
    members_of(&test, &["n0", "n1"]).await;
}

#[tokio::test]
async fn a_last_copy_is_dropped_only_when_the_spec_names_its_range() {
    let test = Fixture::new().await;
    test.settle(&acknowledged(BEFORE)).await;
    let mut spec = acknowledged("a:0:49:n0");
    spec["migration"]["discardRanges"] = json!([{"start": 50, "end": 98}]);
    test.put(MAP, &spec).await;
    assert!(test.stalled("WouldDiscardData").await.contains("99"));
    assert_eq!(placed(&test.status(MAP).await.unwrap()), BEFORE);

    spec["migration"]["discardRanges"][0]["end"] = json!(99);
    assert_eq!(placed(&test.settle(&spec).await), "a:0:49:n0");
}

#[tokio::test]
async fn a_node_with_another_store_is_struck_and_filled_again() {
    let test = Fixture::new().await;
    let before = test.settle(&acknowledged("a:0:99:n0,n1")).await;
    let uid = test.map().await.uid().unwrap();
    test.send("n1", &Report::new(&uid, "empty-store", 0)).await;
    let struck = test.status_where(MAP, |status| status.step() == Some(Step::Planned)).await;
    assert_eq!(placed(&struck), "a:0:99:n0");
    assert!(struck.sequence > before.sequence);
    assert!(test.warning("StoreLost").await.contains("n1"));

    test.report("n0", struck.sequence).await;
    test.send("n1", &Report::new(&uid, "empty-store", struck.sequence)).await;
    test.status_where(MAP, |status| status.store_id("n1") == Some("empty-store")).await;
}

#[tokio::test]
async fn declaring_the_only_store_lost_stalls_the_map() {
    let test = Fixture::new().await;
    test.settle(&acknowledged(BEFORE)).await;
    let patch = json!({"spec": {"lostStoreID": store_of("n1")}}).to_string();
    test.kubectl(&["patch", "shardmember", "events.n1", "--type=merge", "-p", &patch]).success();
    assert!(test.stalled("DataLost").await.contains("50"));
}

#[tokio::test]
async fn a_map_made_again_adopts_its_members_and_their_data() {
    let test = Fixture::new().await;
    let before = test.settle(&acknowledged(BEFORE)).await;
    let old_uid = test.map().await.uid().unwrap();
    test.maps().delete(MAP, &DeleteParams::default()).await.unwrap();
    let uid = test.put(MAP, &acknowledged(BEFORE)).await.uid().unwrap();
    members_of(&test, &["n0", "n1"]).await;

    let mut held = Held::new(&old_uid, before.sequence, &before.digest);
    held.stores = ["n0", "n1"].map(|node| (node.to_owned(), store_of(node))).into();
    for node in ["n0", "n1"] {
        let mut report = Report::new(&uid, &store_of(node), 0);
        report.held = Some(held.clone());
        test.send(node, &report).await;
    }
    let status = test.ready(MAP).await;
    assert_eq!(placed(&status), BEFORE);
    assert!(status.adopted.is_some() && status.sequence > before.sequence, "{status:?}");
}
