//! `shardmap check-hooks`

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Uri;
use shardmap::agent::{Hooks, check::Check};
use shardmap::engine::Span;

use crate::cli::flags::host_and_port;
use crate::cli::output::{self, text::count};

#[derive(clap::Args)]
pub struct Args {
    /// Where the hooks are. Use a scratch service: it stops serving, and deletes --range
    url: String,
    /// The node that the calls say they are for
    #[arg(long, value_name = "NODE", default_value = "check")]
    name: String,
    /// The positions to move about
    #[arg(long, value_name = "START..END", value_parser = range, allow_hyphen_values = true)]
    #[arg(default_value = "9223372036854775798..9223372036854775807")]
    range: Span,
    /// A URL whose GET succeeds only while the service serves --range
    #[arg(long, value_name = "URL", value_parser = Hooks::parse)]
    probe: Option<Uri>,
    /// The hooks of a second scratch service, for the first to copy from
    #[arg(long, value_name = "URL", requires = "peer_address")]
    peer_hooks: Option<String>,
    /// The address of that second service
    #[arg(long, value_name = "HOST:PORT", requires = "peer_hooks", value_parser = host_and_port)]
    peer_address: Option<String>,
    /// Serve an empty /v1/assignment here, and wait for the service to start
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// How long a hook may take, with all its 202s
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout_seconds: u32,
    /// Go on even if the service has had calls before
    #[arg(long)]
    force: bool,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let patience = Duration::from_secs(self.timeout_seconds.into());
        let hooks = Hooks::new(&self.url, patience).context("invalid URL")?;
        let peer = self.peer_hooks.map(|url| Hooks::new(&url, patience)).transpose();
        let mut check = Check::new(hooks, self.name, self.range, patience);
        check.peer = peer.context("invalid --peer-hooks")?.zip(self.peer_address);
        (check.probe, check.listen, check.force) = (self.probe, self.listen, self.force);

        let mut total = 0;
        let tell = |story: &str, faults: &[String]| {
            total += faults.len();
            let verdict = if faults.is_empty() { "ok  " } else { "FAIL" };
            let lines: String = faults.iter().map(|fault| format!("      {fault}\n")).collect();
            output::print(&format!("{verdict}  {story}\n{lines}"))
        };
        check.run(tell).await?;
        if check.probe.is_none() {
            output::note("Not checked: whether it serves when it should. Pass --probe.");
        }
        if check.peer.is_none() {
            output::note("Not checked: fetching from another node. Pass --peer-hooks.");
        }
        ensure!(total == 0, "the service has {}", count(total, "fault"));
        Ok(())
    }
}

fn range(text: &str) -> Result<Span> {
    const FORM: &str = "write two integers in order, such as 0..99";
    let (start, end) = text.split_once("..").context(FORM)?;
    let span = Span::new(start.parse().context(FORM)?, end.parse().context(FORM)?);
    ensure!(span.start <= span.end, FORM);
    Ok(span)
}
