//! `shardmap dashboard`

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use shardmap::dashboard::Dashboard;
use tokio::net::TcpListener;

use crate::cli::flags::ClusterFlags;
use crate::cli::output;

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve the page. It must be on loopback, and port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7080")]
    listen: SocketAddr,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let listen = self.listen;
        ensure!(
            listen.ip().is_loopback(),
            "--listen {listen} is not on loopback, and the page has no login; use an SSH tunnel"
        );
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen}"))?;
        let dashboard = Dashboard::connect(cluster.client().await?, cluster.namespace()).await;
        let dashboard = dashboard.context("cannot list the ShardMaps")?;
        output::print(&format!("Serving http://{}/ until Ctrl-C\n", listener.local_addr()?))?;
        Ok(dashboard.serve(listener).await?)
    }
}
