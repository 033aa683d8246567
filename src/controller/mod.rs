//! Watches ShardMaps, asks the engine for each one's next status, and writes it.
//!
//! It remembers nothing: every reconcile starts from a fresh read, and every status write is guarded by
//! the version that was read. So it may stop at any moment, and two may run at once.

mod clocks;
mod decide;
mod events;
mod leader;
mod maps;
mod member_cache;
mod members;
mod memory;
mod metrics;
mod reconcile;
mod roster;
mod stateful_set;
mod watch;

use std::{sync::Arc, time::Duration};

use kube::Client;
use tokio_util::sync::CancellationToken;

use self::{clocks::Clocks, leader::Election, metrics::Metrics};
use crate::{api::clock::Clock, telemetry::Telemetry};

/// The name under which it writes objects, reports events and holds the Lease.
const NAME: &str = "shardmap-controller";
/// A dead connection must not hold a map for long. The next reconcile picks up from there.
const CALL_DEADLINE: Duration = Duration::from_secs(30);

/// How to run a controller.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Tells this controller from every other, in events and in the Lease.
    pub identity: String,
    /// The only namespace to look at. Without it, all of them.
    pub namespace: Option<String>,
    /// Whether to work only while holding the Lease `shardmap-controller`, in the client's default
    /// namespace.
    pub leader_elect: bool,
    /// Where metrics and readiness go.
    pub telemetry: Telemetry,
    /// The bytes that large maps share while they are worked on. One that needs more is stalled.
    /// The process takes up to 256 MiB beside this.
    pub memory_budget: usize,
    /// Everything is read and reconciled again at least this often, in case a change was missed.
    pub resync: Duration,
}

impl Config {
    /// Watches every namespace, with no election, a budget of 256 MiB and a resync of 10 minutes.
    pub fn new(identity: impl Into<String>) -> Self {
        Self {
            identity: identity.into(),
            namespace: None,
            leader_elect: false,
            telemetry: Telemetry::default(),
            memory_budget: 256 << 20,
            resync: Duration::from_secs(600),
        }
    }
}

/// Why a controller could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The API server is out of reach, or refuses.
    #[error("cannot list ShardMaps")]
    List(#[source] kube::Error),
    /// The CRDs are not installed.
    #[error("the cluster has no ShardMap resource; run: shardmap crd | kubectl apply -f -")]
    NoCrd,
}

/// Reconciles until `stop` is cancelled. Once it has started, it outlasts any outage.
pub async fn run(config: Config, client: Client, stop: CancellationToken) -> Result<(), Error> {
    let metrics = Metrics::register(&config.telemetry);
    let clocks = Arc::new(Clocks::new(Clock::new(metrics.clock_skewed.clone())));
    let mut election = config.leader_elect.then(|| Election::new(&client, &config.identity));
    let work = async {
        watch::check_access(&client, &config).await?;
        // A standby is ready too, or a rollout would wait for ever.
        config.telemetry.set_ready(true);
        let terms = async {
            loop {
                let lead = watch::reconcile_all(&client, &config, &metrics, &clocks);
                match &mut election {
                    Some(election) => election.while_leading(lead).await,
                    None => lead.await,
                }
            }
        };
        tokio::select! {
            never = terms => never,
            never = clocks.keep(&client) => match never {},
        }
    };
    let outcome = stop.run_until_cancelled(work).await.unwrap_or(Ok(()));
    config.telemetry.set_ready(false);
    if let Some(election) = election {
        election.resign().await;
    }
    outcome
}
