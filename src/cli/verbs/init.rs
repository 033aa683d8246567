//! `shardmap init`: a first manifest.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};
use shardmap::engine::Span;
use shardmap::engine::arrangement::Arrangement;
use shardmap::engine::preview::Preview;
use shardmap::engine::spec::limits::MAX_SHARDS;
use shardmap::engine::spec::{PartitionsSpec, ShardSpec, Spec};
use shardmap::engine::status::Status;

use crate::cli::flags::ClusterFlags;
use crate::cli::input::manifest::{admit, check_name};
use crate::cli::output::{Format, Output};

/// With few shards, a ring alone leaves some nodes with many and some with none.
const MAX_LOAD_PERCENT: u32 = 100;
/// Even the most nodes may have this many points. Close numbers place nearly alike.
const VNODES: Range<u32> = 128..1000;
const VNODES_STEP: usize = 32;
const PROGRESS_DEADLINE_SECONDS: u32 = 600;

#[derive(clap::Args)]
pub struct Args {
    /// Name of the ShardMap
    #[arg(value_parser = check_name)]
    name: String,
    /// The nodes that hold the keys
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        default_value = "store-0,store-1,store-2"
    )]
    nodes: Vec<String>,
    /// How many nodes hold each key [default: 2, or 1 with one node]
    #[arg(long, value_name = "N")]
    replicas: Option<usize>,
    /// In place of a ring, this many equal shards of the keys' hashes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_SHARDS as u64))]
    shards: Option<u64>,
    /// Make those shards of integer keys in this range, such as 0..999999
    #[arg(long, value_name = "FIRST..LAST", requires = "shards", allow_hyphen_values = true, value_parser = range)]
    range: Option<Span>,
    /// In place of a ring, a calendar of partitions of this length: 6h, 1d, 2w or 1mo
    #[arg(long, value_name = "PERIOD", conflicts_with = "shards")]
    every: Option<String>,
    /// How many partitions stand ready [default: 3]
    #[arg(long, value_name = "N", requires = "every")]
    ahead: Option<u32>,
    /// How many past partitions are kept. Older ones are deleted [default: all]
    #[arg(long, value_name = "N", requires = "every")]
    keep: Option<u32>,
    /// Whose midnight a day starts at, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "every")]
    time_zone: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let mut map = json!({
            "apiVersion": "shardmap.dev/v1alpha1",
            "kind": "ShardMap",
            "metadata": {"name": self.name},
            "spec": self.spec()?,
        });
        if let Some(namespace) = cluster.namespace() {
            map["metadata"]["namespace"] = namespace.into();
        }
        if self.shards.is_some() {
            map["spec"]["ring"]["vnodes"] = evenest_vnodes(admit(&map)?).into();
        }
        if let Some(stall) =
            Preview::of(&admit(&map)?, &Status::default(), Timestamp::now()).stall()
        {
            bail!("the map would be Stalled: {}", stall.message);
        }
        let format = if self.output.format == Format::Json { Format::Json } else { Format::Yaml };
        format.print(&map, |_| String::new())
    }

    fn spec(&self) -> Result<Value> {
        let replicas = self.replicas.unwrap_or(self.nodes.len().min(2));
        ensure!(replicas <= self.nodes.len(), "--replicas {replicas} needs as many --nodes");
        let mut spec = json!({
            "placement": "Ring",
            "migration": {"mode": "Acknowledged", "progressDeadlineSeconds": PROGRESS_DEADLINE_SECONDS},
            "replication": {},
            "ring": {"replicas": replicas},
        });
        if self.shards.is_some() || self.every.is_some() {
            spec["ring"]["maxLoadPercent"] = MAX_LOAD_PERCENT.into();
        }
        spec["ring"]["nodes"] = self.nodes.iter().map(|name| json!({"name": name})).collect();

        if let Some(count) = self.shards {
            spec["placement"] = if self.range.is_some() { "KeyRange" } else { "HashRange" }.into();
            spec["shards"] = json!(equal_shards(self.range.unwrap_or(Span::HASHES), count.into())?);
        } else if let Some(every) = &self.every {
            let mut partitions = PartitionsSpec::new(every);
            partitions.ahead = self.ahead.unwrap_or(partitions.ahead);
            partitions.keep = self.keep;
            partitions.time_zone = self.time_zone.clone().unwrap_or(partitions.time_zone);
            (spec["placement"], spec["partitions"]) = ("TimeRange".into(), json!(partitions));
        }
        Ok(spec)
    }
}

/// Reads go to a shard's first owner, which bounded loads do not even out. Any number of points is as
/// good as another, so this takes one that happens to.
fn evenest_vnodes(mut spec: Spec) -> u32 {
    let unevenness = |vnodes: &u32| {
        spec.ring.as_mut()?.vnodes = *vnodes;
        let shards = Arrangement::of(&spec).ok()?.shards;
        Some(
            shards
                .iter()
                .map(|it| it.owners.first())
                .counts()
                .into_values()
                .map(|it| it * it)
                .sum::<usize>(),
        )
    };
    VNODES.step_by(VNODES_STEP).min_by_key(unevenness).unwrap_or(VNODES.start)
}

fn equal_shards(range: Span, count: u128) -> Result<Vec<ShardSpec>> {
    ensure!(count <= range.size(), "--range {range} has fewer positions than --shards {count}");
    let width = (count - 1).to_string().len();
    let shard = |(index, span)| ShardSpec::new(format!("s{index:0width$}"), span);
    Ok(range.divide(count).enumerate().map(shard).collect())
}

fn range(text: &str) -> Result<Span> {
    let bounds =
        text.split_once("..").and_then(|(start, end)| start.parse().ok().zip(end.parse().ok()));
    let (start, end) = bounds.context("write two 64-bit integers, as in 0..999999")?;
    Ok(Span::new(start, end))
}
