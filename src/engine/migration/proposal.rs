//! What a recovery would start from and what it could not bring back, for a person to decide on.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Dated, Observation, Transition, Unrecoverable,
    candidates::{Candidate, LayoutCache},
};
use crate::engine::{SpanSet, arrangement::Arrangement, layout::Layout};

/// A person's decision to go on from these stores. It holds only while the map is as they saw it,
/// so it is carried out once at most.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecoveryRequest {
    /// The map's UID.
    pub uid: String,
    /// The map's sequence.
    pub sequence: u64,
    /// The id that each node reports.
    pub stores: BTreeMap<String, String>,
}

impl RecoveryRequest {
    /// The annotation of a ShardMap that carries one, as JSON.
    pub const ANNOTATION: &str = "shardmap.dev/recover";
}

/// What going on from some stores would mean.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Proposal {
    /// What asks for it.
    pub request: RecoveryRequest,
    /// The stores, by node.
    pub stores: Vec<Candidate>,
    /// The other nodes that have copied part of what no trusted holder has. That is merged in too.
    pub partial_copies: Vec<String>,
    /// The positions that only these stores have. Writes that none of them has are gone.
    pub merged: SpanSet,
    /// The positions that a trusted holder has. What these stores have of them is replaced.
    pub replaced: SpanSet,
    /// The positions that no store is known to have, and that would come up empty.
    pub emptied: SpanSet,
    /// The positions that are lost, and would stay so.
    pub still_lost: SpanSet,
    /// In an Exclusive handover, the positions of these stores whose source has yet to release them.
    pub unreleased: SpanSet,
}

impl Proposal {
    /// The recovery of the stores of `nodes`, or of every store in doubt if none is named.
    pub fn of(seen: &Observation, nodes: &[String]) -> Result<Self, Unrecoverable> {
        let dated = Dated::of(seen);
        let seen = &Dated::observe(dated.as_ref(), seen);
        let transition = Transition::new(seen, dated.as_ref());
        let status = seen.status;
        if !transition.is_acknowledged() {
            return Err(Unrecoverable::Immediate);
        }
        if status.check().is_err() || (status.adopting && !status.is_new()) {
            return Err(Unrecoverable::Unsettled);
        }
        let whole = match status.is_new() {
            true => vec![Arrangement::of(seen.spec).map_err(|_| Unrecoverable::Unsettled)?],
            false if status.is_exclusive() => vec![status.arrangement()],
            false => status.whole(),
        };
        let holders = match status.is_new() {
            true => whole[0].nodes().into_iter().map(str::to_owned).collect(),
            false => status.holders(),
        };
        let chosen = transition.choose(nodes, &holders)?;
        let whole: Vec<Layout> = whole.iter().map(Layout::of).collect();
        let in_any = |of: &dyn Fn(&Layout) -> SpanSet| {
            whole.iter().fold(SpanSet::default(), |all, layout| all.union(&of(layout)))
        };

        let (covered, mut layouts, mut stores) =
            (in_any(&Layout::covered), LayoutCache::default(), vec![]);
        for (&node, report) in &chosen {
            let store =
                transition.examine(node, report, &in_any(&|it| it.held_by(node)), &mut layouts)?;
            let outside = transition.not_discardable(&store.positions.difference(&covered));
            if !outside.is_empty() {
                return Err(Unrecoverable::Uncovered(node.to_owned(), outside));
            }
            stores.push(store);
        }

        let is_trusted = |node: &str| {
            !chosen.contains_key(node) && !status.is_merging(node) && !status.is_out_of_sync(node)
        };
        let trusted = in_any(&|layout| layout.held_by_any(is_trusted));
        let mut unreleased = SpanSet::default();
        if status.is_exclusive() {
            keep_in_place(&mut stores, &whole[0], &trusted)?;
            for node in chosen.keys() {
                let positions = transition.unreleased(node);
                // The source may have the only copy, so a person must ask for this by name.
                if nodes.is_empty() && !positions.is_empty() {
                    return Err(Unrecoverable::Unreleased((*node).to_owned(), positions));
                }
                unreleased = unreleased.union(&positions);
            }
        }
        let in_stores: SpanSet = stores.iter().flat_map(|s| s.positions.spans()).copied().collect();
        let assigned = in_any(&|layout| layout.held_by_any(|node| chosen.contains_key(node)));
        let untrusted = assigned.difference(&trusted);
        let mut emptied = untrusted.difference(&in_stores);
        if status.is_new() {
            // A range that the stores' own map did not have is not missing.
            let origins = chosen.keys().filter_map(|node| transition.origin_of(node));
            let had =
                origins.flat_map(|origin| layouts.of(&origin.layout).covered().spans().to_vec());
            emptied = emptied.intersection(&had.collect());
        }
        let copying = status.can_roll_back() && !status.is_copied() && !status.is_exclusive();
        let target = layouts.of(&status.arrangements().1);
        let targets = untrusted.spans().iter().flat_map(|&span| target.within(span));
        let partial_copies = (targets.flat_map(|(_, holders)| holders))
            .filter(|node| copying && is_trusted(node) && status.store_id(node).is_some());

        let ids = stores.iter().map(|store| (store.node.clone(), store.store_id.clone())).collect();
        let (uid, sequence) = (seen.uid.to_owned(), status.sequence);
        Ok(Self {
            request: RecoveryRequest { uid, sequence, stores: ids },
            stores,
            partial_copies: partial_copies.unique().map(ToString::to_string).collect(),
            merged: in_stores.intersection(&covered).difference(&trusted),
            replaced: in_stores.union(&assigned).intersection(&trusted),
            emptied,
            unreleased,
            still_lost: in_any(&Layout::lost).difference(&in_stores),
        })
    }
}

/// Hooks cannot merge copies, so each store must be taken where it is. What it has of a trusted
/// holder's positions is left alone.
fn keep_in_place(
    stores: &mut [Candidate],
    layout: &Layout,
    trusted: &SpanSet,
) -> Result<(), Unrecoverable> {
    let mut unclaimed = layout.lost();
    for store in stores {
        (store.positions, store.is_displaced) = (store.positions.difference(trusted), false);
        let others = store.positions.difference(&layout.held_by(&store.node).union(&unclaimed));
        if !others.is_empty() {
            return Err(Unrecoverable::Unmergeable(store.node.clone(), others));
        }
        unclaimed = unclaimed.difference(&store.positions);
    }
    Ok(())
}
