//! The verbs that talk to a cluster, with the test in the place of the nodes.

use std::os::unix::fs::symlink;

use kube::api::{Api, Patch, PatchParams};
use serde_json::json;
use shardmap::api::ShardMember;

use super::*;
use crate::harness::Process;

/// One shard on `owners`, in Acknowledged mode.
fn held_by(owners: &str) -> String {
    let shards = format!("shards: [{{id: a, start: 0, end: 9, owners: [{owners}]}}]");
    map(&format!("{shards}, migration: {{mode: Acknowledged}}"))
}

async fn report(ns: &Namespace, map: &Value, node: &str, mut report: Value) {
    report["shardMapUID"] = map["metadata"]["uid"].clone();
    report["storeID"] = format!("disk-{node}").into();
    let members: Api<ShardMember> = Api::default_namespaced(ns.client.clone());
    let (name, patch) = (ShardMember::name_for("m", node), Patch::Merge(json!({"status": report})));
    let write = async || members.patch_status(&name, &PatchParams::default(), &patch).await.ok();
    eventually("the member", write).await;
}

/// Reports every step for every node, until `step` is under way or the map is Ready.
async fn report_until(ns: &Namespace, step: &str) -> Value {
    let mut reported = Value::Null;
    loop {
        let map = map_when(ns, "m", |status| status["sequence"] != reported).await;
        let migration = &map["status"]["migration"];
        if migration["step"] == step || is(&map["status"], "Ready") {
            return map;
        }
        reported = map["status"]["sequence"].clone();
        for node in migration["waitingFor"].as_array().into_iter().flatten() {
            report(ns, &map, node.as_str().unwrap(), json!({"sequence": reported})).await;
        }
    }
}

#[tokio::test]
async fn status_and_locate_follow_a_migration() {
    let ns = Namespace::new().await;
    ns.apply(&held_by("p"));
    assert_says(&online(&ns, "status m").success(), "m is waiting for the controller");
    assert_says(&online(&ns, "locate m 5").failure(), "m has no layout yet");
    let _controller = ns.controller();
    report_until(&ns, "Ready").await;

    ns.apply(&held_by("q"));
    let mut watch = Process::spawn(&mut ns.shardmap(&["status", "m", "--watch"]));
    let copying = report_until(&ns, "DataCopied").await;
    let sequence = &copying["status"]["sequence"];
    let progress = json!({"sequence": sequence, "bytesDone": 1 << 20, "bytesTotal": 4 << 20});
    report(&ns, &copying, "q", json!({"progress": progress})).await;
    let line = watch.logged("[#####---------------]  25%  1.0 MiB of 4.0 MiB").await;
    assert_says(&line, "left waiting for p, q");
    assert_says(
        &online(&ns, "status m").success(),
        "[x] DoubleWritesEnabled [>] DataCopied [#####-",
    );
    assert_says(&online(&ns, "locate m 5").success(), "Reads p Writes p,q");
    assert_says(&online(&ns, "status m --watch --timeout 1s").failure(), "m is not Ready after 1s");

    report_until(&ns, "Ready").await;
    assert!(watch.exit().await.success());
    assert_says(&watch.log(), "m is Ready");
    assert_says(&online(&ns, "locate m 5").success(), "Reads q Writes q");
    assert_eq!(json(online(&ns, "status m -o json").success()), ready(&ns, "m").await);
}

#[tokio::test]
async fn a_watch_fails_when_the_map_stalls_or_is_deleted() {
    let ns = Namespace::new().await;
    let _controller = ns.controller();
    ns.apply(&held_by(""));
    assert_says(&online(&ns, "status m --watch").failure(), "m is Stalled (NoOwners)");
    assert_says(&online(&ns, "status m").failure(), "m is Stalled (NoOwners)");

    ns.apply(&held_by("p"));
    let mut watch = Process::spawn(&mut ns.shardmap(&["status", "m", "--watch"]));
    watch.logged("waiting for p").await;
    ns.kubectl(&["delete", "shardmap", "m"]).success();
    assert_eq!(watch.exit().await.code(), Some(1));
    assert_says(&watch.log(), "the ShardMap m was deleted");
    assert_says(&online(&ns, "status m").failure(), "there is no ShardMap m in the namespace");
}

#[tokio::test]
async fn pause_holds_a_change_back_until_resume() {
    let ns = Namespace::new().await;
    let _controller = ns.controller();
    let ending = |end| map(&format!("shards: [{{id: a, start: 0, end: {end}}}]"));
    ns.apply(&ending(9));
    ready(&ns, "m").await;

    assert_eq!(online(&ns, "pause m").success(), "shardmap/m paused\n");
    ns.apply(&ending(19));
    assert_eq!(map_when(&ns, "m", |_| true).await["status"]["shards"][0]["end"], 9);
    assert_says(&online(&ns, "status m").success(), "m is not Ready (Paused)");
    online(&ns, "resume m").success();
    assert_eq!(ready(&ns, "m").await["status"]["shards"][0]["end"], 19);
}

#[tokio::test]
async fn the_id_from_an_offline_plan_approves_it_live_or_from_git() {
    let ns = Namespace::new().await;
    let _controller = ns.controller();
    let ending = |end| {
        map(&format!("shards: [{{id: a, start: 0, end: {end}}}], migration: {{approval: Manual}}"))
    };
    let plan_id = |old, new| {
        let plan = plan_change(&ending(old), &ending(new), "").success();
        plan.lines().find_map(|line| line.strip_prefix("Plan id: ")).unwrap().to_owned()
    };
    ns.apply(&ending(9));
    ready(&ns, "m").await;
    assert_says(&online(&ns, "approve m plan-0").failure(), "no plan that waits");

    let approved = offline(&format!("approve m {} -f -", plan_id(9, 19)), ending(19)).success();
    assert_says(&plan_change(&ending(9), &approved, "").success(), "It is approved.");
    ns.apply(&approved);
    assert_eq!(ready(&ns, "m").await["status"]["shards"][0]["end"], 19);

    ns.apply(&ending(29));
    map_when(&ns, "m", |status| status["planAwaitingApproval"].is_string()).await;
    let id = plan_id(19, 29);
    assert_says(&online(&ns, "approve m plan-0").failure(), &format!("{id}, not plan-0"));
    online(&ns, &format!("approve m {id}")).success();
    assert_eq!(ready(&ns, "m").await["status"]["shards"][0]["end"], 29);
}

#[tokio::test]
async fn declare_lost_strikes_a_node_and_asks_before_the_last_copy() {
    let ns = Namespace::new().await;
    let _controller = ns.controller();
    ns.apply(&held_by("p, q"));
    report_until(&ns, "Ready").await;
    assert_says(&online(&ns, "declare-lost m z").failure(), "m has no node z");

    assert_says(&online(&ns, "declare-lost m q").success(), "store disk-q declared lost");
    // Even before the controller has acted on that, q no longer counts as a copy.
    assert_says(
        &online(&ns, "declare-lost m p").failure(),
        "p holds the last copy of positions 0..9",
    );
    map_when(&ns, "m", |status| status["shards"][0]["owners"] == json!(["p"])).await;

    online(&ns, "declare-lost m p --accept-data-loss").success();
    map_when(&ns, "m", |status| status["exceptions"][0]["lost"] == true).await;
    assert_says(&online(&ns, "locate m 5").failure(), "was on a lost store");
}

#[tokio::test]
async fn kubectl_runs_it_as_a_plugin_with_the_usual_flags() {
    let ns = Namespace::new().await;
    ns.apply(&map(""));
    let folder = tempfile::tempdir().unwrap();
    symlink(env!("CARGO_BIN_EXE_shardmap"), folder.path().join("kubectl-shardmap")).unwrap();
    let plugin = |context: &str| {
        let mut kubectl = std::process::Command::new(tools().join("kubectl"));
        kubectl.env("PATH", folder.path()).env("KUBECONFIG", folder.path().join("absent"));
        kubectl.args(["shardmap", "status", "m", "-n", &ns.name, "--context", context]);
        run(kubectl.arg("--kubeconfig").arg(ns.kubeconfig), "")
    };
    assert_says(&plugin("test").success(), "m is waiting for the controller");
    assert_says(&plugin("other").failure(), "cannot tell which cluster to use");
}

#[tokio::test]
async fn a_router_on_an_immediate_map_prints_the_cause_and_nothing_else() {
    let ns = Namespace::new().await;
    ns.apply(&map(""));
    // Whether a call is under way as it exits is a matter of chance.
    for _ in 0..10 {
        let refusal = online(&ns, "router --map m --listen 127.0.0.1:0 --log-level warn").failure();
        assert_says(&refusal, "error: the ShardMap's migration.mode is Immediate");
        assert_eq!(refusal.lines().count(), 1, "{refusal}");
    }
}
