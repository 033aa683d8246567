//! `shardmap top`: where a map's data and traffic are.

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use itertools::Itertools;
use shardmap::api::ShardMember;
use shardmap::engine::spec::Mode;
use shardmap::engine::status::Condition;
use shardmap::engine::usage::{Amounts, Measure, Overview};
use shardmap::wire;

use crate::cli::client::Maps;
use crate::cli::flags::{By, ClusterFlags, NodeAccessFlags};
use crate::cli::input::manifest::check_name;
use crate::cli::output::text::{bytes, count, figure, names, table};
use crate::cli::output::{self, Output};

const SHOWN_SHARDS: usize = 20;
const NODES_AT_ONCE: usize = 32;
const FIGURES: [&str; 4] = ["KEYS", "SIZE", "READS/S", "WRITES/S"];

#[derive(clap::Args)]
pub struct Args {
    /// Name of the ShardMap
    #[arg(value_parser = check_name)]
    name: String,
    /// What to sort by
    #[arg(long, default_value = "load")]
    by: By,
    /// List every shard, not only the first 20
    #[arg(long)]
    all: bool,
    /// Ask the nodes for the names of the hot keys, which the API server does not have
    #[arg(long)]
    keys: bool,
    #[command(flatten)]
    access: NodeAccessFlags,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let (name, maps) = (&self.name, Maps::of(cluster).await?);
        let (map, members) = (maps.get(name).await?, maps.members(name).await?);
        ensure!(
            map.spec.migration.mode == Mode::Acknowledged,
            "{name} has migration.mode Immediate, and so no nodes that measure it"
        );
        ensure!(map.spec.migration.is_measured(), "{name} is run by agents, which measure nothing");
        let status = map.status.clone().unwrap_or_default();
        let mut overview = Overview::of(&map.spec, &status, &map.profile(&members));
        let failures = if self.keys { self.name_keys(&mut overview, &members).await? } else { 0 };

        let by = Measure::from(self.by);
        let more = |a: Amounts, b: Amounts| b.by(by).total_cmp(&a.by(by));
        overview
            .nodes
            .sort_by(|a, b| more(a.amounts.unwrap_or_default(), b.amounts.unwrap_or_default()));
        overview.shards.sort_by(|a, b| more(a.amounts, b.amounts));
        if !overview.unmeasured.is_empty() {
            let nodes = names(&overview.unmeasured);
            output::note(&format!("warning: no report, or still counting: {nodes}"));
        }
        if let Some(degraded) = status.condition(Condition::DEGRADED).filter(|it| it.is_true()) {
            output::note(&format!("warning: {name} is Degraded: {}", degraded.message));
        }
        self.output
            .format
            .print(&overview, |it| nodes(it) + &self.shards(it) + &self.hot_keys(it))?;
        ensure!(failures == 0, "the hot keys of {} are missing", count(failures, "node"));
        Ok(())
    }

    /// Returns how many nodes did not answer.
    async fn name_keys(&self, overview: &mut Overview, members: &[ShardMember]) -> Result<usize> {
        let security = &self.access.load()?;
        let reports = members.iter().filter_map(ShardMember::report);
        let reachable = reports.filter_map(|(node, report)| Some((node, report.address.as_ref()?)));
        let asking = reachable.map(async |(node, at)| (node, wire::hot_keys(security, at).await));
        let answers: Vec<_> = stream::iter(asking).buffered(NODES_AT_ONCE).collect().await;
        let keys =
            answers.iter().flat_map(|(node, keys)| keys.iter().flatten().map(|it| (*node, it)));
        overview.name_hot_keys(keys);
        let failures = answers.iter().filter_map(|(node, keys)| Some((node, keys.as_ref().err()?)));
        Ok(failures
            .inspect(|(node, cause)| output::note(&format!("warning: {node}: {cause}")))
            .count())
    }

    fn shards(&self, Overview { shards, .. }: &Overview) -> String {
        if shards.is_empty() {
            return String::new();
        }
        let shown = if self.all { shards.len() } else { SHOWN_SHARDS };
        let rows = shards
            .iter()
            .take(shown)
            .map(|shard| row(&shard.id, Some(shard.amounts), names(&shard.owners)));
        let page =
            format!("\nShards\n{}", table(&[&["SHARD"][..], &FIGURES, &["OWNERS"]].concat(), rows));
        match shards.len().saturating_sub(shown) {
            0 => page,
            more => format!("{page}  and {more} more; --all lists them\n"),
        }
    }

    fn hot_keys(&self, Overview { hot_keys, .. }: &Overview) -> String {
        if hot_keys.is_empty() {
            return String::new();
        }
        let (columns, hint) =
            if self.keys { (5, "") } else { (4, "  --keys asks the nodes for their names\n") };
        let rows = hot_keys.iter().map(|hot| {
            let (requests, key) =
                (figure(hot.requests_per_second as f64), hot.key.clone().unwrap_or_default());
            [hot.position.0.to_string(), requests, names(&hot.shard), hot.node.clone(), key]
                [..columns]
                .to_vec()
        });
        let header = &["POSITION", "REQUESTS/S", "SHARD", "NODE", "KEY"][..columns];
        format!("\nHot keys\n{}{hint}", table(header, rows))
    }
}

fn nodes(Overview { nodes, imbalance, .. }: &Overview) -> String {
    let rows =
        nodes.iter().map(|node| row(&node.name, node.amounts, names(node.free_bytes.map(bytes))));
    let page = format!("Nodes\n{}", table(&[&["NODE"][..], &FIGURES, &["FREE"]].concat(), rows));
    match imbalance.iter().map(|(by, times)| format!("{times:.2} by {by}")).join(", ") {
        none if none.is_empty() => page,
        times => format!("{page}  Imbalance (busiest node over its fair share): {times}\n"),
    }
}

fn row(name: &str, amounts: Option<Amounts>, last: String) -> Vec<String> {
    let figures = amounts.map(|it| {
        [figure(it.keys), bytes(it.bytes.round() as u64), figure(it.reads), figure(it.writes)]
    });
    let figures = figures.unwrap_or_else(|| FIGURES.map(|_| "-".to_owned()));
    [name.to_owned()].into_iter().chain(figures).chain([last]).collect()
}
