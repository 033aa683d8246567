//! `shardmap advise`: a manifest, changed to fit what the nodes have measured.

use anyhow::{Context, Result};
use shardmap::engine::advice::{Options, advise};

use crate::cli::client::Maps;
use crate::cli::flags::{By, ClusterFlags, size};
use crate::cli::input::Input;
use crate::cli::input::manifest::{Manifest, check_name};
use crate::cli::output::{self, Output, print_edited};

#[derive(clap::Args)]
pub struct Args {
    /// Name of the ShardMap
    #[arg(value_parser = check_name)]
    name: String,
    /// File that holds the ShardMap as it is applied, or - for standard input. It is left as it is
    #[arg(short, long = "filename", value_name = "FILE")]
    file: Input,
    /// What to even out
    #[arg(long, default_value = "load")]
    by: By,
    /// The most that the change may copy, such as 10GiB [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_move: Option<u64>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let name = &self.name;
        let manifest = Manifest::read_one(&self.file, Some(name))?;
        let maps = Maps::of(&cluster.within(manifest.metadata.namespace.as_deref())?).await?;
        let map = maps.get(name).await?;
        manifest.check_change_from(&map.spec)?;
        let profile = map.profile(&maps.members(name).await?);

        let mut options = Options::default();
        (options.by, options.max_move) = (self.by.into(), self.max_move);
        let advice = advise(&manifest.spec, &map.status.unwrap_or_default(), &profile, options);
        let advice = advice.with_context(|| format!("cannot advise on {name}"))?;
        output::note(&advice.reasons.join("\n"));
        print_edited(&manifest, &advice.spec, self.output.format)
    }
}
