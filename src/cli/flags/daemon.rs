//! What the daemons share: logs, the metrics port and signals.

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use shardmap::telemetry::Telemetry;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;
use tracing_subscriber::{EnvFilter, fmt::writer::MakeWriterExt};

static LOG_HAS_ENDED: AtomicBool = AtomicBool::new(false);

/// Calls that are cut off as the runtime stops would log errors of their own around the real one.
pub fn end_log() {
    LOG_HAS_ENDED.store(true, Ordering::Relaxed);
}

#[derive(clap::Args)]
#[command(next_help_heading = "Daemon options")]
pub struct DaemonFlags {
    /// Serve /metrics, /healthz and /readyz here, such as 127.0.0.1:9090 [default: off]
    #[arg(long, value_name = "IP:PORT")]
    metrics_addr: Option<SocketAddr>,
    /// Format of the log on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// What to log, such as debug or warn,shardmap=debug
    #[arg(long, value_name = "FILTER", env = "RUST_LOG", default_value = "info")]
    log_level: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl DaemonFlags {
    /// Starts logging and serving metrics. SIGTERM or SIGINT cancels the token.
    pub async fn start(&self) -> Result<(Telemetry, CancellationToken)> {
        self.start_logging()?;
        let stop = stop_on_signal().context("cannot handle signals")?;
        let telemetry = Telemetry::default();
        if let Some(address) = self.metrics_addr {
            let listener = shardmap::wire::listen(address)
                .await
                .with_context(|| format!("cannot listen on --metrics-addr {address}"))?;
            info!(address = %listener.local_addr()?, "serving metrics");
            tokio::spawn(telemetry.clone().serve(listener));
        }
        Ok((telemetry, stop))
    }

    fn start_logging(&self) -> Result<()> {
        let filter = EnvFilter::try_new(&self.log_level).context("invalid --log-level")?;
        let writer = io::stderr.with_filter(|_| !LOG_HAS_ENDED.load(Ordering::Relaxed));
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer);
        match self.log_format {
            LogFormat::Text => log.with_ansi(io::stderr().is_terminal()).init(),
            LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
        }
        Ok(())
    }
}

fn stop_on_signal() -> io::Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            info!("stopping");
            stop.cancel();
        });
    }
    Ok(stop)
}
