//! What Helm, Argo CD and a pull-request check make of real maps.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::tool;
use crate::harness::{Namespace, Process, ROOT, eventually, run};

fn manifest(spec: &Value) -> String {
    let metadata = json!({"name": "map"});
    json!({"apiVersion": "shardmap.dev/v1alpha1", "kind": "ShardMap", "metadata": metadata, "spec": spec})
        .to_string()
}

fn one_shard(migration: Value) -> Value {
    json!({"shards": [{"id": "a", "start": 0, "end": 9}], "migration": migration})
}

fn unsatisfiable() -> Value {
    json!({"limit": 2, "minDepth": 2, "shards": [{"id": "a", "start": 0, "end": 9}]})
}

fn stored(ns: &Namespace) -> Option<Value> {
    serde_json::from_str(&ns.kubectl(&["get", "shardmap/map", "--output=json"]).stdout).ok()
}

/// The map, once its Ready condition gives this reason for the current spec.
async fn with_reason(ns: &Namespace, reason: &str) -> Value {
    eventually(reason, async || {
        let map = stored(ns)?;
        let ready =
            map["status"]["conditions"].as_array()?.iter().find(|c| c["type"] == "Ready")?;
        let current = ready["observedGeneration"] == map["metadata"]["generation"];
        (current && ready["reason"] == reason).then_some(map)
    })
    .await
}

fn helm_install(ns: &Namespace, chart: &Path, spec: &Value) -> Process {
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: map, version: 1.0.0}").unwrap();
    fs::create_dir(chart.join("templates")).unwrap();
    fs::write(chart.join("templates/map.yaml"), manifest(spec)).unwrap();
    // Longer than the test's patience, so that running out of time cannot pass for failing.
    let mut helm = tool("helm", &["install", "map", "--wait", "--timeout=1h", "-n", &ns.name]);
    helm.arg(chart).env("KUBECONFIG", ns.kubeconfig).env("KUBECACHEDIR", chart.join(".cache"));
    Process::spawn(&mut helm)
}

#[tokio::test]
async fn helm_waits_for_the_controller_and_then_for_the_migration() {
    let (ns, chart) = (Namespace::new().await, TempDir::new().unwrap());
    let mut helm = helm_install(&ns, chart.path(), &one_shard(json!({"paused": true})));
    let mut still_waits = async || {
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert!(helm.is_running(), "Helm did not wait:\n{}", helm.log());
    };
    eventually("Helm to create the map", async || stored(&ns)).await;
    still_waits().await;
    let _controller = ns.controller();
    with_reason(&ns, "Paused").await;
    still_waits().await;

    let resume = r#"{"spec": {"migration": {"paused": false}}}"#;
    ns.kubectl(&["patch", "shardmap/map", "--type=merge", "--patch", resume]).success();
    assert!(helm.exit().await.success());
    assert_eq!(stored(&ns).unwrap()["status"]["lastMigration"]["outcome"], "Completed");
}

#[tokio::test]
async fn helm_fails_on_a_stalled_map_and_says_why() {
    let (ns, chart) = (Namespace::new().await, TempDir::new().unwrap());
    let _controller = ns.controller();
    let mut helm = helm_install(&ns, chart.path(), &unsatisfiable());
    assert!(!helm.exit().await.success());
    assert!(helm.log().contains("The spec cannot be carried out"), "{}", helm.log());
}

fn lua(value: &Value) -> String {
    let field = |(key, value): (&String, &Value)| format!("[ [=[{key}]=] ] = {}", lua(value));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("[=[{text}]=]"),
        Value::Array(items) => format!("{{{}}}", items.iter().map(lua).join(", ")),
        Value::Object(fields) => format!("{{{}}}", fields.iter().map(field).join(", ")),
        plain => plain.to_string(),
    }
}

/// `status: message`, from a script that can reach no more than Argo CD lets it.
#[track_caller]
fn assert_health(map: &Value, expected: &str) {
    let program = format!(
        "local sandbox = {{obj = {}, ipairs = ipairs}}
         local health = assert(loadfile('examples/gitops/argocd/health.lua', 't', sandbox))()
         print(health.status .. ': ' .. health.message)",
        lua(map)
    );
    let health = run(&mut tool("lua", &["-"]), program).success();
    assert!(health.starts_with(expected), "{health}");
}

#[tokio::test]
async fn argo_cd_sees_each_state_of_a_map() {
    let ns = Namespace::new().await;
    ns.apply(&manifest(&one_shard(json!({}))));
    assert_health(&stored(&ns).unwrap(), "Progressing: Waiting for the controller");
    let controller = ns.controller();
    let mut settled = with_reason(&ns, "Settled").await;
    assert_health(&settled, "Healthy: 1 shard");
    let degraded = json!({"type": "Degraded", "status": "True", "message": "a is out of sync"});
    settled["status"]["conditions"].as_array_mut().unwrap().push(degraded);
    assert_health(&settled, "Degraded: a is out of sync");

    drop(controller);
    ns.apply(&manifest(&unsatisfiable()));
    assert_health(&stored(&ns).unwrap(), "Progressing: Waiting for the controller");
    let _controller = ns.controller();
    assert_health(&with_reason(&ns, "UnsatisfiableRanges").await, "Degraded: The spec cannot");

    for (migration, reason) in
        [(json!({"paused": true}), "Paused"), (json!({"approval": "Manual"}), "AwaitingApproval")]
    {
        let mut spec = one_shard(migration);
        spec["shards"][0]["end"] = json!(99);
        ns.apply(&manifest(&spec));
        assert_health(&with_reason(&ns, reason).await, "Suspended");
    }

    ns.kubectl(&["delete", "shardmap/map"]).success();
    let mut spec = one_shard(json!({"mode": "Acknowledged"}));
    spec["ring"] = json!({"nodes": [{"name": "silent"}]});
    ns.apply(&manifest(&spec));
    assert_health(&with_reason(&ns, "Migrating").await, "Progressing: Step 1 of 7");
}

#[test]
fn the_pull_request_check_compares_a_map_with_its_old_self_even_if_it_was_renamed() {
    let repository = TempDir::new().unwrap();
    let inside = |mut command: Command| {
        let binaries = Path::new(env!("CARGO_BIN_EXE_shardmap")).parent().unwrap();
        command.env("PATH", format!("{}:{}", binaries.display(), env::var("PATH").unwrap()));
        run(command.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(&repository), "")
    };
    let git = |args: &[&str]| inside(tool("git", args)).success();
    let commit = |file: &str, end: i64| {
        let mut spec = one_shard(json!({"mode": "Acknowledged"}));
        spec["ring"] = json!({"nodes": [{"name": "store-0"}]});
        spec["shards"][0]["end"] = json!(end);
        fs::write(repository.path().join(file), manifest(&spec).replace(',', ",\n")).unwrap();
        git(&["add", "--all"]);
        git(&["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", file]);
    };
    let check = || inside(tool(&format!("{ROOT}/examples/gitops/check-maps"), &["base"]));

    git(&["init"]);
    commit("map.yaml", 50);
    git(&["tag", "base"]);
    fs::write(repository.path().join("other.yaml"), "kind: ConfigMap").unwrap();
    commit("map.yaml", 99);
    let growth = check().success();
    assert!(growth.contains("== map.yaml") && !growth.contains("other.yaml"), "{growth}");

    git(&["mv", "map.yaml", "new name.yaml"]);
    commit("new name.yaml", 20);
    let loss = check().failure();
    assert!(loss.contains("21") && loss.contains("50"), "{loss}");
}
