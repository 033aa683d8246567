//! More than one controller.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{Patch, PatchParams};
use nix::sys::signal::Signal;
use serde_json::json;
use shardmap::engine::status::Step;

use super::{fixture::*, relay::Relay};
use crate::harness::{Process, eventually};

fn candidate(test: &Fixture, identity: &str) -> Process {
    let election = ["--leader-elect", "--identity", identity];
    test.daemon(&[&["controller", "--watch-namespace", &test.name][..], &election].concat())
}

async fn leading(controller: &Process, expected: bool) {
    let leads = async || controller.metric("shardmap_leader").await == 1.0;
    eventually("a change of leader", async || (leads().await == expected).then_some(())).await;
}

async fn leader_and_standby(test: &Fixture) -> (Process, Process) {
    let leader = candidate(test, "first");
    leading(&leader, true).await;
    let standby = candidate(test, "second");
    standby.logged("waiting for the lease").await;
    (leader, standby)
}

#[tokio::test]
async fn a_leader_that_stops_cleanly_hands_over_before_its_lease_runs_out() {
    let test = Fixture::without_controller().await;
    let (mut leader, standby) = leader_and_standby(&test).await;
    test.put(MAP, &acknowledged("a:0:9:n0")).await;
    test.report_until_step(Step::DataCopied).await;
    assert_eq!(standby.page("/readyz").await.0, 200);
    assert_eq!(standby.metric("shardmap_reconciles_total").await, 0.0);

    let leases = Api::<Lease>::default_namespaced(test.client.clone());
    let lease = async || leases.get("shardmap-controller").await.unwrap().spec.unwrap();
    leader.signal(Signal::SIGTERM);
    let last = lease().await;
    assert!(leader.exit().await.success());
    leading(&standby, true).await;
    test.report_until_ready().await;

    let next = lease().await;
    assert!(next.holder_identity.unwrap().starts_with("second_"));
    // With no renewal time, we looked just after the release.
    if let (Some(renewed), Some(seconds)) = (last.renew_time, last.lease_duration_seconds) {
        assert!(next.acquire_time.unwrap().0.duration_since(renewed.0).as_secs() < seconds.into());
    }
}

#[tokio::test]
async fn a_frozen_leader_is_replaced_and_steps_down_when_it_wakes() {
    let test = Fixture::without_controller().await;
    let (leader, standby) = leader_and_standby(&test).await;
    let edit = test.put(MAP, &acknowledged("a:0:9:n0")).await;
    test.report_until_step(Step::DataCopied).await;

    leader.signal(Signal::SIGSTOP);
    leading(&standby, true).await;
    test.report_until_step(Step::RoutingSwitched).await;
    leader.signal(Signal::SIGCONT);
    test.report_until_ready().await;
    leading(&leader, false).await;
    assert_one_ordered_migration(&test.history(&edit).await);
    assert!(!leader.page("/metrics").await.1.contains(r#"name="events""#));
}

#[tokio::test]
async fn a_lease_lasts_while_it_is_renewed_whatever_its_holders_clock_says() {
    let test = Fixture::without_controller().await;
    let (relay, leases) =
        (Relay::new(&test).await, Api::<Lease>::default_namespaced(test.client.clone()));
    let renew = async |hours_ahead: i64, seconds: i32| {
        let time = MicroTime(Timestamp::now() + SignedDuration::from_hours(hours_ahead));
        let spec =
            json!({"holderIdentity": "other", "leaseDurationSeconds": seconds, "renewTime": time});
        let mut lease =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec});
        lease["metadata"]["name"] = "shardmap-controller".into();
        let options = PatchParams::apply("other").force();
        leases.patch("shardmap-controller", &options, &Patch::Apply(lease)).await.unwrap();
    };
    renew(-1, 600).await;
    let (standby, mut requests) = (relay.controller(&test, &["--leader-elect"]), Vec::new());
    eventually("a few looks at the lease", async || {
        requests.extend(relay.take_requests().into_iter().filter(|it| it.contains("/leases")));
        (requests.len() >= 8).then_some(())
    })
    .await;
    assert!(requests.iter().all(|request| request.starts_with("GET ")), "{requests:#?}");

    renew(1, 1).await;
    leading(&standby, true).await;
}

#[tokio::test]
async fn two_controllers_that_both_lead_write_each_step_once() {
    let test = Fixture::new().await;
    let both = [test.process(), &test.namespace.controller()];
    let mut conflicts = 0.0;
    for round in 1.. {
        let edit = test.put(MAP, &json!({"shards": shards(&format!("a:0:{round}"))})).await;
        test.ready(MAP).await;
        let history = test.history(&edit).await;
        assert_one_ordered_migration(&history);
        assert_eq!(history.len(), 8);
        for controller in both {
            conflicts += controller.metric(r#"shardmap_reconciles_total{result="conflict"}"#).await;
        }
        if conflicts >= 5.0 {
            break;
        }
        assert!(round < 100, "the controllers never raced");
    }
}
