//! `shardmap node`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use shardmap::node::{self, Config, store};

use crate::cli::flags::{ClusterFlags, DaemonFlags, SecurityFlags, memory_budget};

#[derive(clap::Args)]
pub struct Args {
    /// The ShardMap that it belongs to
    #[arg(long, value_name = "NAME")]
    map: String,
    /// Its name in that map
    #[arg(long, value_name = "NODE")]
    name: String,
    /// Where its records go: a folder, or redis://HOST:PORT
    #[arg(long, value_name = "DIR|URL", env = "SHARDMAP_STORE", hide_env_values = true)]
    store: String,
    /// Log in to the store's server with the password in this file
    #[arg(long, value_name = "FILE")]
    store_password_file: Option<PathBuf>,
    /// Trust the authorities in this PEM file for a rediss:// store [default: the system's]
    #[arg(long, value_name = "FILE")]
    store_ca: Option<PathBuf>,
    /// Use only data that was written under this map and node name. Without this, data under other
    /// names is reported, so that `shardmap recover` can take it over
    #[arg(long)]
    own_store_only: bool,
    /// Where to serve routers and other nodes
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7070")]
    listen: SocketAddr,
    /// The address that others should use [default: the one listened on]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// How long to keep the tombstones of deleted and expired keys; keep it far above any router's deadline
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    tombstone_grace_seconds: u32,
    /// The memory that requests, replies, scans and copies may take; beyond it they wait
    #[arg(long, value_name = "SIZE", default_value = "80MiB", value_parser = memory_budget)]
    memory_budget: usize,
    #[command(flatten)]
    security: SecurityFlags,
    #[command(flatten)]
    daemon: DaemonFlags,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let mut config = Config::new(&self.map, &self.name, self.listen);
        config.advertise = self.advertise;
        config.tombstone_grace = Duration::from_secs(self.tombstone_grace_seconds.into());
        config.memory_budget = self.memory_budget;
        config.security = self.security.load()?;
        config.security.check_listen(self.listen)?;
        let (telemetry, stop) = self.daemon.start().await?;
        config.telemetry = telemetry;

        let client = cluster.client().await?;
        let namespace = client.default_namespace();
        let identity = store::Identity { namespace, map: &self.map, node: &self.name };
        let mut options = store::Options::default();
        options.any_owner = !self.own_store_only;
        (options.password_file, options.authority_file) = (self.store_password_file, self.store_ca);
        let store = store::connect_with(&self.store, identity, &options).await?;
        Ok(node::run(config, client, store, stop).await?)
    }
}
