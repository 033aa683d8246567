//! Holds the map and the filters, and sends each request to the nodes that must see it.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use shardmap::router::{Config, PutOptions, Router};
//!
//! let router = Router::connect(Config::new("events"), kube::Client::try_default().await?).await?;
//! router.put("user:7", "Ada", PutOptions::default()).await?;
//! assert!(router.get("user:7").await?.is_some());
//! router.close().await;
//! # Ok(()) }
//! ```

// A request comes in through `resp` or a method of `Router`, and goes on to `read`, `write`, `transact`,
// `scan` or `import`. These ask `filters` which ranges may hold its key, and `routing`
// for the view and the nodes.
mod error;
mod explain;
mod filters;
mod import;
mod metrics;
mod read;
pub mod resp;
mod routing;
mod scan;
mod send;
mod transact;
mod tries;
mod verify;
mod write;

use std::{
    fmt,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

#[doc(hidden)]
pub use self::verify::{Differing, Verification, VerifyOptions};
pub use self::{
    error::Error,
    explain::{Explanation, Finding},
};
use self::{
    filters::FilterCache,
    metrics::Metrics,
    read::{Batcher, Linger, ScatterGather},
    routing::{Pool, RoutingTable, timekeeper::Timekeeper},
};
use crate::{
    api::{clock::Clock, follow::Followed},
    engine::{protocol::Change, record::Record},
    telemetry::Telemetry,
    wire::security::Security,
};

/// How to run a router.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The name of the ShardMap, in the client's default namespace.
    pub map: String,
    /// The token and the authority for the nodes' ports.
    pub security: Security,
    /// Where its metrics go.
    pub telemetry: Telemetry,
    /// Whether to follow the nodes' filters. Without them, a lookup in a TimeRange or
    /// ExplicitRange map asks every shard, and the router needs no memory for them.
    pub use_filters: bool,
    /// How long a call may take, with its retries, before it fails.
    pub deadline: Duration,
}

impl Config {
    /// A router that uses filters and retries for 10 seconds.
    pub fn new(map: impl Into<String>) -> Self {
        Self {
            map: map.into(),
            security: Security::default(),
            telemetry: Telemetry::default(),
            use_filters: true,
            deadline: Duration::from_secs(10),
        }
    }
}

/// What a put may say beside its key and value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PutOptions {
    /// Where a new key goes. A key that is live keeps its position.
    pub position: Option<i64>,
    /// How long the value lives.
    pub ttl: Option<Duration>,
}

impl PutOptions {
    /// Puts a new key at `position`.
    #[must_use]
    pub fn at(self, position: i64) -> Self {
        Self { position: Some(position), ..self }
    }

    /// Lets the value expire after `ttl`.
    #[must_use]
    pub fn expiring_in(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }
}

/// A client of one map's nodes. Clones share everything.
///
/// A lookup returns the last acknowledged write, a later one or an error: "not found" is never
/// wrong. A write that returned an error may or may not take effect.
#[derive(Clone)]
pub struct Router(Arc<Inner>);

struct Inner {
    table: Arc<RoutingTable>,
    pool: Arc<Pool>,
    filters: Arc<FilterCache>,
    clock: Arc<Clock>,
    batcher: Batcher,
    deadline: Duration,
    metrics: Metrics,
    /// The time of the last version that it issued.
    last_time: AtomicU64,
    tasks: TaskTracker,
    stop: DropGuard,
}

impl Router {
    /// Starts to follow the map, and returns once it exists. It needs the API server no further.
    pub async fn connect(config: Config, client: kube::Client) -> Result<Self, Error> {
        let mut followed = Followed::start(&client, &config.map, &config.telemetry);
        let metrics = Metrics::register(&config.telemetry);
        tracing::info!(map = ?config.map, "waiting for the ShardMap");
        let map = followed.map.wait_for(Option::is_some).await.ok().and_then(|map| map.clone());
        let table = RoutingTable::new(map.unwrap_or_default()).await?;
        let pool = Pool::new(table.clone(), config.security, metrics.clone());
        let filters = Arc::new(FilterCache::new(metrics.clone()));
        let clock = Arc::new(Clock::new(metrics.clock_skewed.clone()));
        clock.set(&client).await;
        let timekeeper =
            Timekeeper { clock: clock.clone(), table: table.clone(), pool: pool.clone() };

        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        let stop_on_drop = stop.clone().drop_guard();
        let spawn = |task: BoxFuture<'static, ()>| {
            tasks.spawn(stop.clone().run_until_cancelled_owned(task));
        };
        spawn(routing::follow(table.clone(), pool.clone(), followed).boxed());
        spawn(timekeeper.clone().run(client).boxed());
        if config.use_filters {
            spawn(filters.clone().keep_filled(table.clone(), pool.clone(), tasks.clone()).boxed());
        }
        tasks.close();
        timekeeper.settle().await;

        let scatter_gather = ScatterGather {
            table: table.clone(),
            pool: pool.clone(),
            filters: filters.clone(),
            linger: Linger::new(),
            metrics: metrics.clone(),
        };
        Ok(Self(Arc::new(Inner {
            table,
            pool,
            filters,
            clock,
            batcher: Batcher::new(scatter_gather),
            deadline: config.deadline,
            metrics,
            last_time: AtomicU64::new(0),
            tasks,
            stop: stop_on_drop,
        })))
    }

    /// The live record of `key`, if there is one.
    pub async fn get(&self, key: impl Into<Bytes>) -> Result<Option<Record>, Error> {
        self.get_many(&[key.into()]).await.swap_remove(0)
    }

    /// [`get`](Self::get) for each key, with as few messages as can be. It is no snapshot.
    pub async fn get_many(&self, keys: &[Bytes]) -> Vec<Result<Option<Record>, Error>> {
        self.0.get_many(keys, true).await
    }

    /// Stores a value on every node that holds its position.
    pub async fn put(
        &self,
        key: impl Into<Bytes>,
        value: impl Into<Bytes>,
        options: PutOptions,
    ) -> Result<(), Error> {
        let (PutOptions { position, ttl }, now) = (options, self.0.clock.now());
        let change = Change::new(key.into(), Some(value.into()), position, ttl, now);
        self.0.write(change, &self.0.begin()).await.map(drop)
    }

    /// Deletes a key, and says whether it was live just before.
    pub async fn delete(&self, key: impl Into<Bytes>) -> Result<bool, Error> {
        self.0.delete(key.into(), &self.0.begin()).await
    }

    /// The ids of the shards that may hold `key`. It asks nobody. A Ring map has no shards.
    pub fn shards_for(&self, key: impl Into<Bytes>) -> Result<Vec<String>, Error> {
        self.0.shards_for(&self.0.table.view(), &key.into())
    }

    /// Where a lookup of `key` would go, and what every node has of it.
    pub async fn explain(&self, key: impl Into<Bytes>) -> Result<Explanation, Error> {
        self.0.explain(key.into()).await
    }

    /// Gives up the filter leases and stops following the map, for every clone. A router that just
    /// goes away makes writes wait until its leases have lapsed.
    pub async fn close(&self) {
        self.0.stop.token().cancel();
        self.0.tasks.wait().await;
    }
}

impl Inner {
    /// Counts a failure that is the store's and not the caller's.
    fn counted<T>(&self, outcome: Result<T, Error>) -> Result<T, Error> {
        if let Err(Error::Node { .. } | Error::Unroutable(_) | Error::OutcomeUnknown(_)) = outcome {
            self.metrics.errors.inc();
        }
        outcome
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sequence = self.0.table.view().sequence();
        f.debug_struct("Router").field("sequence", &sequence).finish_non_exhaustive()
    }
}
