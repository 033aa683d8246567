//! From a spec to its arrangement. Nothing else goes into it, so it is the same everywhere.

use std::collections::{BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Arrangement, PlacedRing, PlacedShard, RingNode};
use crate::engine::{
    layout::Segments,
    prose,
    ranges::{self, Rules, Shard},
    ring::Ring,
    spec::{Invalid, Mode, Placement, ReplicationSpec, RingSpec, Spec},
};

/// The outcome of trimming and placing a spec's shards.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resolved {
    /// Its shards with their final ranges and owners, or its ring.
    pub arrangement: Arrangement,
    /// The arrangement's [digest](Arrangement::digest).
    pub digest: String,
    /// The shards that were trimmed to nothing.
    pub dropped: Vec<DroppedShard>,
    /// Every node on its ring or with a shard pinned to it, in order.
    pub nodes: Vec<String>,
    /// The copies that every write must have, if the spec asks for replication.
    pub min_in_sync: Option<u32>,
}

/// A shard of the spec that was trimmed to nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DroppedShard {
    /// The shard's id.
    pub id: String,
    /// Which shards cover its range instead.
    pub reason: String,
}

/// Why a spec has no layout.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Unresolvable {
    /// The API server would have refused it.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// Its ranges cannot meet its rules.
    #[error(transparent)]
    Ranges(#[from] ranges::Error),
    /// Data would have nowhere to live.
    #[error("no node would hold {0}; give spec.ring a node with a weight above 0, or pin owners")]
    NoOwner(String),
    /// Its shards depend on the date.
    #[error("a map with spec.partitions has its shards only in its status")]
    Calendar,
}

impl Resolved {
    /// Trims the shards, closes the holes between them and gives them owners.
    pub fn of(spec: &Spec) -> Result<Self, Unresolvable> {
        spec.validate()?;
        if spec.partitions.is_some() {
            return Err(Unresolvable::Calendar);
        }
        let ring = spec.ring.as_ref().map(placed_ring).unwrap_or_default();
        let (arrangement, dropped) = if spec.placement == Placement::Ring {
            (Arrangement { ring: Some(ring), ..Arrangement::default() }, Vec::new())
        } else {
            let rebalanced = ranges::rebalance(spec.ranges(), &spec.rules())?;
            let dropped = (rebalanced.dropped().into_iter())
                .map(|shard| DroppedShard { reason: shard.to_string(), id: shard.id })
                .collect();
            let shards = place(rebalanced.kept, spec, &ring.build());
            (Arrangement::of_shards(shards), dropped)
        };
        if spec.migration.mode == Mode::Acknowledged {
            require_owners(&arrangement)?;
        }

        let on_ring = spec.ring.iter().flat_map(RingSpec::members).map(|node| node.name);
        let mut nodes: BTreeSet<String> = on_ring.collect();
        nodes.extend(arrangement.nodes().into_iter().map(str::to_owned));
        let digest = arrangement.digest();
        let min_in_sync = spec.replication.as_ref().map(|it| min_in_sync(it, &arrangement));
        let (min_in_sync, nodes) = (min_in_sync.transpose()?, nodes.into_iter().collect());
        Ok(Self { arrangement, digest, dropped, nodes, min_in_sync })
    }
}

impl Arrangement {
    /// The arrangement that `spec` settles on.
    pub fn of(spec: &Spec) -> Result<Self, Unresolvable> {
        Resolved::of(spec).map(|resolved| resolved.arrangement)
    }
}

/// Sorted and without drained nodes, so that specs which place alike have one digest.
pub(crate) fn placed_ring(ring: &RingSpec) -> PlacedRing {
    let members = ring.members().into_iter().filter(|node| node.weight > 0);
    let mut nodes: Vec<_> = members.map(RingNode::of).collect();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    PlacedRing { vnodes: ring.vnodes, replicas: ring.replicas, nodes }
}

impl Spec {
    /// Its shards, as [`ranges::rebalance`] takes them.
    pub fn ranges(&self) -> Vec<Shard> {
        (self.shards.iter())
            .map(|shard| Shard::new(&shard.id, shard.span()).with_load(shard.load.unwrap_or(0)))
            .collect()
    }

    /// What its shards must satisfy.
    pub fn rules(&self) -> Rules {
        let mut rules = Rules::new(self.limit, self.gap_policy);
        rules.min_depth = self.min_depth.unwrap_or(0);
        rules.domain = self.domain.as_ref().map(|domain| domain.span());
        rules.load_limit = self.load_limit;
        rules
    }
}

fn place(kept: Vec<Shard>, spec: &Spec, ring: &Ring) -> Vec<PlacedShard> {
    let pinned = spec.shards.iter().filter(|shard| !shard.owners.is_empty());
    let pins: HashMap<&str, &Vec<String>> =
        pinned.map(|shard| (&*shard.id, &shard.owners)).collect();
    let ids = || kept.iter().map(|shard| &*shard.id);
    let free: Vec<&str> = ids().filter(|id| !pins.contains_key(id)).collect();
    let taken = ids().filter_map(|id| pins.get(id).copied()).flatten().map(String::as_str);
    let (replicas, max_load) =
        spec.ring.as_ref().map_or((0, None), |ring| (ring.replicas, ring.max_load_percent));
    let mut assigned = ring.assign(&free, replicas as usize, max_load, taken).into_iter();

    (kept.iter())
        .map(|Shard { id, span, .. }| PlacedShard {
            owners: match pins.get(&**id) {
                Some(&owners) => owners.clone(),
                None => assigned.next().into_iter().flatten().map(str::to_owned).collect(),
            },
            id: id.clone(),
            start: span.start,
            end: span.end,
            filter_version: 0,
        })
        .collect()
}

fn min_in_sync(spec: &ReplicationSpec, arrangement: &Arrangement) -> Result<u32, Invalid> {
    let fewest = match &arrangement.ring {
        Some(ring) => Some(ring.replicas.min(ring.nodes.len() as u32)),
        None => Segments::of(arrangement).map(|segment| segment.holders.len() as u32).min(),
    };
    match (spec.min_in_sync, fewest) {
        (Some(asked), Some(fewest)) if asked > fewest => Err(Invalid {
            field: "spec.replication.minInSync".to_owned(),
            problem: format!(
                "it is {asked}, but some positions have only {}: lower it, or add replicas",
                prose::counted(fewest as usize, "holder")
            ),
        }),
        (Some(asked), _) => Ok(asked),
        (None, fewest) => Ok(fewest.unwrap_or(0).saturating_sub(1).max(1)),
    }
}

fn require_owners(arrangement: &Arrangement) -> Result<(), Unresolvable> {
    let ownerless = arrangement.shards.iter().filter(|shard| shard.owners.is_empty());
    let ids = prose::listed(ownerless.map(|shard| &shard.id));
    if !ids.is_empty() {
        return Err(Unresolvable::NoOwner(format!("shard {ids}")));
    }
    match &arrangement.ring {
        Some(ring) if ring.nodes.is_empty() => Err(Unresolvable::NoOwner("any key".to_owned())),
        _ => Ok(()),
    }
}
