//! Runs beside a store: fences requests, copies ranges, keeps filters and reports.
//!
//! The engine decides what to do, and the code here carries it out:
//!
//! | Module | Job |
//! |---|---|
//! | `serve` | Takes requests from routers and other nodes. |
//! | `budget` | Bounds the memory that they take. |
//! | `store` | Keeps the records. |
//! | `filters` | Adds each stored key to the filters, and holds its write until routers have it. |
//! | `reconcile` | Follows the map's status, and reports in the node's ShardMember. |
//! | `migrate` | Copies and clears ranges for it. |
//! | `gc` | Collects expired and deleted records. |
//! | `replication` | Probes other nodes, leads writes as a primary, catches up and repairs. |
//! | `usage` | Measures what it holds and serves. |
//! | `health` | Tells when the node itself should be left out. |

mod budget;
mod filters;
mod gc;
mod health;
mod metrics;
mod migrate;
mod peers;
mod reconcile;
mod replication;
mod scan;
mod serve;
pub mod store;
mod usage;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::service::Routes;
use tower::util::MapResponse;

use self::{
    budget::Budget,
    filters::{Filters, Held},
    gc::Collector,
    health::{Call, Health},
    metrics::Metrics,
    migrate::Bookmarks,
    reconcile::Hearsay,
    replication::{Replication, probes, sequencer},
    serve::AdmissionControl,
    store::Store,
    usage::Metering,
};
use crate::{
    api::{clock::Clock, follow::Followed},
    engine::{
        protocol::node::Origin,
        record::{Record, Version},
        status::Report,
    },
    retry::Backoff,
    telemetry::Telemetry,
    wire::{
        self,
        proto::{
            meter_server::MeterServer, node_server::NodeServer, replica_server::ReplicaServer,
        },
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
    /// The bytes that requests, replies, scans and copies may take. Beyond it they wait.
    pub memory_budget: usize,
}

impl Config {
    /// A node with no token and no TLS, which keeps tombstones for 15 minutes and has a budget of 80 MiB.
    pub fn new(map: impl Into<String>, name: impl Into<String>, listen: SocketAddr) -> Self {
        Self {
            map: map.into(),
            name: name.into(),
            listen,
            advertise: None,
            security: Security::default(),
            telemetry: Telemetry::default(),
            tombstone_grace: Duration::from_secs(15 * 60),
            memory_budget: 80 << 20,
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
    /// Another process keeps reporting as this node.
    #[error(
        "another process, at {address:?} with the store {store:?}, is running as the node {node:?}: \
         stop that one, or correct --name"
    )]
    #[non_exhaustive]
    NameTaken {
        /// The name that both use.
        node: String,
        /// The address that the other reports.
        address: String,
        /// The id of its store.
        store: String,
    },
    /// The map moves no data.
    #[error(
        "the ShardMap's migration.mode is Immediate, which has no members: nodes need a map that \
         was created with Acknowledged"
    )]
    Immediate,
    /// The map is for services.
    #[error("the ShardMap's migration.handover is Exclusive, which is for shardmap agent")]
    Exclusive,
}

/// Runs a node until `stop` is cancelled. It may start before its map exists.
///
/// With replication, it then serves for up to 3 seconds more, until writes leave it out.
pub async fn run(
    config: Config,
    client: kube::Client,
    store: Arc<dyn Store>,
    stop: CancellationToken,
) -> Result<(), Error> {
    let listener = config.security.listen(config.listen).await?;
    let bound = listener.local_addr().map_err(|e| security::Error::Listen(config.listen, e))?;
    let address = match &config.advertise {
        Some(address) => {
            let address = wire::address::normalized(address);
            config.security.channel(&address).map(|_| address)?
        }
        None if bound.ip().is_unspecified() => return Err(Error::NoAddress(bound)),
        None => bound.to_string(),
    };
    tracing::info!(%bound, map = ?config.map, node = ?config.name, "listening");

    let metrics = Metrics::register(&config.telemetry);
    let node = Arc::new(Node {
        followed: Followed::start(&client, &config.map, &config.telemetry),
        report: watch::Sender::new(Report { address: Some(address), ..Report::default() }),
        filters: Filters::new(metrics.clone()),
        admission: AdmissionControl::default(),
        budget: Budget::new(config.memory_budget, &config.telemetry),
        clock: Clock::new(metrics.clock_skewed.clone()),
        collector: Collector::new(),
        replication: Replication::new(&config.name),
        health: Health::default(),
        metering: Metering::new(),
        hearsay: Hearsay::default(),
        bookmarks: Mutex::default(),
        stopped: CancellationToken::new(),
        metrics,
        store,
        config,
    });
    // Streams and the tasks behind them outlive the server's future, so they watch for this.
    let _stop_streams = node.stopped.clone().drop_guard();

    let security = &node.config.security;
    let service = NodeServer::new(serve::Service(node.clone()))
        .max_decoding_message_size(wire::MAX_REQUEST_BYTES);
    let replica = ReplicaServer::new(serve::Service(node.clone()))
        .max_decoding_message_size(wire::MAX_REQUEST_BYTES);
    let meter = MeterServer::new(serve::Service(node.clone()));
    let service = Routes::new(service).add_service(replica).add_service(meter).prepare();
    let service = MapResponse::new(service, serve::tie_to_frames);
    let _tasks =
        [tokio::spawn(probes::run(node.clone())), tokio::spawn(sequencer::run(node.clone()))]
            .map(AbortOnDropHandle::new);
    let stopping = async {
        stop.cancelled().await;
        probes::leave(&node).await;
        node.stopped.cancel();
        std::future::pending().await
    };
    tokio::select! {
        never = stopping => never,
        served = security.serve(security.require_token(service), listener) => Ok(served?),
        stopped = reconcile::run(node.clone(), client.clone()) => stopped,
        never = node.clock.keep(&client) => match never {},
        never = usage::run(node.clone()) => match never {},
    }
}

/// What the parts of a node share.
struct Node {
    config: Config,
    store: Arc<dyn Store>,
    followed: Followed,
    admission: AdmissionControl,
    budget: Budget,
    filters: Filters,
    clock: Clock,
    collector: Collector,
    replication: Replication,
    health: Health,
    metering: Metering,
    hearsay: Hearsay,
    bookmarks: Mutex<Bookmarks>,
    /// What the node's ShardMember should say.
    report: watch::Sender<Report>,
    metrics: Metrics,
    stopped: CancellationToken,
}

impl Node {
    /// Any read shows whether the store is there, whole and still this process's.
    async fn check_store(&self) -> Result<(), store::Error> {
        self.health.watch(Call::Check, self.store.get(&[bytes::Bytes::new()])).await.map(drop)
    }

    /// The records of each key, unless they exceed `max_bytes`.
    async fn read(
        &self,
        keys: &[bytes::Bytes],
        max_bytes: usize,
    ) -> Result<Vec<store::Slot>, store::Error> {
        self.health.watch(Call::Read, self.store.get_within(keys, max_bytes)).await
    }

    /// The one way into the store, so that the filters, the collector and the meter miss no record.
    async fn put(
        &self,
        origin: Origin,
        records: Vec<Record>,
    ) -> Result<Held<'_, Vec<Version>>, store::Error> {
        let outcome = self.health.watch(Call::Write, self.store.put(records.clone())).await;
        self.collector.pressure.note(&outcome);
        // A put that failed may still have taken effect.
        if origin != Origin::Expiry {
            self.collector.note(&records);
        }
        if let Ok(held) = &outcome {
            let mut meter = self.meter();
            let taken = records.iter().zip(held).filter(|(record, held)| record.version == **held);
            meter.handle_stored(taken.map(|(record, _)| record));
            if let Origin::Write(_) = origin {
                meter.handle_writes(&records);
            }
        }
        self.filters.handle_stored(origin, &records, outcome)
    }

    /// Removes each record, if the store still has that very version.
    async fn purge(&self, records: &[Record]) -> Result<(), store::Error> {
        self.store.purge(records.to_vec()).await.inspect(|()| self.meter().handle_purged(records))
    }

    /// Calls the store until that works, or fails in a way that trying again cannot mend.
    async fn retry_transient<T, Call>(
        &self,
        mut call: impl FnMut() -> Call,
    ) -> Result<T, store::Error>
    where
        Call: Future<Output = Result<T, store::Error>>,
    {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(1));
        let mut has_failed = false;
        loop {
            match call().await {
                Err(error @ store::Error::Failed(_)) => self.set_message(Some(error.to_string())),
                outcome if has_failed => return outcome.inspect(|_| self.set_message(None)),
                outcome => return outcome,
            }
            has_failed = true;
            backoff.wait().await;
        }
    }

    /// The spec's limit on copying. It is read for each page, so that an edit applies at once.
    fn rate_limit(&self) -> Option<u64> {
        self.followed.map.borrow().as_ref()?.spec.migration.max_bytes_per_second
    }

    /// Says what keeps the node from finishing, or that nothing does.
    fn set_message(&self, message: Option<String>) {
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
