//! Compares the list of metrics with what the daemons export.

use std::collections::{BTreeMap, BTreeSet};

use super::page;
use crate::agent::Cluster;
use crate::harness::deployment::{Deployment, StoreKind, calendar};
use crate::harness::eventually;
use crate::traffic::call;

#[derive(Debug, PartialEq)]
struct Metric {
    kind: String,
    labels: BTreeSet<String>,
}

#[tokio::test]
async fn each_daemon_exports_exactly_the_metrics_that_are_listed() {
    // The first migration and a write give a series to every metric that has labels.
    let store = Deployment::start(StoreKind::Folder, 1, &calendar([0])).await;
    let controller = store.controller.as_ref().unwrap();
    let counted =
        async || (controller.metric("shardmap_migrations_total").await > 0.0).then_some(());
    eventually("the controller to count the migration", counted).await;

    call::<()>(&store.routers[0].client().await, "SET key value").await.unwrap();

    let (node, router) = (store.nodes[0].daemon.process(), store.routers[0].process());
    let services = Cluster::of_two_shards().await;
    let agent = services.agents[0].process.as_ref().unwrap();
    let daemons =
        [("Controller", controller), ("Node", node), ("Router", router), ("Agent", agent)];
    for (heading, daemon) in daemons {
        let (listed, exported) = (listed(heading), exported(&daemon.page("/metrics").await.1));
        assert!(!exported.is_empty(), "the {heading} exports nothing");
        for name in listed.keys().chain(exported.keys()) {
            assert_eq!(listed.get(name), exported.get(name), "{name}: listed, and exported");
        }
    }
}

/// The rows of the table under a heading.
fn listed(heading: &str) -> BTreeMap<String, Metric> {
    let page = page("reference/metrics.md");
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).expect(heading);
    let rows = section.lines().filter(|line| line.starts_with("| `")).map(|row| {
        let cells = Vec::from_iter(row.split('|').map(|cell| cell.trim().replace('`', "")));
        let labels = cells[3].split_terminator(", ").map(String::from).collect();
        (cells[1].clone(), Metric { kind: cells[2].clone(), labels })
    });
    rows.collect()
}

/// The metrics of an OpenMetrics page, under the names that a query uses.
fn exported(page: &str) -> BTreeMap<String, Metric> {
    let families = page.split("# TYPE ").skip(1).map(|family| {
        let (name, kind) = family.lines().next().unwrap().split_once(' ').unwrap();
        let series = family.lines().filter(|line| line.starts_with(name));
        let pairs =
            series.filter_map(|line| line.split_once('{')).flat_map(|(_, all)| all.split(','));
        let labels = pairs.map(|pair| pair.split('=').next().unwrap());
        // Every histogram has `le` on its buckets.
        let labels = labels.filter(|&label| label != "le").map(String::from).collect();
        let suffix = if kind == "counter" { "_total" } else { "" };
        (format!("{name}{suffix}"), Metric { kind: kind.into(), labels })
    });
    families.collect()
}
