//! `shardmap verify`: whether the replicas of a map hold the same records.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use shardmap::router::{Config, Differing, Router, Verification, VerifyOptions};

use crate::cli::client::Maps;
use crate::cli::flags::{ClusterFlags, NodeAccessFlags, rate};
use crate::cli::input::manifest::check_name;
use crate::cli::output::{self, Output, text};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const SHOWN_RANGES: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Name of the ShardMap
    #[arg(value_parser = check_name)]
    name: String,
    /// Give every holder the newest record of each key that differs
    #[arg(long)]
    repair: bool,
    /// How much to compare in a second, or 0 for no limit
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = rate)]
    max_bytes_per_second: u64,
    #[command(flatten)]
    access: NodeAccessFlags,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let name = &self.name;
        // A router would wait for a map that is not there.
        let status = Maps::of(cluster).await?.get(name).await?.status.unwrap_or_default();
        status.check()?;
        let mut config = Config::new(name);
        (config.use_filters, config.security) = (false, self.access.load()?);
        let router = Router::connect(config, cluster.client().await?).await?;

        let mut options = VerifyOptions::default();
        options.repair = self.repair;
        options.max_bytes_per_second = Some(self.max_bytes_per_second).filter(|&rate| rate > 0);
        let mut shown_at = Instant::now();
        let show = |so_far: &Verification| {
            if shown_at.elapsed() >= PROGRESS_INTERVAL {
                output::note(&format!("{:>3.0}%  {}", 100.0 * so_far.progress, tally(so_far)));
                shown_at = Instant::now();
            }
        };
        let found = router.verify(options, show).await?;
        ensure!(found.ranges > 0, "no position of {name} has two holders in sync to compare");
        self.output.format.print(&found, page)?;
        ensure!(
            found.differing_keys == found.repaired_keys,
            "the replicas of {name} differ; mend them with --repair"
        );
        Ok(())
    }
}

fn page(found: &Verification) -> String {
    let mut page = String::new();
    if !found.differing.is_empty() {
        let row = |Differing { positions, nodes, keys, sample, .. }: &Differing| {
            [positions.to_string(), nodes.join(","), keys.to_string(), sample.join(" ")]
        };
        let rows = found.differing.iter().take(SHOWN_RANGES).map(row);
        page += &text::table(&["POSITIONS", "NODES", "KEYS", "FOR EXAMPLE"], rows);
    }
    if found.differing.len() > SHOWN_RANGES {
        page += "  And more: see -o json.\n";
    }
    if !found.out_of_sync.is_empty() {
        page +=
            &format!("Out of sync, and so not compared: {}.\n", text::names(&found.out_of_sync));
    }
    page + &tally(found) + "\n"
}

fn tally(found: &Verification) -> String {
    let (records, bytes) =
        (text::count(found.records as usize, "record"), text::bytes(found.bytes));
    let keys = text::count(found.differing_keys as usize, "key");
    match (found.differing_keys, found.repaired_keys) {
        (0, _) => format!("Compared {records} ({bytes}), and found no difference."),
        (_, 0) => format!("Compared {records} ({bytes}), and found a difference in {keys}."),
        _ => format!("Compared {records} ({bytes}), and repaired {keys}."),
    }
}
