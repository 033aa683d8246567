//! Runs beside a store: fences requests, copies ranges, keeps filters and reports.
//!
//! What to do is decided in [`engine::protocol`](crate::engine::protocol). Here, `session` follows
//! the map's status and `service` answers routers; they meet at the `gate`.

mod collector;
mod copy;
mod exchange;
mod filters;
mod gate;
mod metrics;
mod reporter;
mod service;
mod session;
pub mod store;
mod subscribers;
mod subscription;
mod sweep;
mod upkeep;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::{collector::Collector, filters::Filters, gate::Gate, metrics::Metrics, store::Store};
use crate::{
    api::{clock::Clock, follow::Followed},
    engine::{
        record::{Record, Version},
        status::Report,
    },
    telemetry::Telemetry,
    wire::{
        self,
        proto::node_server::NodeServer,
        security::{self, Security},
    },
};

/// How to run a node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The name of the ShardMap, in the client's default namespace.
    pub map: String,
    /// The node's name in that map.
    pub name: String,
    /// Where to serve routers and other nodes. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// The `host:port` that others should use, if it is not the one listened on.
    pub advertise: Option<String>,
    /// The token and certificates, for this node's port and for the nodes that it copies from.
    pub security: Security,
    /// Where its metrics and readiness go.
    pub telemetry: Telemetry,
    /// How long the tombstone of a deleted or expired key is kept, or 10 seconds at most while the
    /// store is full. A write that is delayed for longer, or a delete that failed and is not repeated
    /// within it, may bring a key back.
    pub tombstone_grace: Duration,
}

impl Config {
    /// A node with no token and no TLS, which keeps tombstones for 15 minutes.
    pub fn new(map: impl Into<String>, name: impl Into<String>, listen: SocketAddr) -> Self {
        Self {
            map: map.into(),
            name: name.into(),
            listen,
            advertise: None,
            security: Security::default(),
            telemetry: Telemetry::default(),
            tombstone_grace: Duration::from_secs(15 * 60),
        }
    }
}

/// Why a node cannot go on. It waits out everything else.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Its port cannot be set up.
    #[error(transparent)]
    Port(#[from] security::Error),
    /// Its port failed.
    #[error("cannot serve")]
    Serve(#[from] tonic::transport::Error),
    /// Others could not use the address that it listens on.
    #[error("{0} is no address for others to connect to: give --advertise HOST:PORT")]
    NoAddress(SocketAddr),
    /// Its store needs a person.
    #[error(transparent)]
    Store(#[from] store::Error),
    /// The store is another node's. [`run`] does not return this: it quarantines such a store.
    #[error("the store belongs to the node {0:?}: give each node its own")]
    OtherNode(String),
    /// The map moves no data.
    #[error(
        "the ShardMap's migration.mode is Immediate, which has no members: nodes need a map that \
         was created with Acknowledged"
    )]
    Immediate,
}

/// Runs a node until `stop` is cancelled. It may start before its map exists.
pub async fn run(
    config: Config,
    client: kube::Client,
    store: Arc<dyn Store>,
    stop: CancellationToken,
) -> Result<(), Error> {
    let listener = config.security.listen(config.listen).await?;
    let bound = listener.local_addr().map_err(|e| security::Error::Listen(config.listen, e))?;
    let address = match &config.advertise {
        Some(address) => config.security.channel(address).map(|_| address.clone())?,
        None if bound.ip().is_unspecified() => return Err(Error::NoAddress(bound)),
        None => bound.to_string(),
    };
    tracing::info!(%bound, map = ?config.map, node = ?config.name, "listening");

    let metrics = Metrics::register(&config.telemetry);
    let node = Arc::new(Node {
        followed: Followed::start(&client, &config.map),
        report: watch::Sender::new(Report { address: Some(address), ..Report::default() }),
        filters: Filters::new(metrics.clone()),
        gate: Gate::default(),
        clock: Clock::new(metrics.clock_skewed.clone()),
        collector: Collector::new(),
        stopped: stop.child_token(),
        metrics,
        store,
        config,
    });
    // Streams and the tasks behind them outlive the server's future, so they watch for this.
    let _stop_streams = node.stopped.clone().drop_guard();

    let security = &node.config.security;
    let service = NodeServer::new(service::Service(node.clone()))
        .max_decoding_message_size(wire::MAX_REQUEST_BYTES);
    let server = security.server()?.add_service(security.require_token(service));
    tokio::select! {
        served = server.serve_with_incoming(Security::incoming(listener)) => Ok(served?),
        stopped = session::run(&node, client.clone()) => stopped,
        never = node.clock.keep(&client) => match never {},
    }
}

/// What the parts of a node share.
struct Node {
    config: Config,
    store: Arc<dyn Store>,
    followed: Followed,
    gate: Gate,
    filters: Filters,
    clock: Clock,
    collector: Collector,
    /// What the node's ShardMember should say.
    report: watch::Sender<Report>,
    metrics: Metrics,
    stopped: CancellationToken,
}

impl Node {
    /// Any read shows whether the store is there, whole and still this process's.
    async fn check_store(&self) -> Result<(), store::Error> {
        self.store.get(&[bytes::Bytes::new()]).await.map(drop)
    }

    /// Any put that is refused may be the sign of a full store.
    async fn put(&self, records: Vec<Record>) -> Result<Vec<Version>, store::Error> {
        let outcome = self.store.put(records).await;
        self.collector.pressure.note(&outcome);
        outcome
    }

    /// The spec's limit on copying. It is read for each page, so that an edit applies at once.
    fn rate_limit(&self) -> Option<u64> {
        self.followed.map.borrow().as_ref()?.spec.migration.max_bytes_per_second
    }

    /// Says what keeps the node from finishing, or that nothing does.
    fn say(&self, message: Option<String>) {
        self.report.send_if_modified(|report| {
            let is_news = report.message != message;
            if let Some(message) = message.as_ref().filter(|_| is_news) {
                tracing::warn!(cause = ?message, "held up");
            }
            report.message = message;
            is_news
        });
    }
}
