//! A profile by node, by shard and by hot key, as people ask for it.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use serde::Serialize;

use super::{Amounts, Measure, NamedKey, Profile, imbalance};
use crate::engine::{
    advice::capacities,
    spec::{Bound, Spec},
    status::Status,
};

const HOT_KEYS: usize = 10;

/// Where a map's data and traffic are.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Overview {
    /// By name.
    pub nodes: Vec<NodeRow>,
    /// In order of position.
    pub shards: Vec<ShardRow>,
    /// The hottest first.
    pub hot_keys: Vec<HotKeyRow>,
    /// The busiest node over its fair share, by each measure of which there is any. 1 is even.
    pub imbalance: BTreeMap<Measure, f64>,
    /// The holders whose figures are missing or too low.
    pub unmeasured: Vec<String>,
}

/// What one node holds and serves.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeRow {
    /// Its name.
    pub name: String,
    /// Absent if it has reported none.
    #[serde(flatten)]
    pub amounts: Option<Amounts>,
    /// The room that its store has left, if that has a limit.
    pub free_bytes: Option<u64>,
}

/// What one shard holds and serves. Replicas count once.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ShardRow {
    /// Its id.
    pub id: String,
    /// Its first position.
    pub start: Bound,
    /// Its last position.
    pub end: Bound,
    /// Its nodes.
    pub owners: Vec<String>,
    /// Its data and traffic.
    #[serde(flatten)]
    pub amounts: Amounts,
}

/// One hot key, on the node where it is hottest.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HotKeyRow {
    /// Its position.
    pub position: Bound,
    /// Its name, if the node was asked for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The node.
    pub node: String,
    /// Its shard, unless the map has none.
    pub shard: Option<String>,
    /// Its reads and writes there.
    pub requests_per_second: u64,
}

impl Overview {
    /// Of the map with this spec and status.
    pub fn of(spec: &Spec, status: &Status, profile: &Profile) -> Self {
        let nodes = Vec::from_iter(status.nodes.iter().map(|node| {
            let usage = profile.usages.get(&node.name);
            let (amounts, free_bytes) =
                (usage.map(|it| it.amounts()), usage.and_then(|it| it.free_bytes));
            NodeRow { name: node.name.clone(), amounts, free_bytes }
        }));
        let shards = status.shards.iter().map(|shard| ShardRow {
            id: shard.id.clone(),
            start: Bound(shard.start),
            end: Bound(shard.end),
            owners: shard.owners.clone(),
            amounts: profile.within(shard.span()),
        });
        let capacities = capacities(spec, status, profile);
        let imbalance = Measure::ALL.into_iter().filter_map(|measure| {
            let loads = capacities.iter().map(|(node, &capacity)| {
                (profile.usages.get(node).map_or(0.0, |it| it.amounts().by(measure)), capacity)
            });
            Some((measure, (100.0 * imbalance(loads)?).round() / 100.0))
        });
        let mut overview = Self {
            nodes,
            shards: shards.collect(),
            hot_keys: Vec::new(),
            imbalance: imbalance.collect(),
            unmeasured: profile.unmeasured.clone(),
        };
        overview.rank_hot_keys(profile.usages.iter().flat_map(|(node, usage)| {
            usage
                .hot_keys
                .iter()
                .map(|it| HotKeyRow::new(node, it.position, it.requests_per_second))
        }));
        overview
    }

    /// Sets the hot keys from those that the nodes have named.
    pub fn name_hot_keys<'a>(&mut self, keys: impl Iterator<Item = (&'a str, &'a NamedKey)>) {
        self.rank_hot_keys(keys.map(|(node, it)| HotKeyRow {
            key: Some(String::from_utf8_lossy(&it.key).into_owned()),
            ..HotKeyRow::new(node, it.position, it.requests_per_second)
        }));
    }

    fn rank_hot_keys(&mut self, rows: impl Iterator<Item = HotKeyRow>) {
        // Several keys may share a position, but another node's are the same ones again.
        let mut hottest_on = BTreeMap::new();
        let rows = rows.sorted_by_key(|row| Reverse(row.requests_per_second));
        let rows = rows
            .filter(|row| *hottest_on.entry(row.position).or_insert(row.node.clone()) == row.node);
        self.hot_keys = rows.take(HOT_KEYS).collect();
        for row in &mut self.hot_keys {
            let shard = self.shards.iter().find(|it| (it.start..=it.end).contains(&row.position));
            row.shard = shard.map(|shard| shard.id.clone());
        }
    }
}

impl HotKeyRow {
    fn new(node: &str, position: i64, requests_per_second: u64) -> Self {
        let (node, position) = (node.to_owned(), Bound(position));
        Self { position, key: None, node, shard: None, requests_per_second }
    }
}
