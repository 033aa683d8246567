//! Where a key's lookup goes and what the nodes have of it, for people.

use std::{fmt, slice, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use itertools::Itertools;

use super::{Error, Inner, routing::position_of};
use crate::{
    engine::protocol::View,
    wire::{self, proto::InspectRequest},
};

const TIMEOUT: Duration = Duration::from_secs(2);

/// What the router and the nodes know of one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The sequence that the router is at.
    pub sequence: u64,
    /// The key's position, where the key decides it.
    pub position: Option<i64>,
    /// The shards that may hold it: those that cover its position, or whose filters say maybe.
    pub shards: Vec<String>,
    /// The nodes that may answer a read of its position, where the key decides that.
    pub readers: Vec<String>,
    /// What each node of the map has of it, or why it did not say.
    pub nodes: Vec<(String, Result<Finding, Error>)>,
}

/// What one node has of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// Where its store has a record of the key, tombstones included.
    pub positions: Vec<i64>,
    /// Whether any of its filters says maybe. In a map without filters, whether it is stored.
    pub filter_matches: bool,
}

impl Inner {
    pub(super) fn shards_for(&self, view: &Arc<View>, key: &Bytes) -> Result<Vec<String>, Error> {
        let parts: Vec<_> = match position_of(view, key)? {
            Some(position) => view.parts().iter().filter(|p| p.span.contains(position)).collect(),
            None => {
                let matches = self.filters.check(view, slice::from_ref(key));
                matches.parts(0).sorted().map(|index| &view.parts()[index]).collect()
            }
        };
        Ok(parts.into_iter().flat_map(|part| part.shards.clone()).collect())
    }

    pub(super) async fn explain(&self, key: Bytes) -> Result<Explanation, Error> {
        let view = self.table.view();
        let position = position_of(&view, &key)?;
        let readers = position.and_then(|position| view.readers(position).ok()).unwrap_or_default();
        let findings: Vec<_> = view.nodes().map(|node| self.inspect(&view, node, &key)).collect();
        Ok(Explanation {
            sequence: view.sequence(),
            position,
            shards: self.shards_for(&view, &key)?,
            readers: readers.iter().map(ToString::to_string).collect(),
            nodes: view.nodes().map(str::to_owned).zip(join_all(findings).await).collect(),
        })
    }

    async fn inspect(&self, view: &View, node: &str, key: &Bytes) -> Result<Finding, Error> {
        let mut client = self.pool.dedicated_client(node)?;
        let request = InspectRequest { fence: view.fence(node).map(Into::into), key: key.clone() };
        let reply = tokio::time::timeout(TIMEOUT, client.inspect(request)).await;
        let reply = reply.map_err(|_| Error::node(node, "timed out"))?;
        let reply = reply.map_err(|status| Error::node(node, wire::cause(&status)))?.into_inner();
        Ok(Finding { positions: reply.positions, filter_matches: reply.filter_matches })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let filter = if self.filter_matches { "maybe" } else { "no" };
        match &self.positions[..] {
            [] => write!(f, "not stored, filter says {filter}"),
            positions => {
                write!(f, "stored at {}, filter says {filter}", positions.iter().join(", "))
            }
        }
    }
}
