//! Decides what becomes of a batch of records that may be dead.
//!
//! An expired value turns into a tombstone. A tombstone is purged once its grace is over, no
//! migration copies its position and, in a filtered map, no other holder still needs it.

use std::collections::HashMap;

use bytes::Bytes;
use itertools::Itertools;

use crate::engine::{
    protocol::{
        View,
        expiry::{Horizon, may_purge, tombstone_of},
    },
    record::Record,
};

/// One batch. Put its [`questions`](Self::questions), hand in the answers that come, and finish.
#[derive(Debug)]
pub struct Collection<'a> {
    view: &'a View,
    node: &'a str,
    horizon: Horizon,
    /// Dead for long enough, so that only another holder can be a reason to keep them.
    spent: Vec<Record>,
    others: Vec<Record>,
    /// By holder and key.
    answers: HashMap<&'a str, HashMap<Bytes, Vec<Record>>>,
}

/// What a node does with a batch.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Collected {
    /// Remove each, unless a write has replaced it since.
    pub purge: Vec<Record>,
    /// Replace each with [its tombstone](tombstone_of).
    pub bury: Vec<Record>,
    /// Look at these again later.
    pub keep: Vec<Record>,
}

impl<'a> Collection<'a> {
    /// For `records` that `node` has just read from its store.
    pub fn new(view: &'a View, node: &'a str, horizon: Horizon, records: Vec<Record>) -> Self {
        let is_spent =
            |record: &Record| holds(view, node, record) && horizon.is_spent(view, record);
        let (spent, others) = records.into_iter().partition(is_spent);
        Self { view, node, horizon, spent, others, answers: HashMap::new() }
    }

    /// Whether `record` is worth watching. Anything else is a leftover, for a migration or a person
    /// to deal with. While a migration runs, a rollback may give any position back.
    pub fn concerns(view: &View, node: &str, record: &Record) -> bool {
        view.is_migrating() || holds(view, node, record)
    }

    /// The keys to look up on each other holder.
    pub fn questions(&self) -> HashMap<&'a str, Vec<Bytes>> {
        let ask = |record: &Record| {
            self.witnesses(record)
                .into_iter()
                .map(|holder| (holder, record.key.clone()))
                .collect_vec()
        };
        self.spent.iter().flat_map(ask).unique().into_group_map()
    }

    /// Takes all that `holder` has of the keys that it was asked for.
    pub fn handle_answer(&mut self, holder: &'a str, found: Vec<Record>) {
        self.answers.insert(holder, found.into_iter().into_group_map_by(|it| it.key.clone()));
    }

    /// A holder that has not answered keeps its tombstones from being purged.
    pub fn finish(mut self) -> Collected {
        let spent = std::mem::take(&mut self.spent);
        let (purge, needed): (_, Vec<_>) = spent.into_iter().partition(|it| self.is_unneeded(it));
        let Self { view, node, horizon, others, .. } = self;
        let (bury, keep) = (others.into_iter().chain(needed))
            .filter(|record| Self::concerns(view, node, record))
            .partition(|record| holds(view, node, record) && horizon.has_expired(record));
        Collected { purge, bury, keep }
    }

    fn is_unneeded(&self, dead: &Record) -> bool {
        let tombstone = if dead.value.is_some() { &tombstone_of(dead) } else { dead };
        self.witnesses(dead).into_iter().all(|holder| {
            self.answers.get(holder).is_some_and(|found| {
                may_purge(tombstone, found.get(&dead.key).map_or(&[], Vec::as_slice))
            })
        })
    }

    /// The holders that must be asked. Where the key tells its position, every write finds it
    /// without a tombstone's help.
    fn witnesses(&self, record: &Record) -> Vec<&'a str> {
        if !self.view.placement().uses_filters() {
            return Vec::new();
        }
        let holders = self.view.writers(record.position).into_iter().flatten();
        holders.filter(|&holder| holder != self.node && self.view.is_in_sync(holder)).collect()
    }
}

fn holds(view: &View, node: &str, record: &Record) -> bool {
    view.writers(record.position).is_ok_and(|writers| writers.contains(&node))
}
