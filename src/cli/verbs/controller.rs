//! `shardmap controller`

use anyhow::Result;
use shardmap::controller::{self, Config};

use crate::cli::flags::{ClusterFlags, DaemonFlags};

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
        config.telemetry = telemetry;
        Ok(controller::run(config, cluster.client().await?, stop).await?)
    }
}
