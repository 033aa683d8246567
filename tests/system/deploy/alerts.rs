use serde_json::json;

use super::tool;
use crate::harness::deployment::{Deployment, StoreKind, ring};
use crate::harness::{eventually, run};

#[test]
fn promtool_accepts_the_rules_and_each_fires_on_its_fault() {
    run(&mut tool("promtool", &["check", "rules", "deploy/monitoring/alerts.yaml"]), "").success();
    run(&mut tool("promtool", &["test", "rules", "tests/system/deploy/alerts.yaml"]), "").success();
}

#[tokio::test]
async fn the_daemons_export_every_metric_that_the_rules_read() {
    let spec = json!({"placement": "Ring", "ring": ring(0..1, 1)});
    let store = Deployment::start(StoreKind::Folder, 1, &spec).await;
    let (node, router) = (store.nodes[0].daemon.process(), store.routers[0].process());
    let daemons = [store.controller.as_ref().unwrap(), node, router];

    let rules = include_str!("../../../deploy/monitoring/alerts.yaml");
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let metrics = Vec::from_iter(words.filter(|word| word.starts_with("shardmap_")));
    assert!(!metrics.is_empty());
    for metric in metrics {
        eventually(metric, async || {
            let pages = futures::future::join_all(daemons.map(|each| each.page("/metrics"))).await;
            let mut lines = pages.iter().flat_map(|(_, page)| page.lines());
            lines.any(|line| line.split([' ', '{']).next() == Some(metric)).then_some(())
        })
        .await;
    }
}
