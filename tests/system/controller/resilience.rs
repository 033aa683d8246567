//! The controller killed, cut off and restarted, and how little it asks of the API server.

use std::sync::Arc;

use serde_json::{Value, json};
use shardmap::engine::status::{Condition, Status, Step};
use tokio::sync::Notify;

use super::{fixture::*, relay::Relay};
use crate::harness::{eventually, free_port, run};

const BEFORE: &str = "a:0:49:n0 b:50:99:n1";
const AFTER: &str = "a:0:29:n0 b:30:99:n2";

fn is_status_write(request: &str) -> bool {
    request.starts_with("PUT ") && request.contains("/shardmaps/events/status")
}

/// Kills each controller after its first status write, before any other request gets through.
/// Returns how many it took to reach Ready.
async fn kill_after_every_write(test: &Fixture) -> usize {
    let relay = Relay::new(test).await;
    for life in 1.. {
        let before = test.map().await.status;
        let (written, mut has_written) = (Arc::new(Notify::new()), false);
        let notice = written.clone();
        relay.pass_only(move |request| {
            let may_pass = !has_written;
            if is_status_write(request) {
                has_written = true;
                notice.notify_one();
            }
            may_pass
        });
        let controller = relay.controller(test, &[]);
        written.notified().await;
        let status = test.status_where(MAP, |status| Some(status) != before.as_ref()).await;
        drop(controller);
        if status.is(Condition::READY) {
            return life;
        }
    }
    unreachable!()
}

async fn assert_kills_change_nothing(spec: impl Fn(&str) -> Value) {
    let undisturbed = Fixture::new().await;
    undisturbed.settle(&spec(BEFORE)).await;
    let expected = undisturbed.settle(&spec(AFTER)).await;

    let mut test = Fixture::new().await;
    test.settle(&spec(BEFORE)).await;
    test.controller = None;
    let edit = test.put(MAP, &spec(AFTER)).await;
    let (lives, status) = tokio::join!(kill_after_every_write(&test), test.report_until_ready());

    let history = test.history(&edit).await;
    assert_eq!(history.len(), lives);
    assert_one_ordered_migration(&history);
    let essence = |status: Status| (status.sequence, status.shards, status.nodes);
    assert_eq!(essence(status), essence(expected));
}

#[tokio::test]
async fn an_immediate_migration_survives_kill_9_after_every_status_write() {
    assert_kills_change_nothing(|text| json!({"shards": shards(text)})).await;
}

#[tokio::test]
async fn an_acknowledged_migration_survives_kill_9_after_every_status_write() {
    assert_kills_change_nothing(acknowledged).await;
}

#[tokio::test]
async fn consecutive_steps_need_no_read_between_them() {
    let mut test = Fixture::without_controller().await;
    let relay = Relay::new(&test).await;
    test.put(MAP, &json!({"shards": shards(BEFORE)})).await;
    test.controller = Some(relay.controller(&test, &[]));
    test.ready(MAP).await;

    let mut requests = relay.take_requests();
    requests.retain(|request| request.contains("/shardmaps/events"));
    assert!(requests[1..=8].iter().all(|request| is_status_write(request)), "{requests:#?}");
}

#[tokio::test]
async fn a_new_controller_writes_nothing_to_a_settled_waiting_or_stalled_map() {
    let mut test = Fixture::new().await;
    let relay = Relay::new(&test).await;
    test.settle(&acknowledged(BEFORE)).await;
    for (shards, reason) in
        [(BEFORE, "Settled"), ("a:0:9:n0", "WouldDiscardData"), (AFTER, "Migrating")]
    {
        test.put(MAP, &acknowledged(shards)).await;
        test.reason(reason).await;
        test.caught_up().await;

        test.controller = Some(relay.controller(&test, &[]));
        relay.take_requests();
        test.caught_up().await;
        let requests = relay.take_requests();
        assert!(requests.iter().any(|request| request.contains("/shardmaps/events")));
        assert!(requests.iter().all(|request| request.starts_with("GET ")), "{requests:#?}");
    }
}

#[tokio::test]
async fn a_migration_goes_on_after_the_api_server_was_out_of_reach() {
    let mut test = Fixture::without_controller().await;
    let relay = Relay::new(&test).await;
    test.controller = Some(relay.controller(&test, &[]));
    test.put(MAP, &acknowledged(BEFORE)).await;
    let sequence = test.report_until_step(Step::DataCopied).await.sequence;

    relay.cut();
    // With pauses that doubled, the test's patience would end before this many tries.
    let failures = || test.process().log().matches("cannot watch").count();
    eventually("the watches to keep trying", async || (failures() >= 12).then_some(())).await;
    test.report("n0", sequence).await;
    test.report("n1", sequence).await;
    relay.mend();
    assert_eq!(placed(&test.report_until_ready().await), BEFORE);
}

#[tokio::test]
async fn it_reports_health_metrics_and_json_logs_and_stops_cleanly() {
    let mut test = Fixture::without_controller().await;
    let args = ["controller", "--watch-namespace", &test.name, "--log-format=json"];
    test.controller = Some(test.daemon(&args));
    test.settle(&json!({"shards": shards("a:0:9:n0 b:10:19:n1")})).await;
    test.caught_up().await;

    let controller = test.process();
    assert_eq!(controller.page("/healthz").await.0, 200);
    assert_eq!(controller.page("/readyz").await.0, 200);
    let ready = format!(
        r#"shardmap_map_condition{{namespace="{}",name="events",condition="Ready"}}"#,
        test.name
    );
    for (series, expected) in [
        ("shardmap_leader", 1.0),
        ("shardmap_status_writes_total", 8.0),
        (r#"shardmap_step_duration_seconds_count{step="DataCopied"}"#, 1.0),
        (r#"shardmap_migrations_total{outcome="Completed"}"#, 1.0),
        ("shardmap_moves_total", 2.0),
        (&ready, 1.0),
    ] {
        assert_eq!(controller.metric(series).await, expected, "{series}");
    }

    test.kubectl(&["delete", "shardmap", MAP]).success();
    let is_forgotten = async || !controller.page("/metrics").await.1.contains(r#"name="events""#);
    eventually("the deleted map's series to go", async || is_forgotten().await.then_some(())).await;

    let mut controller = test.controller.take().unwrap();
    assert!(controller.terminate().await.success());
    let log = controller.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["reason"] == "Migrated"), "{log}");
}

#[tokio::test]
async fn it_says_why_it_cannot_start() {
    let test = Fixture::without_controller().await;
    let kubeconfig = std::fs::read_to_string(test.kubeconfig).unwrap();
    let server = kubeconfig.lines().find(|line| line.contains("server:")).unwrap();
    let closed = format!("    server: https://127.0.0.1:{}", free_port());
    let args = ["controller", "--watch-namespace", &test.name, "--kubeconfig=/dev/stdin"];
    let error = run(&mut test.shardmap(&args), kubeconfig.replace(server, &closed)).failure();
    assert!(error.contains("cannot list ShardMaps"), "{error}");

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let args = ["controller", "--watch-namespace", &test.name, "--metrics-addr", &address];
    let error = run(&mut test.shardmap(&args), "").failure();
    assert!(error.contains(&format!("--metrics-addr {address}")), "{error}");
}
