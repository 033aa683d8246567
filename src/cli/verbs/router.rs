//! `shardmap router`

use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use shardmap::router::{Config, Router, resp};

use crate::cli::flags::{ClusterFlags, DaemonFlags, SecurityFlags, memory_budget};

#[derive(clap::Args)]
pub struct Args {
    /// The ShardMap to serve
    #[arg(long, value_name = "NAME")]
    map: String,
    /// Where to serve Redis clients
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:6379")]
    listen: SocketAddr,
    /// Refuse clients beyond this many
    #[arg(long, value_name = "COUNT", default_value = "1000")]
    max_connections: NonZeroUsize,
    /// How long a command may take before the client gets an error
    #[arg(long, value_name = "MS", default_value = "10000")]
    deadline_ms: NonZeroU32,
    /// The memory that clients' requests and replies may take; beyond it they wait
    #[arg(long, value_name = "SIZE", default_value = "96MiB", value_parser = memory_budget)]
    memory_budget: usize,
    /// Keep no Bloom filters, so that a lookup in a TimeRange or ExplicitRange map asks every shard
    #[arg(long)]
    no_filters: bool,
    /// Run a MULTI that cannot be atomic, as its keys lie apart, as a plain pipeline
    #[arg(long)]
    multi_as_pipeline: bool,
    /// Refuse these commands
    #[arg(long, value_name = "COMMANDS", value_delimiter = ',', ignore_case = true)]
    forbid: Vec<resp::Forbidden>,
    #[command(flatten)]
    security: SecurityFlags,
    /// Authenticate to nodes with the first token in this file
    #[arg(long, value_name = "FILE")]
    node_token_file: Option<PathBuf>,
    #[command(flatten)]
    daemon: DaemonFlags,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let mut port = resp::Config::default();
        port.security = self.security.load()?;
        port.max_connections = self.max_connections.get();
        port.memory_budget = self.memory_budget;
        (port.multi_as_pipeline, port.forbidden) = (self.multi_as_pipeline, self.forbid);
        let mut config = Config::new(self.map);
        config.use_filters = !self.no_filters;
        config.deadline = Duration::from_millis(self.deadline_ms.get().into());
        config.security = self.security.node_authority()?;
        if let Some(path) = &self.node_token_file {
            config.security = config.security.with_token_file(path)?;
        }
        let listener = port.security.listen(self.listen).await?;
        let (telemetry, stop) = self.daemon.start().await?;
        (config.telemetry, port.telemetry) = (telemetry.clone(), telemetry);

        let connecting = Router::connect(config, cluster.client().await?);
        if let Some(router) = stop.run_until_cancelled(connecting).await.transpose()? {
            tracing::info!(bound = %listener.local_addr()?, "listening");
            resp::serve(router.clone(), listener, port, stop).await;
            router.close().await;
        }
        Ok(())
    }
}
