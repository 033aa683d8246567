//! The sidecar that makes a node of any service with four HTTP hooks, and says who owns a key.
//!
//! | Module | Job |
//! |---|---|
//! | `member` | Drives the engine's state machine through each status, and reports. |
//! | `hooks` | Calls the service. |
//! | `folder` | Keeps the agent's ledger. |
//! | `lookups`, `directory`, `server` | Answer `/v1/owners` and `/v1/assignment` from memory. |
//! | `check` | Drives a service with no cluster, and says what it gets wrong. |

pub mod check;
mod directory;
mod folder;
mod hooks;
mod lookups;
mod member;
mod range;
mod server;
mod voice;

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc};

use futures::future::OptionFuture;
use tokio_util::sync::CancellationToken;

pub use self::hooks::Hooks;
use self::{folder::Folder, lookups::Lookups};
use crate::{api::follow::Followed, offload, telemetry::Telemetry, wire};

/// How to run an agent.
#[non_exhaustive]
pub struct Config {
    /// The name of the ShardMap, in the client's default namespace.
    pub map: String,
    /// Where to serve lookups.
    pub listen: SocketAddr,
    /// The node that it stands for, unless it serves only lookups.
    pub node: Option<Node>,
    /// Where its metrics and readiness go.
    pub telemetry: Telemetry,
}

impl Config {
    /// An agent that serves only lookups.
    pub fn new(map: impl Into<String>, listen: SocketAddr) -> Self {
        Self { map: map.into(), listen, node: None, telemetry: Telemetry::default() }
    }
}

/// A service, as a node of the map.
#[non_exhaustive]
pub struct Node {
    name: String,
    hooks: Hooks,
    state: PathBuf,
    address: String,
}

impl Node {
    /// `state` is the agent's folder, and `address` is where others reach the service.
    pub fn new(name: String, hooks: Hooks, state: PathBuf, address: &str) -> Self {
        Self { name, hooks, state, address: wire::address::normalized(address) }
    }
}

/// Why an agent cannot go on. It waits out everything else.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Its port cannot be set up.
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
    /// Its folder needs a person.
    #[error("cannot use --state {}", .0.display())]
    State(PathBuf, #[source] io::Error),
    /// Another process keeps reporting as this node.
    #[error(
        "another process is running as this node, with store {store:?} and address {address:?}: \
         stop that one, or correct --name"
    )]
    NameTaken {
        /// Its `--advertise`, or nothing if it has yet to serve.
        address: String,
        /// The id in its `--state`.
        store: String,
    },
    /// Hooks cannot do what the map asks for.
    #[error(
        "hooks need a ShardMap that was created with migration.mode Acknowledged and \
         migration.handover Exclusive; without --name, the agent serves lookups in any map"
    )]
    NotExclusive,
}

/// Runs an agent until `stop` is cancelled, which leaves its service as it is. It may start before
/// its map exists.
pub async fn run(
    Config { map, listen, node, telemetry }: Config,
    client: kube::Client,
    stop: CancellationToken,
) -> Result<(), Error> {
    let open = |node: Node| {
        let owner = format!("{}/{map}/{}", client.default_namespace(), node.name);
        let folder = Folder::open(&node.state, owner);
        folder.map_err(|error| Error::State(node.state.clone(), error)).map(|it| (node, it))
    };
    let node = node.map(open).transpose()?;
    let listener = server::listen(listen).await?;

    let followed = Arc::new(Followed::start(&client, &map, &telemetry));
    let name = node.as_ref().map(|(node, _)| node.name.clone());
    let lookups = Arc::new(Lookups::new(followed.members.clone(), name));
    let member = node.map(|(node, (folder, ledger))| {
        let member =
            member::Member::new(node, folder, followed.clone(), lookups.clone(), &telemetry);
        offload::drive(async move { member.run(client, &map, ledger).await })
    });
    tokio::select! {
        () = stop.cancelled() => Ok(()),
        Some(error) = OptionFuture::from(member) => Err(error),
        never = directory::keep(followed.map.clone(), &lookups.directory, &telemetry) => match never {},
        never = server::serve(listener, lookups.clone().routes()) => match never {},
    }
}
