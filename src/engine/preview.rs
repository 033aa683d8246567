//! What applying a spec would do, worked out with the controller's own state machine.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

use super::{
    SpanSet,
    arrangement::{Arrangement, PlacedShard, Resolved},
    calendar::{Periods, only_in},
    filter::Sizing,
    layout::Layout,
    migration::{Observation, listed_spec, settle},
    plan::Plan,
    prose,
    spec::{Mode, NodeSpec, RingSpec, Spec},
    status::{Condition, DroppedShard, Status},
    usage,
};

/// A change of spec, from the status before it to the one that it settles on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Preview {
    /// The status that the map settles on. If it stalls, this keeps the old layout.
    pub settled: Status,
    /// What the spec asks for, stalled or not. `None` if it has no layout at all.
    pub change: Option<Change>,
}

/// The layout that a spec asks for, and the way there.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// The layout, and the shards that it drops.
    pub wanted: Resolved,
    /// What moves.
    pub plan: Plan,
    /// The id for `approvedPlan`. `None` for a first or an unchanged layout, which needs none.
    pub plan_id: Option<String>,
}

impl Preview {
    /// Applies `spec` to a map whose status is `before`, which is empty for a new map.
    pub fn of(spec: &Spec, before: &Status, now: Timestamp) -> Self {
        let change =
            Resolved::of(&listed_spec(&Observation::new(spec, before, now))).ok().map(|wanted| {
                let is_change = !before.digest.is_empty() && before.digest != wanted.digest;
                Change {
                    plan: Plan::between(&before.arrangement(), &wanted.arrangement),
                    plan_id: is_change.then(|| Plan::id(&before.digest, &wanted.digest)),
                    wanted,
                }
            });
        Self { settled: settle(spec, before, now), change }
    }

    /// Applies `spec` to a new map, which with a calendar has then run for as long as it keeps
    /// partitions. That is the best guess at a map of which only the manifest is known.
    pub fn in_service(spec: &Spec, now: Timestamp) -> Self {
        let first = spec.partitions.as_ref().and_then(|partitions| {
            let periods = Periods::of(partitions)?;
            let began = periods.start(periods.at(now) - i64::from(partitions.keep?));
            Some(settle(spec, &Status::default(), began))
        });
        Self::of(spec, &first.unwrap_or_default(), now)
    }

    /// Why the spec cannot be carried out, if it cannot.
    pub fn stall(&self) -> Option<&Condition> {
        self.settled.condition(Condition::STALLED).filter(|stalled| stalled.is_true())
    }

    /// The shards that are trimmed to nothing.
    pub fn dropped(&self) -> &[DroppedShard] {
        self.change.as_ref().map_or(&[], |change| &change.wanted.dropped)
    }

    /// The positions that lose their last copy, if any do.
    pub fn discarded(&self) -> Option<&SpanSet> {
        self.change.as_ref().map(|change| &change.plan.discarded).filter(|set| !set.is_empty())
    }
}

/// What a calendar will do at the start of one period.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ComingRoll {
    /// When, on the wall clock of the calendar's zone.
    pub at: String,
    /// The partitions that it adds.
    pub added: Vec<PlacedShard>,
    /// Those that it retires.
    pub retired: Vec<PlacedShard>,
}

impl ComingRoll {
    /// The rolls after `now` of a map that has settled on `status`. Only a calendar has any.
    pub fn all(spec: &Spec, status: &Status, now: Timestamp) -> impl Iterator<Item = Self> {
        let (periods, mut status) =
            (spec.partitions.as_ref().and_then(Periods::of), status.clone());
        let rolls = (1..).map_while(move |ahead| {
            let periods = periods.as_ref()?;
            let at = periods.start(periods.at(now) + ahead);
            let next = settle(spec, &status, at);
            let old = std::mem::replace(&mut status, next).shards;
            let (added, retired) = (only_in(&status.shards, &old), only_in(&old, &status.shards));
            Some(Self {
                at: periods.spell(at),
                added: added.cloned().collect(),
                retired: retired.cloned().collect(),
            })
        });
        // An hour that summer time skips starts with the next.
        rolls.dedup_by(|a, b| a.at == b.at)
    }
}

/// How much each node holds in one layout.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Balance {
    /// Every node that holds something, by name.
    pub loads: BTreeMap<String, Load>,
    /// The busiest node's positions over its fair share, which follows its weight. 1 is even.
    pub imbalance: Option<f64>,
    /// The same by number of shards, which is what `maxLoadPercent` bounds.
    pub shard_imbalance: Option<f64>,
    /// The positions of all nodes together.
    held: u128,
}

/// What one node holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Load {
    /// How many positions it holds.
    pub positions: u128,
    /// How many shards it owns.
    pub shards: usize,
}

impl Balance {
    /// The balance of `arrangement`, with the weights of `spec`.
    ///
    /// Where there is a ring, only its nodes with a weight have a fair share.
    pub fn of(arrangement: &Arrangement, spec: &Spec) -> Self {
        let layout = Layout::of(arrangement);
        let mut loads = BTreeMap::<String, Load>::new();
        for (node, size) in layout.sizes() {
            loads.entry(node.to_owned()).or_default().positions = size;
        }
        for owner in arrangement.shards.iter().flat_map(|shard| &shard.owners) {
            loads.entry(owner.clone()).or_default().shards += 1;
        }

        let equal = || loads.keys().map(NodeSpec::new).collect();
        let mut nodes = spec.ring.as_ref().map_or_else(equal, RingSpec::members);
        nodes.retain(|node| node.weight > 0);
        let imbalance = |measure: fn(&Load) -> f64| {
            let load = |node: &NodeSpec| loads.get(&node.name).map_or(0.0, measure);
            usage::imbalance(nodes.iter().map(|node| (load(node), node.weight.into())))
        };
        let shard_imbalance = imbalance(|load| load.shards as f64);
        let held = loads.values().map(|load| load.positions).sum();
        Self { imbalance: imbalance(|load| load.positions as f64), shard_imbalance, loads, held }
    }

    /// The percentage that `node` has of all that the nodes hold, each copy counted.
    pub fn share(&self, node: &str) -> String {
        prose::percent(self.loads.get(node).map_or(0, |load| load.positions), self.held)
    }
}

/// The bytes that a layout's Bloom filters take before any of them has grown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FilterMemory {
    /// Of one shard's filter.
    pub shard: u64,
    /// In each router, which has every shard's.
    pub router: u64,
    /// In the node that owns the most shards.
    pub node: u64,
}

impl FilterMemory {
    /// `None` for a map whose nodes and routers keep no filters.
    pub fn of(arrangement: &Arrangement, spec: &Spec) -> Option<Self> {
        if !spec.placement.uses_filters() || spec.migration.mode != Mode::Acknowledged {
            return None;
        }
        let (keys, rate) = (spec.filter.first_capacity(), spec.filter.false_positive_rate);
        let shard = Sizing::new(keys, 1, rate).filter_bytes;
        let owned = arrangement.shards.iter().flat_map(|shard| &shard.owners).counts();
        let node = shard * owned.into_values().max()? as u64;
        Some(Self { shard, router: shard * arrangement.shards.len() as u64, node })
    }
}
