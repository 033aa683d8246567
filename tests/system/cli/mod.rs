//! The verbs for people, the demo and the Python member.

mod advise;
mod cluster;
mod dashboard;
mod demo;
mod edits;
mod init;
mod manifests;
mod member;
mod offline;
mod parity;
mod plan;
mod proxy_rules;
mod reach;
mod rebalance;

use std::fs;

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::harness::{Namespace, ROOT, Ran, eventually, run, shardmap};

/// Runs `shardmap ARGS` with no cluster to reach.
fn offline(args: &str, input: impl AsRef<[u8]>) -> Ran {
    run(&mut shardmap(&args.split_whitespace().collect::<Vec<_>>()), input)
}

/// Runs `shardmap ARGS` in a namespace.
fn online(ns: &Namespace, args: &str) -> Ran {
    run(&mut ns.shardmap(&args.split_whitespace().collect::<Vec<_>>()), "")
}

/// Runs `shardmap plan FLAGS` on a change from `old` to `new`.
fn plan_change(old: &str, new: &str, flags: &str) -> Ran {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, old).unwrap();
    let mut command = shardmap(&["plan", "-f", "-", "--from"]);
    run(command.arg(file.path()).args(flags.split_whitespace()), new)
}

/// The ShardMap `m`, with a spec in flow style.
fn map(spec: &str) -> String {
    format!(
        "apiVersion: shardmap.dev/v1alpha1\nkind: ShardMap\nmetadata: {{name: m}}\nspec: {{{spec}}}\n"
    )
}

fn example(name: &str) -> String {
    fs::read_to_string(format!("{ROOT}/examples/{name}.yaml")).unwrap()
}

fn json(text: impl AsRef<str>) -> Value {
    serde_json::from_str(text.as_ref()).unwrap()
}

/// The map as the API server has it, once its status answers its spec and satisfies `check`.
async fn map_when(ns: &Namespace, name: &str, check: impl Fn(&Value) -> bool) -> Value {
    let maps = kube::Api::<shardmap::api::ShardMap>::default_namespaced(ns.client.clone());
    eventually(&format!("a status of {name}"), async || {
        let map = serde_json::to_value(maps.get(name).await.unwrap()).unwrap();
        let is_current = map["status"]["observedGeneration"] == map["metadata"]["generation"];
        (is_current && check(&map["status"])).then_some(map)
    })
    .await
}

fn is(status: &Value, condition: &str) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|each| each["type"] == condition && each["status"] == "True")
}

async fn ready(ns: &Namespace, name: &str) -> Value {
    map_when(ns, name, |status| is(status, "Ready")).await
}

/// Whatever the width of a table's columns.
#[track_caller]
fn assert_says(output: &str, phrase: &str) {
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(squeezed(output).contains(&squeezed(phrase)), "no {phrase:?} in:\n{output}");
}

/// The folder that holds kubectl.
fn tools() -> std::path::PathBuf {
    run(&mut std::process::Command::new(format!("{ROOT}/scripts/tools")), "")
        .success()
        .trim()
        .into()
}
