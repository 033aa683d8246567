//! The alert rules and the Grafana dashboard, against a Prometheus that scrapes the real daemons.

use std::fs;

use serde_json::{Value, json};

use super::tool;
use crate::harness::deployment::{Deployment, StoreKind, calendar};
use crate::harness::{Process, eventually, free_port, run};
use crate::traffic::call;

#[test]
fn promtool_accepts_the_rules_and_each_fires_on_its_fault() {
    run(&mut tool("promtool", &["check", "rules", "deploy/monitoring/alerts.yaml"]), "").success();
    run(&mut tool("promtool", &["test", "rules", "tests/system/deploy/alerts.yaml"]), "").success();
}

#[tokio::test]
async fn every_panel_has_data_and_every_metric_of_the_rules_is_there() {
    let store = Deployment::start(StoreKind::Folder, 1, &calendar([0])).await;
    let client = store.routers[0].client().await;
    let (address, _prometheus) = prometheus(&store).await;
    let series = async |query: &str| {
        eventually(query, async || {
            call::<()>(&client, "SET key value").await.unwrap();
            let ran = run(
                &mut tool("promtool", &["query", "instant", "-o", "json", &address, query]),
                "",
            );
            assert!(!ran.stderr.contains("bad_data"), "{query}: {}", ran.stderr);
            serde_json::from_str::<Value>(&ran.stdout)
                .ok()?
                .get(0)
                .map(|first| first["metric"].clone())
        })
        .await
    };

    let rules = include_str!("../../../deploy/monitoring/alerts.yaml");
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let metrics = Vec::from_iter(words.filter(|word| word.starts_with("shardmap_")));
    assert!(!metrics.is_empty());
    for metric in metrics {
        series(metric).await;
    }

    let dashboard = include_str!("../../../deploy/monitoring/grafana-dashboard.json");
    let dashboard =
        dashboard.replace("$namespace", &store.namespace.name).replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|it| it["type"] != "row");
    for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let labels = series(target["expr"].as_str().unwrap()).await;
        for named in target["legendFormat"].as_str().unwrap().split("{{").skip(1) {
            assert!(
                labels[named.split_once("}}").unwrap().0].is_string(),
                "{target} gives {labels}"
            );
        }
    }
}

/// It labels its targets as the PodMonitor does.
async fn prometheus(store: &Deployment) -> (String, Process) {
    let (node, router) = (store.nodes[0].daemon.process(), store.routers[0].process());
    let mut targets = Vec::new();
    for (pod, daemon) in
        [("controller", store.controller.as_ref().unwrap()), ("node", node), ("router", router)]
    {
        let address = format!("127.0.0.1:{}", daemon.metrics_port().await);
        targets.push(json!({"targets": [address], "labels": {"namespace": store.namespace.name, "pod": pod}}));
    }
    let job = json!({"job_name": "shardmap", "scrape_interval": "1s", "honor_labels": true, "static_configs": targets});
    let (config, address) = (store.path("prometheus.yaml"), format!("127.0.0.1:{}", free_port()));
    fs::write(&config, json!({"scrape_configs": [job]}).to_string()).unwrap();
    let mut command = tool("prometheus", &["--web.listen-address", &address, "--config.file"]);
    command.arg(config).arg("--storage.tsdb.path").arg(store.path("prometheus"));
    (format!("http://{address}"), Process::spawn(&mut command))
}
