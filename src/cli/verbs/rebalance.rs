//! `shardmap rebalance`: trims ranges to a limit, with no cluster.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use shardmap::engine::edit;
use shardmap::engine::ranges::{self, GapPolicy, Rebalanced, Shard};
use shardmap::engine::spec::{ShardSpec, Spec};

use crate::cli::input::{Input, manifest::Manifest};
use crate::cli::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// Shards as id:start:end [default: those in FILE]
    #[arg(value_name = "ID:START:END", conflicts_with = "file")]
    shards: Vec<String>,
    /// File of id:start:end entries, or a manifest
    #[arg(short, long = "filename", value_name = "FILE", default_value = "-")]
    file: Input,
    /// The most shards that may cover one position [default: the manifest's, or 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// ExtendPrevious, ExtendNext or Allow [default: the manifest's, or ExtendPrevious]
    #[arg(long, value_name = "POLICY", value_parser = gap_policy)]
    gap_policy: Option<GapPolicy>,
    /// Which of the overlapping shards are left untrimmed
    #[arg(long, default_value = "earlier-wins")]
    objective: Objective,
    /// With least-moved, lets a trimmed shard keep two parts
    #[arg(long)]
    allow_split: bool,
    /// With least-moved, each shard's size in a unit of your choice [default: its length]
    #[arg(long = "size", value_name = "ID=SIZE", value_delimiter = ',', value_parser = size)]
    sizes: Vec<(String, u128)>,
    /// The ShardMap to read from a manifest, or to write
    #[arg(long)]
    name: Option<String>,
    /// id:start:end as text, or a manifest [default: as the input; a manifest for least-moved]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Objective {
    /// Those that start first, as the controller does
    EarlierWins,
    /// Those with the greatest total size, so that the least data moves
    LeastMoved,
}

impl Args {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.objective == Objective::LeastMoved || !self.allow_split && self.sizes.is_empty(),
            "--allow-split and --size need --objective least-moved"
        );
        let (manifest, mut spec) = self.read()?;
        ensure!(spec.partitions.is_none(), "the map has spec.partitions, and so no shards to trim");
        spec.limit = self.limit.unwrap_or(spec.limit);
        spec.gap_policy = self.gap_policy.unwrap_or(spec.gap_policy);

        let rebalanced = self.rebalance(&spec)?;
        for dropped in rebalanced.dropped() {
            output::note(&format!("dropped {}: {dropped}", dropped.id));
        }
        let spec = edit::reshape(&spec, &rebalanced.kept);
        let format = match (self.output, &manifest, self.objective) {
            (Some(format), ..) => format,
            (None, Some(manifest), _) => return output::print(&manifest.rewritten(&spec)?),
            (None, None, Objective::EarlierWins) => Format::Text,
            (None, None, Objective::LeastMoved) => Format::Yaml,
        };
        if format == Format::Text {
            let line = |shard: &Shard| output::escaped(&shard.to_string()) + "\n";
            return output::print(&rebalanced.kept.iter().map(line).join(""));
        }
        let manifest = match manifest {
            Some(manifest) => manifest,
            None => Manifest::blank(self.name.as_deref().unwrap_or("shards"))?,
        };
        format.print(&manifest.edited(&spec)?, |_| String::new())
    }

    fn read(&self) -> Result<(Option<Manifest>, Spec)> {
        let parsed = if self.shards.is_empty() {
            let text = self.file.read()?;
            if text.contains("apiVersion") {
                let manifest = Manifest::one_in(&self.file, text, self.name.as_deref())?;
                let spec = manifest.spec.clone();
                return Ok((Some(manifest), spec));
            }
            ranges::parse_shards(&text).with_context(|| self.file.to_string())
        } else {
            Ok(ranges::parse_shards(&self.shards.join(" "))?)
        };
        let mut spec = Spec::default();
        spec.shards =
            parsed?.into_iter().map(|shard| ShardSpec::new(shard.id, shard.span)).collect();
        ensure!(!spec.shards.is_empty(), "{} has no shards", self.file);
        Ok((None, spec))
    }

    fn rebalance(&self, spec: &Spec) -> Result<Rebalanced> {
        let (shards, rules) = (spec.ranges(), spec.rules());
        if self.objective == Objective::EarlierWins {
            return Ok(ranges::rebalance(shards, &rules)?);
        }
        let sizes: HashMap<_, _> = self.sizes.iter().cloned().collect();
        for (id, _) in &self.sizes {
            ensure!(shards.iter().any(|shard| shard.id == *id), "--size: there is no shard {id}");
        }
        if let Some(shard) = shards.iter().find(|shard| !sizes.contains_key(&shard.id)) {
            ensure!(sizes.is_empty(), "--size: give one for {} too, or for no shard", shard.id);
        }
        let size = |shard: &Shard| sizes.get(&shard.id).copied().unwrap_or(shard.span.size());
        let best = ranges::least_moved(shards, &rules, size, self.allow_split)?;
        output::note(&format!(
            "cost: {} with least-moved, {} with earlier-wins (total size of the shards that are cut)",
            best.cost, best.default_cost
        ));
        Ok(best.rebalanced)
    }
}

fn gap_policy(name: &str) -> Result<GapPolicy> {
    Ok(serde_json::from_value(name.into())?)
}

fn size(text: &str) -> Result<(String, u128)> {
    let (id, size) = text.rsplit_once('=').context("write ID=SIZE")?;
    Ok((id.to_owned(), size.parse().context("the size must be a whole number")?))
}
