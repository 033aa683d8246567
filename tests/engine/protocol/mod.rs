//! The state machines of nodes and routers, in scripts. `tests/model` checks them in every
//! interleaving.

mod collection;
mod expiry;
mod import;
mod lease;
mod lookup;
mod reconciler;
mod replication;
mod transaction;
mod view;
mod write;

use bytes::Bytes;
use serde_json::json;
use shardmap::engine::record::{Record, Version};

use crate::migration::map::{Map, pinned};

/// A settled ExplicitRange map of [`pinned`] shards.
fn filtered(owners: &[&str]) -> Map {
    let mut map = Map::acknowledged(pinned(owners));
    map.edit(json!({"placement": "ExplicitRange"})).run().assert_ready();
    map
}

fn value(position: i64) -> Record {
    let (key, version) = (Bytes::from("key"), Version { time: 1, writer: 1 });
    Record { position, key, version, value: Some(Bytes::new()), expires_at: None }
}
