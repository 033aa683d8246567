//! The ShardMember resource, through which a node reports.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::engine::{migration::Member, spec::limits::MAX_NAME_BYTES, status::Report};

const MAX_OBJECT_NAME_BYTES: usize = 253;

/// Which node of which map this is.
#[derive(CustomResource, Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "shardmap.dev",
    version = "v1alpha1",
    kind = "ShardMember",
    doc = "One node of a ShardMap in Acknowledged mode. The controller creates it, and the node \
           reports in its status.",
    namespaced,
    status = "Report",
    derive = "PartialEq",
    selectable = ".spec.shardMap",
    selectable = ".spec.node",
    printcolumn(name = "Map", type_ = "string", json_path = ".spec.shardMap"),
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.node"),
    printcolumn(name = "Sequence", type_ = "integer", json_path = ".status.sequence"),
    printcolumn(name = "Store", type_ = "string", json_path = ".status.storeID"),
    printcolumn(name = "Keys", type_ = "integer", json_path = ".status.usage.keys"),
    printcolumn(name = "Size", type_ = "string", json_path = ".status.usage.size"),
    printcolumn(name = "Reads/s", type_ = "integer", json_path = ".status.usage.readsPerSecond"),
    printcolumn(name = "Writes/s", type_ = "integer", json_path = ".status.usage.writesPerSecond"),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.address", priority = 1),
    printcolumn(name = "Failure", type_ = "string", json_path = ".status.failure", priority = 1),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.shardMap == oldSelf.shardMap && self.node == oldSelf.node",
    "message": "shardMap and node are immutable: change the nodes in the ShardMap",
}]))]
#[non_exhaustive]
pub struct MemberSpec {
    /// The name of the ShardMap, in the same namespace. Immutable.
    #[schemars(length(max = MAX_OBJECT_NAME_BYTES))]
    pub shard_map: String,

    /// The node's name in that map. Immutable.
    #[schemars(length(max = MAX_NAME_BYTES))]
    pub node: String,

    /// Set this to the node's recorded storeID to declare that store lost for good, so that the
    /// map goes on without it. Stop the node first.
    #[serde(rename = "lostStoreID", default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_OBJECT_NAME_BYTES))]
    pub lost_store_id: Option<String>,
}

impl ShardMember {
    /// The member for `node` of the ShardMap `map`, before it has reported.
    pub fn of(map: &str, node: &str) -> Self {
        let spec = MemberSpec { shard_map: map.into(), node: node.into(), lost_store_id: None };
        Self::new(&Self::name_for(map, node), spec)
    }

    /// Whether it has the name that its spec implies. Any other object must be ignored: RBAC guards
    /// names, so a node that may write one member could otherwise report for another node.
    #[doc(hidden)]
    pub fn has_expected_name(&self) -> bool {
        self.metadata.name == Some(Self::name_for(&self.spec.shard_map, &self.spec.node))
    }

    /// Its node and what that has reported, unless it has not or must be ignored.
    #[doc(hidden)]
    pub fn report(&self) -> Option<(&str, &Report)> {
        Some((&self.spec.node, self.status.as_ref().filter(|_| self.has_expected_name())?))
    }

    /// `MAP.NODE`, or a hashed name where that would be illegal. A node with a dot in its name is
    /// hashed too, or node `b.c` of map `a` would meet node `c` of map `a.b`.
    pub fn name_for(map: &str, node: &str) -> String {
        let plain = format!("{map}.{node}");
        let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_label = node.starts_with(is_edge)
            && node.ends_with(is_edge)
            && node.chars().all(|c| is_edge(c) || c == '-');
        if is_label && plain.len() <= MAX_OBJECT_NAME_BYTES {
            return plain;
        }
        let digest = Sha256::digest(format!("{map}/{node}"));
        let hash: String = digest[..10].iter().map(|byte| format!("{byte:02x}")).collect();
        let prefix = &map[..map.floor_char_boundary(MAX_OBJECT_NAME_BYTES - 1 - hash.len())];
        format!("{}.{hash}", prefix.trim_end_matches(['.', '-']))
    }
}

impl From<&ShardMember> for Member {
    fn from(member: &ShardMember) -> Self {
        Self::new(member.status.clone().unwrap_or_default(), member.spec.lost_store_id.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_plain_where_they_can_be_and_never_shared() {
        assert_eq!(ShardMember::name_for("events", "store-0"), "events.store-0");
        let pairs = [("a.b", "c"), ("a", "b.c"), ("a", "b"), ("a", "B"), ("a", "b_"), ("a", "b-")];
        let names = pairs.map(|(map, node)| ShardMember::name_for(map, node));
        assert!(itertools::Itertools::all_unique(&mut names.iter()), "{names:?}");
    }

    #[test]
    fn a_long_name_is_cut_to_a_legal_one() {
        let map = format!("{}-{}", "a".repeat(231), "b".repeat(21));
        let name = ShardMember::name_for(&map, "store-0");
        assert_eq!(name.split_once('.').unwrap().0, "a".repeat(231));
        assert!(name.len() <= MAX_OBJECT_NAME_BYTES);
    }
}
