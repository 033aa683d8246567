//! What a recovery would start from and what it could not bring back, for a person to decide on.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::{Observation, Turn};
use crate::engine::{
    SpanSet,
    arrangement::Arrangement,
    layout::Layout,
    spec::Placement,
    status::{Cause, Quarantine, RECOVERY_FORMAT, Report, Step},
};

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
    pub stores: Vec<Offered>,
    /// The positions that only these stores have. Writes that none of them has are gone.
    pub merged: SpanSet,
    /// The positions that a trusted holder has. What these stores have of them is replaced.
    pub replaced: SpanSet,
    /// The positions that no store is known to have, and that would come up empty.
    pub emptied: SpanSet,
    /// The positions that are lost, and would stay so.
    pub still_lost: SpanSet,
}

/// One store of a [`Proposal`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offered {
    /// Its node.
    pub node: String,
    /// The id that the node reports.
    pub store_id: String,
    /// What the node says of it, if it doubts it.
    pub quarantine: Option<Quarantine>,
    /// Whether it is the store that the map records.
    pub is_recorded: bool,
    /// The positions that it held, or should have if it does not say. None if it is empty.
    pub positions: SpanSet,
    /// Whether it may have records that belong on other nodes.
    pub(super) is_displaced: bool,
}

/// Why a recovery cannot start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each has its message")]
pub enum Unrecoverable {
    #[error("the map is in Immediate mode, and tracks no stores")]
    Immediate,
    #[error("the map's status cannot be built on yet: see its summary")]
    Unsettled,
    #[error("no node doubts its store; name the nodes to make them equal to the other holders")]
    NothingInDoubt,
    #[error("the map has no node {0:?}")]
    NoSuchNode(String),
    #[error("{0} has not reported: start it, or run shardmap declare-lost")]
    Silent(String),
    #[error("{0} does not report that it can take part: upgrade it, and apply the CRDs")]
    EarlierRelease(String),
    #[error("the store of {0} is missing too: name it as well, bring it back, or declare it lost")]
    LeftOut(String),
    #[error("the records of {0} were placed by {1:?}, so they need a map with that placement")]
    OtherPlacement(String, Placement),
    #[error(
        "the server of {0} has several unused stores: delete those that are not wanted, or rename \
         the keys of the right one"
    )]
    Ambiguous(String),
    #[error(
        "{0} held positions {1}, which the map does not cover: add a shard for them, or list them \
         in spec.migration.discardRanges"
    )]
    Uncovered(String, SpanSet),
}

impl Proposal {
    /// The recovery of the stores of `nodes`, or of every store in doubt if none is named.
    pub fn of(seen: &Observation, nodes: &[String]) -> Result<Self, Unrecoverable> {
        let turn = Turn::new(seen);
        let status = seen.status;
        if !turn.is_acknowledged() {
            return Err(Unrecoverable::Immediate);
        }
        let has_layout = !status.is_new() || status.step() == Some(Step::Planned);
        if status.check().is_err() || status.adopting || !has_layout {
            return Err(Unrecoverable::Unsettled);
        }
        let chosen = turn.choose(nodes)?;
        turn.check_members(&chosen)?;

        let whole = if status.is_new() { vec![status.arrangements().1] } else { status.whole() };
        let whole: Vec<Layout> = whole.iter().map(Layout::of).collect();
        let union = |of: &dyn Fn(&Layout) -> SpanSet| {
            whole.iter().fold(SpanSet::default(), |all, layout| all.union(&of(layout)))
        };
        let (covered, lost) = (union(&Layout::covered), union(&Layout::lost));
        let mut layouts = Layouts::default();
        let (mut stores, mut known) = (Vec::new(), SpanSet::default());
        for (&node, report) in &chosen {
            let holds = union(&|layout| layout.held_by(node));
            let store = turn.offer(node, report, &holds, &mut layouts)?;
            let outside = turn.not_allowed(&store.positions.difference(&covered));
            if !outside.is_empty() {
                return Err(Unrecoverable::Uncovered(node.to_owned(), outside));
            }
            if let Some(origin) = report.quarantine.as_ref().and_then(|it| it.origin.as_ref()) {
                known = known.union(&layouts.of(&origin.layout).covered());
            }
            stores.push(store);
        }

        let is_trusted = |node: &str| !chosen.contains_key(node) && !status.is_merging(node);
        let trusted = union(&|layout| layout.held_by_any(is_trusted));
        let found: SpanSet = stores.iter().flat_map(|s| s.positions.spans()).copied().collect();
        let at_stake = union(&|layout| layout.held_by_any(|node| chosen.contains_key(node)));
        let mut emptied = at_stake.difference(&trusted).difference(&found);
        if status.is_new() {
            emptied = emptied.intersection(&known);
        }
        let ids = stores.iter().map(|store| (store.node.clone(), store.store_id.clone())).collect();
        Ok(Self {
            request: RecoveryRequest {
                uid: seen.uid.into(),
                sequence: status.sequence,
                stores: ids,
            },
            stores,
            merged: found.intersection(&covered).difference(&trusted),
            replaced: found.union(&at_stake).intersection(&trusted),
            emptied,
            still_lost: lost.difference(&found),
        })
    }
}

impl<'a> Turn<'a> {
    /// The nodes whose stores are taken, with their reports.
    fn choose(&self, named: &[String]) -> Result<BTreeMap<&'a str, &'a Report>, Unrecoverable> {
        let status = self.seen.status;
        if let Some(unknown) = named.iter().find(|node| status.node(node).is_none()) {
            return Err(Unrecoverable::NoSuchNode(unknown.clone()));
        }
        let is_in_doubt = |node: &str| {
            let quarantine = self.report(node).and_then(|report| report.quarantine.as_ref());
            // Another map's volume may be here by mistake, so it is taken only where it is needed.
            let is_offered = |found: &Quarantine| {
                !found.empty && (found.cause != Cause::Foreign || status.is_new())
            };
            self.reports_other_store(node) || quarantine.is_some_and(is_offered)
        };
        let all = || status.nodes.iter().map(|node| &*node.name);
        let is_chosen = |node: &str| match named {
            [] => is_in_doubt(node),
            named => named.iter().any(|name| name == node),
        };
        if !all().any(is_chosen) {
            return Err(Unrecoverable::NothingInDoubt);
        }
        if let Some(node) = all().find(|node| self.reports_other_store(node) && !is_chosen(node)) {
            return Err(Unrecoverable::LeftOut(node.to_owned()));
        }
        // No store of a new map is trusted, so each of them gathers what it is to hold.
        let holders = if status.is_new() { status.holders() } else { Vec::new() };
        (all().filter(|node| is_chosen(node) || holders.iter().any(|holder| holder == node)))
            .map(|node| Ok((node, self.report(node).ok_or(Unrecoverable::Silent(node.into()))?)))
            .collect()
    }

    /// Every node that takes part in the map must read the status that a recovery writes.
    fn check_members(&self, chosen: &BTreeMap<&str, &Report>) -> Result<(), Unrecoverable> {
        let holders = self.status.holders();
        let present = holders.iter().map(String::as_str).filter(|node| {
            self.status.store_id(node).is_some_and(|store| !self.is_declared_lost(node, store))
        });
        for node in present.chain(chosen.keys().copied()) {
            let report = self.report(node).ok_or_else(|| Unrecoverable::Silent(node.into()))?;
            if report.format_version < RECOVERY_FORMAT {
                return Err(Unrecoverable::EarlierRelease(node.into()));
            }
        }
        Ok(())
    }

    fn offer(
        &self,
        node: &str,
        report: &Report,
        holds: &SpanSet,
        layouts: &mut Layouts,
    ) -> Result<Offered, Unrecoverable> {
        let quarantine = report.quarantine.as_ref();
        if quarantine.is_some_and(|found| found.owners.len() > 1) {
            return Err(Unrecoverable::Ambiguous(node.to_owned()));
        }
        let is_recorded = self.status.store_id(node) == Some(&report.store_id);
        let has_records = quarantine.map_or(is_recorded, |found| !found.empty);
        let origin = quarantine.and_then(|found| found.origin.as_ref()).filter(|_| has_records);
        if let Some(origin) = origin.filter(|origin| origin.placement != self.seen.spec.placement) {
            return Err(Unrecoverable::OtherPlacement(node.to_owned(), origin.placement));
        }
        let stated = match origin {
            Some(origin) => layouts.of(&origin.layout).held_by(&origin.node),
            None if is_recorded => {
                holds.union(&layouts.of(&self.status.arrangements().0).held_by(node))
            }
            None => SpanSet::default(),
        };
        let is_displaced = has_records
            && (stated.is_empty() || !holds.covers(&stated) || self.status.migration.is_some());
        let positions = if has_records && stated.is_empty() {
            let wanted = Arrangement::of(self.seen.spec).unwrap_or_default();
            let covered = layouts.of(&self.status.arrangement()).covered();
            holds.union(&layouts.of(&wanted).held_by(node).intersection(&covered))
        } else {
            stated
        };
        Ok(Offered {
            node: node.to_owned(),
            store_id: report.store_id.clone(),
            quarantine: quarantine.cloned(),
            is_recorded,
            positions,
            is_displaced,
        })
    }
}

/// The stores of one backup all name the same layout, and a large ring takes long to unfold.
#[derive(Default)]
struct Layouts(HashMap<String, Layout>);

impl Layouts {
    fn of(&mut self, arrangement: &Arrangement) -> &Layout {
        self.0.entry(arrangement.digest()).or_insert_with(|| Layout::of(arrangement))
    }
}
