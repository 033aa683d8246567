//! What a layout is made from: placed shards or a ring, and the exceptions that lost stores left.
//!
//! Status stores this, never a ring's segments, which would not fit.

pub(crate) mod compact;
mod resolve;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(crate) use self::resolve::placed_ring;
pub use self::resolve::{DroppedShard, Resolved, Unresolvable};
use super::{
    Span, SpanSet, digest,
    ring::{Node, Ring},
    skip::is_false,
    spec::{NodeSpec, limits::MAX_COUNT},
};

/// The shards or the ring of one layout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Arrangement {
    /// One line for each shard: its id, range, owners and filter version.
    #[serde(skip_serializing_if = "Vec::is_empty", with = "compact")]
    #[schemars(with = "Vec<String>")]
    pub shards: Vec<PlacedShard>,

    /// In a Ring map, the ring.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ring: Option<PlacedRing>,

    /// Overrides shards and ring for the ranges whose last owner lost its store.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exceptions: Vec<Exception>,
}

/// A shard with its final range and owners.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PlacedShard {
    /// The shard's id.
    pub id: String,
    /// Its first position.
    pub start: i64,
    /// Its last position, included.
    pub end: i64,
    /// The nodes that hold its records, in the order that reads try them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<String>,
    /// The status.sequence at which a migration last updated its Bloom filter.
    #[serde(default)]
    pub filter_version: u64,
}

impl PlacedShard {
    /// Its positions.
    pub fn span(&self) -> Span {
        Span::new(self.start, self.end)
    }
}

/// The inputs of a Ring map's ring.
// `Arrangement::digest` hashes the JSON of this type and of `RingNode`. A new, renamed or reordered
// field changes every ring's digest, which starts a migration on every map and fails the checksum
// of its status. Skip a new field in the JSON while it has its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct PlacedRing {
    /// How many points a node of weight 100 has.
    pub vnodes: u32,
    /// How many nodes hold each key.
    pub replicas: u32,
    /// The nodes with points on the ring, by name.
    pub nodes: Vec<RingNode>,
}

impl PlacedRing {
    /// The ring itself. Nodes whose stores are lost are still on it.
    pub fn build(&self) -> Ring {
        Ring::with_nodes(self.vnodes, self.nodes.iter().map(RingNode::to_node))
    }
}

/// A node on a Ring map's ring.
// Digests hash its JSON: see `PlacedRing` before changing a field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct RingNode {
    /// The node's name.
    pub name: String,
    /// Scales its share of the keys: 200 takes about twice that of 100.
    pub weight: u32,
    /// Its failure domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// True once its store is lost. It holds nothing, but keeps its points, so that its keys do not
    /// fall to nodes that never had them.
    #[serde(skip_serializing_if = "is_false")]
    pub struck: bool,
}

impl RingNode {
    fn of(node: NodeSpec) -> Self {
        Self { name: node.name, weight: node.weight, zone: node.zone, struck: false }
    }

    fn to_node(&self) -> Node {
        let mut node = Node::new(&self.name);
        node.weight = self.weight;
        node.zone = self.zone.clone();
        node
    }
}

/// A range that is not held by the nodes that its shards or the ring name, because a store was lost.
// `Arrangement::digest` hashes the JSON of this type. A new, renamed or reordered field changes the
// digest, which starts a migration on every map that has an exception and fails the checksum of its
// status. Skip a new field in the JSON while it has its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Exception {
    /// Its first position.
    pub start: i64,
    /// Its last position, included.
    pub end: i64,
    /// The nodes that hold it instead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<String>,
    /// True if no copy is left. Requests for it fail until migration.discardRanges covers it.
    #[serde(skip_serializing_if = "is_false")]
    pub lost: bool,
}

impl Exception {
    pub(crate) fn new(span: Span, holders: Vec<String>) -> Self {
        Self { start: span.start, end: span.end, lost: holders.is_empty(), holders }
    }

    /// Its positions.
    pub fn span(&self) -> Span {
        Span::new(self.start, self.end)
    }
}

impl Arrangement {
    /// These shards, and no exception.
    pub(crate) fn of_shards(shards: Vec<PlacedShard>) -> Self {
        Self { shards, ..Self::default() }
    }

    /// A hash of it that ignores filter versions, or `""` if it is empty. Statuses store it.
    pub fn digest(&self) -> String {
        if *self == Self::default() {
            return String::new();
        }
        let shards: Vec<_> = (self.shards.iter())
            .map(|shard| (&shard.id, shard.start, shard.end, &shard.owners))
            .collect();
        digest::of(&(shards, &self.ring, &self.exceptions))
    }

    /// The nodes that hold something.
    pub fn nodes(&self) -> BTreeSet<&str> {
        let owners = self.shards.iter().flat_map(|shard| &shard.owners);
        let stand_ins = self.exceptions.iter().flat_map(|exception| &exception.holders);
        let on_ring = self.ring.iter().flat_map(|ring| &ring.nodes).filter(|node| !node.struck);
        owners.chain(stand_ins).chain(on_ring.map(|node| &node.name)).map(String::as_str).collect()
    }

    /// The positions whose last copy was lost.
    pub fn lost(&self) -> SpanSet {
        self.exceptions.iter().filter(|exception| exception.lost).map(Exception::span).collect()
    }

    /// Notes that these positions have no copy left.
    pub(crate) fn mark_lost(&mut self, positions: &SpanSet) {
        let lost = positions.spans().iter().map(|&span| Exception::new(span, Vec::new()));
        self.exceptions.extend(lost);
        self.exceptions.sort_by_key(Exception::span);
    }

    /// Takes a node out without giving its positions to any other.
    pub(crate) fn remove(&mut self, name: &str) {
        for shard in &mut self.shards {
            shard.owners.retain(|owner| owner != name);
        }
        for node in self.ring.iter_mut().flat_map(|ring| &mut ring.nodes) {
            node.struck |= node.name == name;
        }
        for exception in &mut self.exceptions {
            exception.holders.retain(|holder| holder != name);
        }
        self.exceptions.retain(|exception| exception.lost || !exception.holders.is_empty());
    }

    /// A merge patch that gives a ShardMap these shards with these owners, or this ring.
    pub(crate) fn patch(&self) -> String {
        let spec = if let Some(ring) = &self.ring {
            let nodes: Vec<_> = (ring.nodes.iter())
                .map(|node| json!({"name": node.name, "weight": node.weight, "zone": node.zone}))
                .collect();
            json!({"ring": {
                "nodes": nodes, "vnodes": ring.vnodes, "replicas": ring.replicas, "statefulSet": null,
            }})
        } else {
            let shards: Vec<_> = (self.shards.iter().filter(|shard| !shard.owners.is_empty()))
                .map(|shard| {
                    let (start, end) = (shard.start.to_string(), shard.end.to_string());
                    json!({"id": shard.id, "start": start, "end": end, "owners": shard.owners})
                })
                .collect();
            json!({
                "shards": shards, "limit": MAX_COUNT, "gapPolicy": "Allow",
                "minDepth": null, "domain": null, "loadLimit": null, "partitions": null,
            })
        };
        json!({ "spec": spec }).to_string()
    }

    /// The digest that a spec has once [`patch`](Self::patch) is applied to it.
    pub(crate) fn digest_of_patch(&self) -> String {
        let mut patched = Self { exceptions: Vec::new(), ..self.clone() };
        patched.shards.retain(|shard| !shard.owners.is_empty());
        for node in patched.ring.iter_mut().flat_map(|ring| &mut ring.nodes) {
            node.struck = false;
        }
        patched.digest()
    }
}
