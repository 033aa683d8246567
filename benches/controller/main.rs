//! The controller against a real API server. Name parts to run only those:
//! `scripts/bench --bench controller -- ready beside growth many`

#[allow(dead_code, unused_imports, reason = "the tests use more of it")]
#[path = "../../tests/system/harness/mod.rs"]
mod harness;
mod subject;

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Api;
use kube::api::{PartialObjectMeta, PostParams};
use serde_json::{Value, json};
use shardmap::api::ShardMap;
use shardmap::engine::migration::{Observation, advance};

use harness::Namespace;
use subject::Subject;

const ROUNDS: usize = 7;

#[tokio::main]
async fn main() {
    let parts: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let wanted = |part: &str| parts.is_empty() || parts.iter().any(|chosen| chosen == part);
    if wanted("ready") {
        apply_to_ready().await;
    }
    if wanted("beside") {
        small_beside_huge().await;
    }
    if wanted("growth") {
        growth().await;
    }
    if wanted("many") {
        many_maps(100).await;
        many_maps(1000).await;
    }
}

/// Shards with three owners each. No node of one round is in the next, so every shard moves.
fn spec(shards: i64, nodes: usize, round: usize) -> Value {
    let shards = (0..shards).map(|index| {
        let start = 1_000_000_000_000 + index * 1000;
        json!({"id": format!("shard-{index:05}"), "start": start, "end": start + 999})
    });
    let prefix = ["store", "cache"][round % 2];
    let nodes: Value = (0..nodes).map(|node| json!({"name": format!("{prefix}-{node}")})).collect();
    json!({"shards": shards.collect::<Value>(), "ring": {"nodes": nodes, "replicas": 3}})
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

async fn apply_to_ready() {
    let (subject, unwatched) = (Subject::start().await, Namespace::new().await);
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for round in 0..=ROUNDS {
        let spec = spec(2000, 9, round);
        let pair = (subject.migrate("map", &spec).await, bare_writes(&unwatched, &spec).await);
        // The first round creates the map, which moves nothing.
        if round > 0 {
            ours.push(pair.0.as_secs_f64());
            bare.push(pair.1.as_secs_f64());
        }
    }
    let ratios: Vec<f64> = ours.iter().zip(&bare).map(|(ours, bare)| ours / bare).collect();
    println!(
        "apply to Ready, 2000 shards: {:.2} s; eight bare writes: {:.2} s; ratio {:.2} of {:.2?}",
        median(ours),
        median(bare),
        median(ratios.clone()),
        ratios,
    );
}

/// Times plain updates with the very statuses that the controller would write.
async fn bare_writes(namespace: &Namespace, spec: &Value) -> Duration {
    let mut map = namespace.put("map", spec).await;
    let mut statuses = vec![map.status.take().unwrap()];
    for _ in 0..8 {
        let seen = Observation::new(&map.spec, statuses.last().unwrap(), Timestamp::now());
        statuses.push(advance(&seen).status);
    }
    assert!(statuses[8].is("Ready") && !statuses[7].is("Ready"));

    let api = Api::<PartialObjectMeta<ShardMap>>::default_namespaced(namespace.client.clone());
    let start = Instant::now();
    for status in statuses.into_iter().skip(1) {
        map.status = Some(status);
        let written = api.replace_subresource("status", "map", &PostParams::default(), &map).await;
        map.metadata = written.unwrap().metadata;
    }
    start.elapsed()
}

async fn small_beside_huge() {
    let subject = Subject::start().await;
    let (mut alone, mut beside) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        alone.push(subject.migrate("small", &spec(10, 3, round)).await.as_secs_f64());
    }
    subject.migrate("huge", &spec(5000, 9, 0)).await;
    subject.namespace.put("huge", &spec(5000, 9, 1)).await;
    let start = Instant::now();
    while subject.namespace.status("huge").await.is_none_or(|status| !status.is("Ready")) {
        let (round, start) = (ROUNDS + beside.len(), Instant::now());
        subject.namespace.put("small", &spec(10, 3, round)).await;
        subject.namespace.ready("small").await;
        beside.push(start.elapsed().as_secs_f64());
    }
    println!(
        "10 shards alone: {:.2} s; {} times during {:.1} s of moving 5000: {:.2} s, at worst {:.2} s",
        median(alone),
        beside.len(),
        start.elapsed().as_secs_f64(),
        median(beside.clone()),
        beside.into_iter().fold(0.0, f64::max),
    );
}

async fn growth() {
    let cases = [
        ("Immediate", 500, 10),
        ("Immediate", 5000, 10),
        ("Immediate", 500, 100),
        ("Immediate", 500, 1000),
        ("Acknowledged", 500, 10),
        ("Acknowledged", 500, 100),
    ];
    for (mode, shards, nodes) in cases {
        let subject = Subject::start().await;
        let [first, second] = [0, 1].map(|round| {
            let mut spec = spec(shards, nodes, round);
            spec["migration"] = json!({"mode": mode});
            spec
        });
        subject.migrate("map", &first).await;
        let (cpu, writes) = (subject.cpu_seconds(), subject.writes().await);
        let seconds = subject.migrate("map", &second).await.as_secs_f64();
        println!(
            "{mode}, {shards} shards, {nodes} nodes: {seconds:.2} s, {} writes; \
             the controller took {:.2} s of CPU and {:.0} MB",
            subject.writes().await - writes,
            subject.cpu_seconds() - cpu,
            subject.peak_megabytes(),
        );
    }
}

/// All maps exist before the controller starts, which is the most that it can meet at once.
async fn many_maps(count: usize) {
    let (namespace, spec) = (Namespace::new().await, spec(100, 9, 0));
    let create = async |index| drop(namespace.put(&format!("map-{index}"), &spec).await);
    stream::iter(0..count).for_each_concurrent(4, create).await;

    let start = Instant::now();
    let subject = Subject::start_in(namespace).await;
    subject.until_migrations(count as f64, Duration::from_millis(500)).await;
    let seconds = start.elapsed().as_secs_f64();
    subject.until_quiet().await;
    let writes = subject.writes().await;
    tokio::time::sleep(Duration::from_secs(10)).await;
    println!(
        "{count} maps of 100 shards: {seconds:.0} s, {writes} writes, then {} in 10 s at rest; \
         the controller took {:.1} s of CPU and {:.0} MB",
        subject.writes().await - writes,
        subject.cpu_seconds(),
        subject.peak_megabytes(),
    );
}
