//! Which stores a recovery takes, and what each of them is known to have.

use std::collections::{BTreeMap, HashMap};

use super::{Transition, Unrecoverable};
use crate::engine::{
    SpanSet,
    arrangement::Arrangement,
    layout::Layout,
    status::{Origin, Quarantine, RECOVERY_FORMAT, Report},
};

/// One store of a [`Proposal`](super::Proposal).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Candidate {
    /// Its node.
    pub node: String,
    /// The id that the node reports.
    pub store_id: String,
    /// Why the node has quarantined it, if it has.
    pub quarantine: Option<Quarantine>,
    /// Whether it is the store that the map records.
    pub is_recorded: bool,
    /// The positions that it held, or should have if it does not say. None if it is empty.
    pub positions: SpanSet,
    /// Whether it may have records that belong on other nodes.
    pub(super) is_displaced: bool,
}

/// The reports of the nodes whose stores are taken.
pub(super) type Chosen<'a> = BTreeMap<&'a str, &'a Report>;

impl<'a> Transition<'a> {
    /// The `named` nodes or else those in doubt, and all `holders` if none of them can be trusted.
    pub(super) fn choose(
        &self,
        named: &[String],
        holders: &[String],
    ) -> Result<Chosen<'a>, Unrecoverable> {
        let status = self.seen.status;
        if let Some(unknown) = named.iter().find(|node| status.node(node).is_none()) {
            return Err(Unrecoverable::NoSuchNode(unknown.clone()));
        }
        let all = || status.nodes.iter().map(|node| &*node.name);
        let is_meant = |node: &str| match named {
            [] => self.is_in_doubt(node),
            named => named.iter().any(|name| name == node),
        };
        // A stale copy may be the best that is left. If it were not taken, it would catch up with
        // what is, and lose the rest.
        let stale = status.out_of_sync.iter().map(|listed| &*listed.node);
        let last_resorts: Vec<&str> = stale
            .filter(|&node| !status.last_copies(|it| it == node, is_meant).is_empty())
            .collect();
        let is_asked_for = |node: &str| is_meant(node) || last_resorts.contains(&node);
        if !all().any(is_asked_for) {
            return Err(Unrecoverable::NothingInDoubt);
        }
        if let Some(node) =
            all().find(|&node| self.reports_other_store(node) && !is_asked_for(node))
        {
            return Err(Unrecoverable::LeftOut(node.to_owned()));
        }
        // No holder has another map's records, so all must merge them in, and none may replace them.
        let imports = |node: &str| self.records_of(node).is_some_and(|found| found.other_map);
        let takes_all = status.is_new() || all().any(|node| is_asked_for(node) && imports(node));
        let is_holder = |node: &str| {
            holders.iter().any(|holder| holder == node)
                && (status.is_new() || status.store_id(node).is_some())
        };
        let chosen = all().filter(|&node| is_asked_for(node) || (takes_all && is_holder(node)));
        let chosen: Chosen = chosen
            .map(|node| Ok((node, self.supported_report(node)?)))
            .collect::<Result<_, _>>()?;

        for (&node, origin) in chosen.keys().filter_map(|node| Some((node, self.origin_of(node)?)))
        {
            let owner = &origin.node;
            let is_ours = origin.shard_map_uid == self.seen.uid && status.store_id(owner).is_some();
            if is_ours && !chosen.contains_key(&**owner) {
                return Err(Unrecoverable::Misplaced(node.to_owned(), owner.clone()));
            }
        }
        // Every node that takes part in the map must read the status that a recovery writes.
        for node in holders {
            if status.store_id(node).is_some_and(|store| !self.is_declared_lost(node, store)) {
                self.supported_report(node)?;
            }
        }
        Ok(chosen)
    }

    /// What is known of the store of `node`, which is to hold `share`.
    pub(super) fn examine(
        &self,
        node: &str,
        report: &Report,
        share: &SpanSet,
        layouts: &mut LayoutCache,
    ) -> Result<Candidate, Unrecoverable> {
        let quarantine = report.quarantine.clone();
        if quarantine.as_ref().is_some_and(|found| found.owners.len() > 1) {
            return Err(Unrecoverable::Ambiguous(node.to_owned()));
        }
        let is_recorded = self.status.store_id(node) == Some(&report.store_id);
        let has_records = quarantine.as_ref().map_or(is_recorded, |found| !found.empty);
        let stated = match self.origin_of(node) {
            Some(origin) if origin.placement != self.seen.spec.placement => {
                return Err(Unrecoverable::OtherPlacement(node.to_owned(), origin.placement));
            }
            Some(origin) => layouts.of(&origin.layout).held_by(&origin.node),
            // No node deletes what it has of a lost range.
            None if is_recorded => {
                // Nor does the target of an Exclusive handover, which may have begun to serve it.
                let read = self.status.is_exclusive().then(|| self.status.arrangement());
                let sides = read.into_iter().chain([self.status.arrangements().0]);
                sides.fold(share.clone(), |all, mut side| {
                    side.exceptions.retain(|exception| !exception.lost);
                    all.union(&layouts.of(&side).held_by(node))
                })
            }
            None => SpanSet::default(),
        };
        let is_in_place =
            !stated.is_empty() && share.covers(&stated) && self.status.migration.is_none();
        let positions = if has_records && stated.is_empty() {
            let wanted = Arrangement::of(self.seen.spec).unwrap_or_default();
            let covered = layouts.of(&self.status.arrangement()).covered();
            share.union(&layouts.of(&wanted).held_by(node).intersection(&covered))
        } else {
            stated
        };
        Ok(Candidate {
            node: node.to_owned(),
            store_id: report.store_id.clone(),
            quarantine,
            is_recorded,
            positions,
            is_displaced: has_records && !is_in_place,
        })
    }

    /// Another map's volume may be there by mistake, so it is taken unnamed only where it is needed.
    fn is_in_doubt(&self, node: &str) -> bool {
        self.reports_other_store(node)
            || self.records_of(node).is_some_and(|found| !found.other_map || self.status.is_new())
    }

    /// What a node says of its store, if that is in quarantine and has records.
    fn records_of(&self, node: &str) -> Option<&'a Quarantine> {
        self.report(node)?.quarantine.as_ref().filter(|found| !found.empty)
    }

    pub(super) fn origin_of(&self, node: &str) -> Option<&'a Origin> {
        self.records_of(node)?.origin.as_ref()
    }

    fn supported_report(&self, node: &str) -> Result<&'a Report, Unrecoverable> {
        match self.report(node) {
            Some(report) if report.format_version >= RECOVERY_FORMAT => Ok(report),
            Some(_) => Err(Unrecoverable::EarlierRelease(node.to_owned())),
            None => Err(Unrecoverable::Silent(node.to_owned())),
        }
    }
}

/// The stores of one backup all name the same layout, and a large ring takes long to unfold.
#[derive(Default)]
pub(super) struct LayoutCache(HashMap<String, Layout>);

impl LayoutCache {
    pub(super) fn of(&mut self, arrangement: &Arrangement) -> &Layout {
        self.0.entry(arrangement.digest()).or_insert_with(|| Layout::of(arrangement))
    }
}
