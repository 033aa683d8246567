//! Keep which keys live where in Git, and change it under traffic without losing a key.
//!
//! A `ShardMap` is a Kubernetes resource that says which *nodes* hold which keys. When its spec
//! changes, the *controller* leads the nodes through a migration, while *routers* go on serving.
//! The `shardmap` command runs all three. This crate lets you run them in your own program, or use
//! the algorithms with no cluster at all.
//!
//! # The supported API
//!
//! | To | Use | Needs `runtime` |
//! |---|---|---|
//! | Place keys on a consistent-hash ring | [`engine::ring`] | |
//! | Trim overlapping ranges and close their gaps | [`engine::ranges`] | |
//! | Ask many Bloom filters at once | [`engine::filter`] | |
//! | Build or check a spec, or read a status | [`engine::spec`], [`engine::status`] | |
//! | Read and write the resources with kube | [`api`] | yes |
//! | Get and put keys, or serve Redis clients | [`router::Router`], [`router::resp`] | yes |
//! | Run a node, on your own storage if you like | [`node::run`], [`node::store::Store`] | yes |
//! | Run the controller | [`controller::run`] | yes |
//! | Set tokens and TLS, or export metrics | [`wire::security`], [`telemetry`] | yes |
//!
//! `runtime` is the default feature. Without it only [`engine`] is built, which has no I/O and
//! needs neither tokio nor kube.
//!
//! What these pages show is supported. Hidden items are public only for the command and the tests,
//! so do not start to use them. Those that an earlier release documented keep compiling.
//!
//! # Place keys, with no cluster
//!
//! Adding a node to a ring moves keys only to that node.
//!
//! ```
//! use shardmap::engine::ring::Ring;
//!
//! let before = Ring::with_nodes(128, ["a", "b", "c"]);
//! let mut after = before.clone();
//! after.add("d");
//! for key in (0..100).map(|id| format!("user:{id}")) {
//!     assert!([before.owner(&key), Some("d")].contains(&after.owner(&key)));
//! }
//! ```
//!
//! # Run a node and a router
//!
//! This needs a cluster with the controller, and a ShardMap `events` in `Acknowledged` mode whose
//! one node is `store-0`. For a node on storage of your own, see `examples/embed.rs`.
//!
//! ```no_run
//! # #[cfg(feature = "runtime")]
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use shardmap::node::{self, store};
//! use shardmap::router::{self, PutOptions, Router};
//! use tokio_util::sync::CancellationToken;
//!
//! let client = kube::Client::try_default().await?;
//! let (namespace, map, node) = (client.default_namespace(), "events", "store-0");
//! let store = store::connect("./data", store::Identity { namespace, map, node }).await?;
//! let config = node::Config::new(map, node, "127.0.0.1:7070".parse()?);
//! let stop = CancellationToken::new();
//! let running = tokio::spawn(node::run(config, client.clone(), store, stop.clone()));
//!
//! let router = Router::connect(router::Config::new(map), client).await?;
//! router.put("7", "Ada", PutOptions::default()).await?;
//! assert!(router.get("7").await?.is_some());
//!
//! router.close().await;
//! stop.cancel();
//! running.await??;
//! # Ok(()) }
//! ```

#![cfg_attr(not(feature = "runtime"), allow(rustdoc::broken_intra_doc_links))]

#[cfg(feature = "runtime")]
#[doc(hidden)]
pub mod agent;
#[cfg(feature = "runtime")]
pub mod api;
#[cfg(feature = "runtime")]
mod budget;
#[cfg(feature = "runtime")]
pub mod controller;
#[cfg(feature = "runtime")]
#[doc(hidden)]
pub mod dashboard;
pub mod engine;
#[cfg(feature = "runtime")]
mod lua;
#[cfg(feature = "runtime")]
pub mod node;
#[cfg(feature = "runtime")]
mod offload;
#[cfg(feature = "runtime")]
mod retry;
#[cfg(feature = "runtime")]
pub mod router;
#[cfg(feature = "runtime")]
pub mod telemetry;
#[cfg(feature = "runtime")]
pub mod wire;
