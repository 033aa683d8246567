//! The lists in a status that follow from its layouts: nodes, filter versions and dropped shards.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;

use super::Transition;
use crate::engine::{
    SpanSet,
    arrangement::{Arrangement, PlacedShard, Resolved},
    layout::{Name, Segments},
    prose,
    spec::Placement,
    status::{DroppedShard, NodeStatus, Side, Step},
};

const LISTED_DROPS: usize = 500;
const ANNOUNCED_DROPS: usize = 5;

impl Transition<'_> {
    pub(super) fn update_derived(&mut self, wanted: Option<&Resolved>) {
        self.list_nodes(wanted);
        let is_ring = self.seen.spec.placement == Placement::Ring;
        self.status.shard_count = self.status.shards.len();
        self.status.shards_shown = (!is_ring).then_some(self.status.shard_count);
        if let Some(last) = self.status.last_migration.as_mut().filter(|_| is_ring) {
            last.moves.truncate(1);
        }
        if let Some(wanted) = wanted.filter(|wanted| wanted.digest == self.read_digest()) {
            self.list_dropped(wanted);
            if self.status.migration.is_none() {
                self.status.replicas = self.seen.spec.stateful_set().map(|set| set.replicas);
            }
        }
        let waiting_for = self.waiting_for();
        if let Some(migration) = &mut self.status.migration {
            migration.waiting_for = waiting_for;
        }
        if self.is_acknowledged() {
            self.status.checksum = self.status.layouts_checksum();
        }
    }

    /// The entry of the node of this name, made if need be.
    pub(super) fn node_entry(&mut self, name: &str) -> &mut NodeStatus {
        let nodes = &mut self.status.nodes;
        let index = nodes.binary_search_by(|node| node.name.as_str().cmp(name));
        let index = index.unwrap_or_else(|index| {
            nodes.insert(index, NodeStatus { name: name.to_owned(), ..NodeStatus::default() });
            index
        });
        &mut nodes[index]
    }

    /// Gives the filters that `step` has published its sequence: those that grew when the targets
    /// are updated, and those that shrank when the sources are rebuilt.
    pub(super) fn set_filter_versions(&mut self, step: Step) {
        let (old, mut new) = self.status.arrangements();
        let (sequence, grown) = (self.status.sequence, step == Step::TargetFiltersUpdated);
        if new.ring.is_some() {
            for name in nodes_that_changed(&old, &new, grown) {
                self.node_entry(&name).filter_version = Some(sequence);
            }
        }
        let before = by_id(&old);
        for shard in &mut new.shards {
            let changed = match before.get(&*shard.id) {
                None => grown,
                Some(was) if grown => {
                    has_more(shard, was) || shard.owners.iter().any(|o| !was.owners.contains(o))
                }
                Some(was) => has_more(was, shard),
            };
            if changed {
                shard.filter_version = sequence;
            }
        }
        self.set_arrangements(old, new);
    }

    /// The digest of the layout that reads use, as it was planned.
    fn read_digest(&self) -> &str {
        match &self.status.migration {
            Some(migration) if migration.reads == Side::New => &migration.target_digest,
            _ => &self.status.digest,
        }
    }

    fn list_nodes(&mut self, wanted: Option<&Resolved>) {
        let mut holders: BTreeSet<String> = self.status.holders().into_iter().collect();
        let recovery = self.status.recovery.iter();
        holders.extend(recovery.flat_map(|it| it.nodes.iter().chain(&it.displaced)).cloned());
        let named = wanted.map_or(&[][..], |wanted| &wanted.nodes);
        for name in holders.iter().chain(named) {
            self.node_entry(name);
        }
        // While it is unclear which nodes are needed, each keeps its member.
        let keep_all = wanted.is_none() || self.status.adopting;
        self.status.nodes.retain_mut(|node| {
            if !holders.contains(&node.name) {
                // It holds nothing, so it may come back with any store.
                (node.store_id, node.filter_version) = (None, None);
            }
            keep_all || holders.contains(&node.name) || named.binary_search(&node.name).is_ok()
        });

        let (was, is) = (self.seen.status, &self.status);
        let reads_moved =
            (&was.shards, &was.ring, &was.exceptions) != (&is.shards, &is.ring, &is.exceptions);
        if reads_moved || !shares_add_up(&is.nodes) {
            self.count_shares();
        }
    }

    fn count_shares(&mut self) {
        let mut sizes = HashMap::<Name, u128>::new();
        for segment in Segments::of(&self.status.arrangement()) {
            for holder in segment.holders {
                *sizes.entry(holder).or_default() += segment.span.size();
            }
        }
        let held = sizes.values().sum();
        let owners = self.status.shards.iter().flat_map(|shard| &shard.owners);
        let owned = owners.counts();
        for node in &mut self.status.nodes {
            node.share = prose::percent(sizes.get(&*node.name).copied().unwrap_or(0), held);
            node.shards = owned.get(&node.name).copied().unwrap_or(0);
        }
        self.status.node_count = sizes.len();
    }

    fn list_dropped(&mut self, wanted: &Resolved) {
        let known: BTreeSet<_> = self.seen.status.dropped_shards.iter().map(|s| &s.id).collect();
        self.status.dropped_shards = dropped(wanted);
        self.status.dropped_count = wanted.dropped.len();
        let listed = wanted.dropped.iter().take(LISTED_DROPS);
        let mut news = listed.filter(|shard| !known.contains(&shard.id));
        for DroppedShard { id, reason } in news.by_ref().take(ANNOUNCED_DROPS) {
            self.warn("ShardDropped", format!("Shard {id} is dropped: {reason}."));
        }
        if news.next().is_some() {
            let note =
                format!("{} are dropped in all.", prose::counted(wanted.dropped.len(), "shard"));
            self.warn("ShardsDropped", note);
        }
    }
}

/// Not if a node has none yet, nor if an earlier release counted them, to 100% for each replica.
fn shares_add_up(nodes: &[NodeStatus]) -> bool {
    const ROUNDING: f64 = 0.051;
    let shares = nodes.iter().filter_map(|node| node.share.strip_suffix('%')?.parse::<f64>().ok());
    nodes.iter().all(|node| !node.share.is_empty())
        && shares.map(|share| share - ROUNDING).sum::<f64>() <= 100.0
}

/// The dropped shards that a status lists.
pub(super) fn dropped(wanted: &Resolved) -> Vec<DroppedShard> {
    wanted.dropped.iter().take(LISTED_DROPS).cloned().collect()
}

/// A shard keeps its filter version until a step publishes its filter again.
pub(super) fn inherit_filter_versions(new: &mut Arrangement, old: &Arrangement) {
    let before = by_id(old);
    for shard in &mut new.shards {
        shard.filter_version = before.get(&*shard.id).map_or(0, |was| was.filter_version);
    }
}

fn by_id(arrangement: &Arrangement) -> HashMap<&str, &PlacedShard> {
    arrangement.shards.iter().map(|shard| (&*shard.id, shard)).collect()
}

/// Whether `shard` has positions that `other` lacks.
fn has_more(shard: &PlacedShard, other: &PlacedShard) -> bool {
    !SpanSet::from(shard.span()).difference(&other.span().into()).is_empty()
}

/// The nodes that gain positions if `grown`, and else those that lose some.
pub(super) fn nodes_that_changed(
    old: &Arrangement,
    new: &Arrangement,
    grown: bool,
) -> BTreeSet<String> {
    let (more, less) = if grown { (new, old) } else { (old, new) };
    let pieces = Segments::of(more).beside(Segments::of(less));
    let changed = pieces.filter(|(_, more, less)| more != less).flat_map(|(_, more, less)| {
        let less = less.unwrap_or_default();
        more.into_iter().flatten().filter(move |node| !less.contains(node))
    });
    changed.unique().map(|node| node.to_string()).collect()
}
