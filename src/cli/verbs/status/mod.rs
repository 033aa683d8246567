//! `shardmap status`: the steps of a migration, once or as they happen.

mod view;

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use shardmap::api::{ShardMap, watch_backoff};
use shardmap::engine::status::Condition;

use self::view::View;
use crate::cli::client::Maps;
use crate::cli::flags::{ClusterFlags, seconds};
use crate::cli::input::manifest::check_name;
use crate::cli::output::{self, Format, Output};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// Between the tries of a watch that fails, each of which prints a warning.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Name of the ShardMap
    #[arg(value_parser = check_name)]
    name: String,
    /// Follow the map until it is Ready, and fail if it is Stalled
    #[arg(short, long)]
    watch: bool,
    /// Fail if it is not Ready in this time, such as 10m
    #[arg(long, requires = "watch", value_name = "DURATION", value_parser = seconds)]
    timeout: Option<i64>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let maps = Maps::of(cluster).await?;
        let map = maps.get(&self.name).await?;
        if !self.watch {
            self.output.format.print(&map, |map| View::of(map).page())?;
            return has_settled(&map).map(drop);
        }
        let timeout = self.timeout.map_or(Duration::MAX, |s| Duration::from_secs(s.unsigned_abs()));
        let followed = tokio::time::timeout(timeout, self.follow(&maps, map)).await;
        followed.ok().with_context(|| format!("{} is not Ready after {timeout:?}", self.name))?
    }

    async fn follow(&self, maps: &Maps, mut map: ShardMap) -> Result<()> {
        let changes = watcher::watch_object(maps.api.clone(), &self.name);
        let mut changes = pin!(changes.backoff(watch_backoff(LONGEST_PAUSE)));
        let mut last_line = String::new();
        loop {
            let settled = has_settled(&map);
            let is_last = !matches!(settled, Ok(false));
            self.show(&map, is_last, &mut last_line)?;
            if is_last {
                return settled.map(drop);
            }
            map = loop {
                match changes.next().await.context("the watch ended")? {
                    Ok(Some(changed)) if changed == map => {}
                    Ok(Some(changed)) => break changed,
                    Ok(None) => bail!("the ShardMap {} was deleted", self.name),
                    Err(error) => output::note(&format!("warning: {error}; trying again")),
                }
            };
        }
    }

    /// A terminal is redrawn. A log gets a line for each change, and the whole page at the end.
    fn show(&self, map: &ShardMap, is_last: bool, last_line: &mut String) -> Result<()> {
        let (format, view) = (self.output.format, View::of(map));
        if format != Format::Text {
            format.print(map, |_| String::new())?;
            return if is_last { Ok(()) } else { format.separate() };
        }
        if io::stdout().is_terminal() {
            return output::print(&format!("{CLEAR_SCREEN}{}", view.page()));
        }
        if is_last {
            return output::print(&view.page());
        }
        let line = view.line();
        if line != *last_line {
            output::print(&line)?;
            *last_line = line;
        }
        Ok(())
    }
}

/// Whether the map is Ready for its present spec, or an error if it is Stalled on that.
fn has_settled(map: &ShardMap) -> Result<bool> {
    let view = View::of(map);
    match view.verdict() {
        Some(stalled) if stalled.kind == Condition::STALLED => {
            bail!("{} is Stalled ({}): {}", view.name, stalled.reason, stalled.message)
        }
        verdict => Ok(verdict.is_some_and(Condition::is_true)),
    }
}
