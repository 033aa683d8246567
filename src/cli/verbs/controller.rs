//! `shardmap controller`

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use shardmap::controller::{self, Config};

use crate::cli::flags::{ClusterFlags, DaemonFlags, memory_budget};

#[derive(clap::Args)]
pub struct Args {
    /// Look only at this namespace [default: all of them]
    #[arg(long, value_name = "NAMESPACE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    watch_namespace: Option<String>,
    /// Work only while holding the Lease shardmap-controller in --namespace, so that replicas can
    /// stand by
    #[arg(long)]
    leader_elect: bool,
    /// What to call this controller in events and in the Lease, before a random suffix
    #[arg(long, value_name = "NAME", env = "HOSTNAME", default_value = "shardmap")]
    identity: String,
    /// The memory that large maps share while they are worked on; one that needs more is stalled
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = memory_budget)]
    memory_budget: usize,
    /// Read and reconcile everything again at least this often, in case a change was missed
    #[arg(long, value_name = "SECONDS", default_value = "600")]
    resync_seconds: NonZeroU32,
    #[command(flatten)]
    daemon: DaemonFlags,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let (telemetry, stop) = self.daemon.start().await?;
        let mut config =
            Config::new(format!("{:.63}_{:08x}", self.identity, rand::random::<u32>()));
        config.namespace = self.watch_namespace;
        config.leader_elect = self.leader_elect;
        config.memory_budget = self.memory_budget;
        config.resync = Duration::from_secs(self.resync_seconds.get().into());
        config.telemetry = telemetry;
        Ok(controller::run(config, cluster.client().await?, stop).await?)
    }
}
