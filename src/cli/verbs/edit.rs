//! `shardmap split` and `shardmap roll`, which print a changed manifest.

use anyhow::Result;
use jiff::Timestamp;
use shardmap::engine::edit;
use shardmap::engine::spec::Spec;

use crate::cli::flags::seconds;
use crate::cli::input::{Input, manifest::Manifest};
use crate::cli::output::{Output, print_edited};

/// The manifest to change.
#[derive(clap::Args)]
struct Source {
    /// File that holds the ShardMap, or - for standard input. It is left as it is
    #[arg(short, long = "filename", value_name = "FILE")]
    file: Input,
    /// The ShardMap to change, if the file has several
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Source {
    fn edit(&self, edit: impl FnOnce(&Spec) -> Result<Spec>) -> Result<()> {
        let manifest = Manifest::read_one(&self.file, self.name.as_deref())?;
        print_edited(&manifest, &edit(&manifest.spec)?, self.output.format)
    }
}

#[derive(clap::Args)]
pub struct SplitArgs {
    /// Id of the shard, which keeps the lower half
    shard: String,
    /// First position of the upper half
    #[arg(long, value_name = "POSITION", allow_negative_numbers = true)]
    at: i64,
    /// Id of the upper half [default: SHARD-2, or the next free number]
    #[arg(long, value_name = "ID")]
    new_id: Option<String>,
    #[command(flatten)]
    source: Source,
}

impl SplitArgs {
    pub fn run(self) -> Result<()> {
        let new_id = self.new_id.as_deref();
        self.source.edit(|spec| Ok(edit::split(spec, &self.shard, self.at, new_id)?))
    }
}

#[derive(clap::Args)]
pub struct RollArgs {
    /// Add partitions until this much of the future is covered, such as 14d
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    ahead: i64,
    /// Retire and discard the partitions that ended longer ago than this. A key's age counts from
    /// its first write, however lately it was overwritten [default: keep all]
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    keep: Option<i64>,
    /// Length of a new partition [default: that of the latest]
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    every: Option<i64>,
    /// Count from this time, such as 2027-01-01T00:00:00Z [default: the clock's]
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,
    #[command(flatten)]
    source: Source,
}

impl RollArgs {
    pub fn run(self) -> Result<()> {
        let now = self.now.unwrap_or_else(Timestamp::now).as_second();
        let mut window = edit::Roll::until(now + self.ahead);
        window.since = self.keep.map(|keep| now - keep);
        window.seconds = self.every;
        self.source.edit(|spec| Ok(edit::roll(spec, window)?))
    }
}
