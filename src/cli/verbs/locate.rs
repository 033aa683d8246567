//! `shardmap locate`: where a key lives.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use shardmap::engine::location::Location;
use shardmap::engine::spec::Placement;
use shardmap::engine::status::Status;

use crate::cli::client::Maps;
use crate::cli::flags::ClusterFlags;
use crate::cli::input::{
    Input,
    manifest::{Manifest, check_name},
};
use crate::cli::output::{Output, text};

#[derive(clap::Args)]
pub struct Args {
    /// Name of the ShardMap
    #[arg(value_parser = check_name)]
    name: String,
    /// The key. Only its {tag} counts, if it has one
    #[arg(allow_negative_numbers = true, required_unless_present = "position")]
    key: Option<OsString>,
    /// The record's position. Needed in a TimeRange or ExplicitRange map, where it does not follow
    /// from the key
    #[arg(long, allow_negative_numbers = true)]
    position: Option<i64>,
    /// Read the map from this manifest, or - for standard input, instead of a cluster
    #[arg(short, long = "filename", value_name = "FILE")]
    file: Option<Input>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let (placement, status) = self.read(cluster).await?;
        let location = status.locate(self.position(placement)?)?;
        self.output.format.print(
            &location,
            |Location { position, shards, reads, writes, .. }| {
                let rows = [
                    ("Position", position.to_string()),
                    ("Shards", text::names(shards)),
                    ("Reads", text::names(reads)),
                    ("Writes", text::names(writes)),
                ];
                text::table(&[], rows.map(|(name, value)| [name.to_owned(), value]))
            },
        )
    }

    async fn read(&self, cluster: &ClusterFlags) -> Result<(Placement, Status)> {
        if let Some(file) = &self.file {
            let manifest = Manifest::read_one(file, Some(&self.name))?;
            return Ok((manifest.spec.placement, manifest.status(Timestamp::now())?));
        }
        let map = Maps::of(cluster).await?.get(&self.name).await?;
        let status = map.status.filter(|status| status.sequence > 0);
        let status = status.with_context(|| {
            format!("{0} has no layout yet; see shardmap status {0}", self.name)
        })?;
        Ok((map.spec.placement, status))
    }

    fn position(&self, placement: Placement) -> Result<i64> {
        let of_key = self.key.as_ref().map(|key| placement.position_of(key.as_encoded_bytes()));
        let of_key = of_key.transpose()?.flatten();
        ensure!(
            of_key.is_none() || self.position.is_none(),
            "in a {placement:?} map the key decides the position; give one or the other"
        );
        of_key.or(self.position).with_context(|| {
            format!(
                "in a {placement:?} map a key does not tell its position; give --position, or send \
                 SHARDMAP.EXPLAIN KEY to a router, which has the filters"
            )
        })
    }
}
