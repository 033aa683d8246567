//! The nodes of a map, and how shards are spread over them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{limits, rules};

/// A consistent-hash ring.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [
    rules::ONE_SOURCE_OF_NODES,
    rules::STATEFUL_SET_HAS_NAME,
    rules::POINTS_FIT,
]))]
#[non_exhaustive]
pub struct RingSpec {
    /// The nodes, in any order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::MAX_NODES))]
    #[schemars(extend("x-kubernetes-validations" = [rules::NODES_ARE_UNIQUE]))]
    pub nodes: Vec<NodeSpec>,

    /// Takes the nodes from the pods of a StatefulSet, in place of a list, so that kubectl scale
    /// works on the map.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stateful_set: Option<StatefulSetRef>,

    /// How many points a node of weight 100 has on the ring. More points spread keys more evenly.
    #[schemars(range(min = 1, max = limits::MAX_VNODES))]
    pub vnodes: u32,

    /// How many nodes hold each shard or, in a Ring map, each key. Fewer if the ring has fewer.
    #[schemars(range(min = 1, max = limits::MAX_REPLICAS))]
    pub replicas: u32,

    /// The most shards that a node may own, as a percentage of its fair share. A shard that would
    /// pass it goes to the next node on the ring.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 100, max = limits::MAX_LOAD_PERCENT))]
    pub max_load_percent: Option<u32>,
}

impl RingSpec {
    /// A ring of equal nodes, with every default.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { nodes: names.into_iter().map(NodeSpec::new).collect(), ..Self::default() }
    }

    /// The nodes: those listed, or the StatefulSet's pods.
    pub fn members(&self) -> Vec<NodeSpec> {
        match &self.stateful_set {
            Some(set) => (0..set.replicas).map(|index| NodeSpec::new(set.pod(index))).collect(),
            None => self.nodes.clone(),
        }
    }
}

impl Default for RingSpec {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            stateful_set: None,
            vnodes: 128,
            replicas: 1,
            max_load_percent: None,
        }
    }
}

/// A node on the ring.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NodeSpec {
    /// A name that no other node of this map has. It decides the node's points on the ring.
    #[schemars(length(max = limits::MAX_NAME_BYTES), pattern(rules::NAME))]
    pub name: String,

    /// Scales the node's points: 200 takes about twice the share of 100. At 0 the node is drained,
    /// but shards may still be pinned to it.
    #[serde(default = "default_weight", skip_serializing_if = "is_default_weight")]
    #[schemars(range(max = limits::MAX_WEIGHT), extend("default" = NodeSpec::DEFAULT_WEIGHT))]
    pub weight: u32,

    /// The node's failure domain. Replicas go to distinct zones while there are enough.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = limits::MAX_NAME_BYTES), pattern(rules::NAME))]
    pub zone: Option<String>,
}

impl NodeSpec {
    /// The weight at which a node has exactly `vnodes` points.
    pub const DEFAULT_WEIGHT: u32 = 100;

    /// A node of the default weight, in no zone.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), weight: Self::DEFAULT_WEIGHT, zone: None }
    }
}

impl Default for NodeSpec {
    fn default() -> Self {
        Self::new("")
    }
}

fn default_weight() -> u32 {
    NodeSpec::DEFAULT_WEIGHT
}

fn is_default_weight(weight: &u32) -> bool {
    *weight == NodeSpec::DEFAULT_WEIGHT
}

/// A StatefulSet whose pods are the nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("required" = ["replicas"]))]
#[non_exhaustive]
pub struct StatefulSetRef {
    /// The StatefulSet's name, in the map's namespace. Required. The controller scales it only if
    /// its annotation shardmap.dev/map names this map.
    #[schemars(length(max = limits::MAX_STATEFUL_SET_NAME_BYTES), pattern(rules::DNS_LABEL))]
    pub name: String,

    /// How many of its pods are on the ring, counting from NAME-0.
    #[schemars(range(max = limits::MAX_NODES))]
    pub replicas: u32,
}

impl StatefulSetRef {
    /// The first `replicas` pods of the StatefulSet `name`.
    pub fn new(name: impl Into<String>, replicas: u32) -> Self {
        Self { name: name.into(), replicas }
    }

    /// The name of the pod, and so of the node, with this ordinal.
    pub fn pod(&self, ordinal: u32) -> String {
        format!("{}-{ordinal}", self.name)
    }

    /// The ordinal of the pod of this name, if it can be one of a ring's.
    pub fn ordinal_of(&self, pod: &str) -> Option<u32> {
        let ordinal = pod.rsplit_once('-')?.1.parse().ok()?;
        ((ordinal as usize) < limits::MAX_NODES && self.pod(ordinal) == pod).then_some(ordinal)
    }
}
