//! `shardmap agent`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use shardmap::agent::{self, Config, Hooks, Node};

use crate::cli::flags::{ClusterFlags, DaemonFlags, host_and_port};
use crate::cli::input::manifest::check_name;

#[derive(clap::Args)]
pub struct Args {
    /// The ShardMap that it follows
    #[arg(long, value_name = "NAME", value_parser = check_name)]
    map: String,
    /// The service's name in that map [default: serve only lookups]
    #[arg(long, value_name = "NODE", requires_all = ["hooks", "state", "advertise"])]
    name: Option<String>,
    /// Where the service answers POSTs to copy, freeze, activate and release
    #[arg(long, value_name = "URL", requires = "name")]
    hooks: Option<String>,
    /// A folder for the agent's progress, on the volume that has the service's data
    #[arg(long, value_name = "DIR", requires = "name")]
    state: Option<PathBuf>,
    /// Where clients and other nodes reach the service
    #[arg(long, value_name = "HOST:PORT", requires = "name", value_parser = host_and_port)]
    advertise: Option<String>,
    /// Where to serve /v1/owners and /v1/assignment, to anyone
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7090")]
    listen: SocketAddr,
    /// How long one call of a hook may take; a longer hook answers 202
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    hook_timeout_seconds: u32,
    #[command(flatten)]
    daemon: DaemonFlags,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let mut config = Config::new(self.map, self.listen);
        if let (Some(name), Some(hooks), Some(state), Some(address)) =
            (self.name, self.hooks, self.state, self.advertise)
        {
            let deadline = Duration::from_secs(self.hook_timeout_seconds.into());
            let hooks = Hooks::new(&hooks, deadline).context("invalid --hooks")?;
            config.node = Some(Node::new(name, hooks, state, &address));
        }
        let (telemetry, stop) = self.daemon.start().await?;
        config.telemetry = telemetry;
        Ok(agent::run(config, cluster.client().await?, stop).await?)
    }
}
