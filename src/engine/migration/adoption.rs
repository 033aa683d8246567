//! Taking over data that the nodes hold and the status does not describe: after the map was made
//! again, or its status was restored from a backup.
//!
//! No step ends before every node has reported it, so the layout that reads used in the latest
//! status that any node saw has every acknowledged write. It is taken over once every node that
//! could serve those reads has stopped.

use std::collections::{BTreeMap, BTreeSet};

use super::{Stall, Transition, Wait, Wanted};
use crate::engine::{
    arrangement::{Arrangement, Resolved},
    layout::{Segment, Segments},
    prose::counted,
    status::{Adoption, Held, OutOfSync, Replication, Report},
};

/// Leaves room to go on counting in a signed 64-bit integer.
const MAX_SEQUENCE: u64 = 1 << 62;

impl<'a> Transition<'a> {
    /// Adopts the layout that nodes claim to hold, or waits until that is safe. Returns whether it
    /// did either, in which case nothing else may happen.
    pub(super) fn adopt(&mut self, wanted: &Wanted) -> bool {
        let latest = self.latest_claim();
        self.status.adopting = latest.is_some();
        let Some((node, held)) = latest else {
            self.refuse_foreign_data();
            return self.await_claim();
        };
        for name in held.stores.keys() {
            self.node_entry(name);
        }
        let is_other = |&used: &_| used != self.seen.spec.placement && !held.digest.is_empty();
        if let Some(used) = held.placement.filter(is_other) {
            self.stall(Stall::placement_mismatch(used));
            return true;
        }
        let unseen = self.unseen_stores(held);
        if !unseen.is_empty() {
            self.stall(Stall::unseen_stores(&unseen));
            return true;
        }
        // Services are frozen meanwhile, so their layout is adopted whatever the spec asks for next.
        let adoptable = match &held.layout {
            Some(layout) if self.status.is_exclusive() => Ok(Some((layout.clone(), &*held.digest))),
            _ => wanted.as_ref().map(|wanted| layout_if_wanted(held, wanted)),
        };
        match adoptable {
            Err(stall) => self.stall(stall.clone()),
            Ok(None) => self.stall(Stall::layout_mismatch(node)),
            Ok(Some((layout, digest))) if self.yet_to_stop(held, &layout).is_empty() => {
                self.needs_fresh_members = !self.seen.members_are_fresh;
                self.take_over(held, layout, digest);
            }
            Ok(Some((layout, _))) => {
                self.wait = Some(Wait::Adoption { nodes: self.yet_to_stop(held, &layout) });
            }
        }
        true
    }

    /// Of the claims that contradict this map's own layout, the one with the latest sequence.
    pub(super) fn latest_claim(&self) -> Option<(&'a str, &'a Held)> {
        let has_data = self.status.has_stores();
        let concerns_us = |node: &str, report: &Report, held: &Held| {
            !has_data
                || held.shard_map_uid == self.seen.uid
                || self.status.store_id(node) == Some(&report.store_id)
        };
        let claims = self.claims().filter(|(node, report, held)| concerns_us(node, report, held));
        claims.map(|(node, _, held)| (node, held)).max_by_key(|(_, held)| held.sequence)
    }

    /// A claim is a node's report that it holds data which this status does not describe.
    fn claims(&self) -> impl Iterator<Item = (&'a str, &'a Report, &'a Held)> {
        self.seen.members.keys().filter_map(|node| {
            let report = self.report(node)?;
            let held = report.held.as_ref().filter(|held| !held.agrees)?;
            let answered = (self.status.adopted.as_ref())
                .is_some_and(|adopted| adopted.covers(&report.store_id, held.sequence));
            let is_accepted = report.quarantine.is_some() && self.status.is_merging(node);
            let counts =
                !answered && !is_accepted && !self.is_declared_lost(node, &report.store_id);
            counts.then_some((node.as_str(), report, held))
        })
    }

    /// A node that is ahead of the status will say what it holds once it has read it. Until then a
    /// new sequence could be one that the node has already reported, for another step.
    fn await_claim(&mut self) -> bool {
        let ahead = self.seen.members.keys().find_map(|node| {
            let report = self.report(node)?;
            let counts = !self.is_declared_lost(node, &report.store_id);
            (counts && report.sequence > self.status.sequence).then_some((node, report.sequence))
        });
        if let Some((node, sequence)) = ahead {
            self.stall(Stall::report_ahead(node, sequence));
        }
        ahead.is_some()
    }

    fn refuse_foreign_data(&mut self) {
        let needed = |node: &str| self.status.holders().iter().any(|holder| holder == node);
        let foreign = self.claims().find(|(node, ..)| needed(node));
        if let Some((node, _, held)) = foreign {
            self.stall(Stall::foreign_data(node, &held.shard_map_uid));
        }
    }

    /// The nodes that have come with another store than `held` records. The absent one may have seen
    /// a later status, under which the claim is an old copy.
    fn unseen_stores(&self, held: &Held) -> Vec<String> {
        let is_no_later =
            |uid: &str, sequence| uid == held.shard_map_uid && sequence <= held.sequence;
        let is_unseen = |node: &str, recorded: &str| {
            self.report(node).is_some_and(|report| {
                let origin = report.quarantine.as_ref().and_then(|found| found.origin.as_ref());
                report.store_id != recorded
                    && !self.is_declared_lost(node, recorded)
                    && !origin.is_some_and(|it| {
                        it.node == node && is_no_later(&it.shard_map_uid, it.sequence)
                    })
            })
        };
        let unseen = held.stores.iter().filter(|(node, recorded)| is_unseen(node, recorded));
        unseen.map(|(node, _)| node.clone()).collect()
    }

    /// The nodes that may still serve reads under the status that `held` describes. Adoption waits
    /// for them, or one could answer from data that no longer gets writes.
    ///
    /// Say the map was deleted and applied again, and `held` records the stores of `a`, `b` and `c`:
    ///
    /// | Node | Its ShardMember | Stopped? |
    /// |---|---|---|
    /// | `a` | reports `held` | Yes: a node stops serving before it reports that. |
    /// | `b` | has no report for the new map | No: it may be cut off, and still serve old routers. |
    /// | `c` | declares the recorded store lost, or reports another | Yes: that store is out of use. |
    /// | `d`, in `layout` but not recorded | reports `held` with another digest | No: nothing shows that it has this layout's data. |
    ///
    /// The answer is `[b, d]`.
    fn yet_to_stop(&self, held: &Held, layout: &Arrangement) -> Vec<String> {
        let has_stopped = |node: &str| {
            let recorded = held.stores.get(node);
            recorded.is_some_and(|recorded| self.is_declared_lost(node, recorded))
                || self.report(node).is_some_and(|report| match recorded {
                    Some(recorded) => report.held.is_some() || report.store_id != *recorded,
                    None => report.held.as_ref().is_some_and(|own| own.digest == held.digest),
                })
        };
        let mut nodes: BTreeSet<&str> = layout.nodes();
        nodes.extend(held.stores.keys().map(String::as_str));
        nodes.into_iter().filter(|node| !has_stopped(node)).map(str::to_owned).collect()
    }

    fn take_over(&mut self, held: &Held, mut layout: Arrangement, digest: &str) {
        let sequence = held.sequence.max(self.status.sequence).min(MAX_SEQUENCE) + Adoption::MARGIN;
        let handover = held.handover.clone().filter(|_| self.status.is_exclusive());
        let layouts = handover.iter().map(|it| &it.other).chain([&layout]);
        let holders: BTreeSet<String> =
            layouts.flat_map(Arrangement::nodes).map(str::to_owned).collect();
        let reported = |node: &str| Some((node.to_owned(), self.report(node)?.store_id.clone()));
        let mut stores: BTreeMap<_, _> = layout.nodes().into_iter().filter_map(reported).collect();
        // Where a node now reports another store, the next transition strikes it.
        stores.extend(held.stores.clone());
        // A node that was only being copied to is free to join, whatever it was sent.
        let same_map = |(_, _, own): &(_, _, &Held)| own.shard_map_uid == held.shard_map_uid;
        let bystanders = self.claims().filter(same_map).map(|(_, report, _)| &report.store_id);
        let all: BTreeSet<_> = stores.values().chain(bystanders).cloned().collect();

        self.status.nodes.clear();
        let recovering = held.recovery.iter().flat_map(|it| it.nodes.iter().chain(&it.displaced));
        for name in holders.iter().chain(recovering).collect::<BTreeSet<_>>() {
            let node = self.node_entry(name);
            node.store_id = stores.remove(name);
            node.filter_version = layout.ring.is_some().then_some(sequence);
        }
        for shard in &mut layout.shards {
            shard.filter_version = sequence;
        }
        (self.status.migration, self.status.recovery) = (None, held.recovery.clone());
        self.status.reported_sequence = held.reported_sequence;
        self.status.out_of_sync = self.out_of_sync_under(held, &layout);
        self.status.replication = (held.min_in_sync).map(|min_in_sync| Replication {
            min_in_sync,
            sequence,
            ..Replication::default()
        });
        self.set_arrangements(layout, Arrangement::default());
        self.status.sequence = sequence;
        self.status.digest = digest.to_owned();
        self.status.adopting = false;
        self.status.adopted = Some(Adoption { sequence, stores: all.into_iter().collect() });
        self.mark_adopted();
        if let Some(handover) = handover {
            self.resume_handover(handover);
        }
        let nodes = counted(holders.len(), "node");
        self.inform("Adopted", format!("Took over the layout that {nodes} already held."));
    }

    /// The nodes that `held` lists, and those that stores which are gone could have left out since.
    fn out_of_sync_under(&self, held: &Held, layout: &Arrangement) -> Vec<OutOfSync> {
        let Some(min_in_sync) = held.min_in_sync else { return Vec::new() };
        let is_gone = |node: &str| {
            held.stores.get(node).is_some_and(|store| {
                self.is_declared_lost(node, store)
                    || self.report(node).is_some_and(|report| report.store_id != *store)
            })
        };
        let listed = |node: &str| held.out_of_sync.iter().find(|it| it.node == node);
        let had_writes = |node: &str| listed(node).is_none_or(|it| it.returning_sequence.is_some());
        let mut stale: BTreeSet<String> =
            held.out_of_sync.iter().map(|it| it.node.clone()).collect();
        for Segment { holders, .. } in Segments::of(layout) {
            if holders.iter().filter(|it| is_gone(it) && had_writes(it)).count()
                >= min_in_sync as usize
            {
                stale.extend(holders.iter().filter(|it| !is_gone(it)).map(ToString::to_string));
            }
        }
        let (since, cause) = (self.now, "it may have missed writes before the adoption");
        let entry = |node| OutOfSync { node, since, cause: cause.into(), returning_sequence: None };
        stale.into_iter().map(entry).collect()
    }
}

/// The layout that `held` describes and its digest, if it is the spec's or there was none yet.
fn layout_if_wanted<'a>(held: &Held, wanted: &'a Resolved) -> Option<(Arrangement, &'a str)> {
    if held.digest.is_empty() {
        return Some((Arrangement::default(), ""));
    }
    let matches = held.digest == wanted.digest
        || held.layout.as_ref().is_some_and(|layout| layout.digest_of_patch() == wanted.digest);
    matches.then(|| (held.layout.as_ref().unwrap_or(&wanted.arrangement).clone(), &*wanted.digest))
}
