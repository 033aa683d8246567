//! The fields of `spec.migration` that hold a migration back.

use kube::ResourceExt;
use serde_json::{Value, json};
use shardmap::engine::status::{Outcome, Progress, Report, Side, Step};

use super::fixture::*;

const BEFORE: &str = "a:0:99:n0";
const AFTER: &str = "a:0:99:n1";

fn steered(shards: &str, field: &str, value: impl Into<Value>) -> Value {
    let mut spec = acknowledged(shards);
    spec["migration"][field] = value.into();
    spec
}

async fn settled() -> Fixture {
    let test = Fixture::new().await;
    test.settle(&acknowledged(BEFORE)).await;
    test
}

#[tokio::test]
async fn a_paused_map_starts_no_step_but_still_rolls_back() {
    let test = settled().await;
    test.put(MAP, &steered(AFTER, "paused", true)).await;
    assert_eq!(test.reason("Paused").await.step(), None);

    test.put(MAP, &acknowledged(AFTER)).await;
    let copying = test.report_until_step(Step::DataCopied).await;
    test.put(MAP, &steered(AFTER, "paused", true)).await;
    test.report_until(|status| status.is("DataCopied")).await;
    assert_eq!(test.caught_up().await.sequence, copying.sequence);

    let status = test.settle(&steered(BEFORE, "paused", true)).await;
    assert_eq!(status.last_migration.unwrap().outcome, Outcome::RolledBack);
}

#[tokio::test]
async fn manual_approval_admits_only_the_plan_that_it_names() {
    let test = settled().await;
    let mut spec = steered(AFTER, "approval", "Manual");
    test.put(MAP, &spec).await;
    let plan = test.reason("AwaitingApproval").await.plan_awaiting_approval.unwrap();

    spec["migration"]["approvedPlan"] = json!(plan);
    spec["shards"] = shards("a:0:99:n2");
    test.put(MAP, &spec).await;
    assert_ne!(test.reason("AwaitingApproval").await.plan_awaiting_approval.unwrap(), plan);

    spec["shards"] = shards(AFTER);
    assert_eq!(test.settle(&spec).await.last_migration.unwrap().plan, plan);
}

#[tokio::test]
async fn a_revert_while_sources_are_held_copies_nothing() {
    let test = settled().await;
    test.put(MAP, &steered(AFTER, "holdSourcesSeconds", 3600)).await;
    let held = test.report_until(|status| status.is("RoutingSwitched")).await;
    let migration = held.migration.unwrap();
    assert_eq!((migration.reads, migration.writes), (Side::New, Side::Both));
    test.reason("HoldingSources").await;

    let revert = test.put(MAP, &acknowledged(BEFORE)).await;
    test.report_until_ready().await;
    let history = test.history(&revert).await;
    assert!(history.iter().filter_map(|status| status.step()).all(Step::is_rollback));
}

#[tokio::test]
async fn a_hold_ends_by_itself() {
    let test = settled().await;
    let edit = test.put(MAP, &steered(AFTER, "holdSourcesSeconds", 2)).await;
    test.report_until_ready().await;
    let migrations: Vec<_> =
        test.history(&edit).await.into_iter().filter_map(|status| status.migration).collect();
    let of = |step| migrations.iter().filter(move |migration| migration.step == step);
    let switched = of(Step::RoutingSwitched).find_map(|migration| migration.step_done_at).unwrap();
    let released = of(Step::SourcesReleased).next().unwrap().step_started_at;
    assert!(released.duration_since(switched).as_secs() >= 2);
}

#[tokio::test]
async fn a_missed_deadline_stalls_the_map_and_skips_nothing() {
    let test = settled().await;
    test.put(MAP, &steered(AFTER, "progressDeadlineSeconds", 1)).await;
    assert!(test.stalled("ProgressDeadlineExceeded").await.contains("n1"));
    assert_eq!(test.status(MAP).await.unwrap().step(), Some(Step::Planned));
    assert_eq!(placed(&test.report_until_ready().await), AFTER);
}

#[tokio::test]
async fn status_shows_how_far_a_copy_has_come() {
    let test = settled().await;
    let uid = test.put(MAP, &steered(AFTER, "maxBytesPerSecond", 1000)).await.uid().unwrap();
    let sequence = test.report_until_step(Step::DataCopied).await.sequence;
    let mut report = Report::new(&uid, &store_of("n1"), sequence - 1);
    report.progress = Some(Progress::new(sequence, 1000, 4000));
    test.send("n1", &report).await;

    let status =
        test.status_where(MAP, |status| status.summary.join("").contains("4000 bytes")).await;
    let progress = status.migration.unwrap().progress.unwrap();
    assert_eq!((progress.bytes_done, progress.bytes_total), (1000, 4000));
    assert!(progress.seconds_left.unwrap() >= 3);
}
