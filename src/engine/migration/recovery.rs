//! Recovery: putting back in service the stores that a person has accepted with `shardmap recover`.
//!
//! First their nodes, which serve nothing meanwhile, bring each of their positions up to date: from
//! a trusted holder if it has one, and else by merging what all accepted stores have of it. Then
//! they delete what belongs on other nodes.

use super::{Proposal, RecoveryRequest, Transition, Wait, Wanted};
use crate::engine::{
    SpanSet,
    arrangement::{Arrangement, Exception, Resolved},
    prose::listed,
    status::{Recovery, Step},
};

impl Transition<'_> {
    /// Starts the recovery that a person asks for, if the stores are still those that they saw.
    pub(super) fn start_recovery(&mut self, wanted: &Wanted) -> bool {
        let Some(request) = &self.seen.recovery_request else { return false };
        let RecoveryRequest { uid, sequence, stores } = request;
        if (&**uid, *sequence) != (self.seen.uid, self.status.sequence) {
            return false;
        }
        let names: Vec<String> = stores.keys().cloned().collect();
        let proposal = Proposal::of(self.seen, &names).ok();
        let Some(proposal) = proposal.filter(|proposal| proposal.request == *request) else {
            return false;
        };
        self.needs_fresh_members = !self.seen.members_are_fresh;

        if let Some(wanted) = wanted.as_ref().ok().filter(|_| self.status.is_new()) {
            self.start_from(wanted);
        }
        let (mut old, mut new) = self.status.arrangements();
        for arrangement in [&mut old, &mut new] {
            restore_lost(arrangement, &proposal);
        }
        self.set_arrangements(old, new);
        // What the targets have copied so far came from stores that have changed since.
        if self.status.can_roll_back() && !self.status.is_copied() {
            self.abandon_steps();
            self.begin(Step::TargetsReleased);
        } else {
            self.status.sequence += 1;
        }

        let earlier = self.status.recovery.take().unwrap_or_default();
        let mut recovery = if earlier.merged { Recovery::default() } else { earlier.clone() };
        recovery.displaced = [earlier.displaced, proposal.partial_copies].concat();
        for store in &proposal.stores {
            let node = self.node_entry(&store.node);
            node.store_id = Some(store.store_id.clone());
            (node.lost_store_id, node.loss_noticed_at) = (None, None);
            recovery.nodes.push(store.node.clone());
            recovery.displaced.extend(store.is_displaced.then(|| store.node.clone()));
        }
        // The recovery brings these in sync. The others catch up afterwards.
        self.status.out_of_sync.retain(|listed| !names.contains(&listed.node));
        self.status.out_of_sync.iter_mut().for_each(|listed| listed.returning_sequence = None);
        for names in [&mut recovery.nodes, &mut recovery.displaced] {
            names.sort_unstable();
            names.dedup();
        }
        let note = format!("Going on from the stores of {} as they are.", listed(&names));
        self.warn("Recovering", note);
        self.wait = Some(Wait::Recovery { nodes: recovery.nodes.clone() });
        self.status.recovery = Some(recovery);
        self.status.last_recovery_sequence = self.status.sequence;
        true
    }

    /// Takes a recovery to its next stage once its nodes have reported. Returns whether there is
    /// one, in which case no migration may go on.
    pub(super) fn advance_recovery(&mut self) -> bool {
        let Some(Recovery { nodes, displaced, merged }) = self.status.recovery.clone() else {
            return false;
        };
        let mut late = if merged { displaced.clone() } else { nodes.clone() };
        late.retain(|node| !self.has_reported(node));
        if !late.is_empty() {
            self.wait = Some(Wait::Recovery { nodes: late });
        } else if !merged && !displaced.is_empty() {
            self.wait = Some(Wait::Recovery { nodes: displaced.clone() });
            self.status.recovery = Some(Recovery { nodes, displaced, merged: true });
            self.status.sequence += 1;
        } else {
            self.status.recovery = None;
            self.repeat_step();
            self.inform("Recovered", "The replicas are in sync again.".to_owned());
        }
        true
    }

    /// Gives a new map its layout directly. A first migration would clear the stores.
    fn start_from(&mut self, wanted: &Resolved) {
        let mut target = wanted.arrangement.clone();
        let sequence = self.status.sequence + 1;
        for shard in &mut target.shards {
            shard.filter_version = sequence;
        }
        for name in target.nodes().into_iter().filter(|_| target.ring.is_some()) {
            self.node_entry(name).filter_version = Some(sequence);
        }
        (self.status.migration, self.status.adopting) = (None, false);
        self.status.digest.clone_from(&wanted.digest);
        self.set_arrangements(target, Arrangement::default());
        self.mark_adopted();
    }
}

/// Gives lost ranges to the accepted stores that held them. The others stay lost.
fn restore_lost(arrangement: &mut Arrangement, proposal: &Proposal) {
    let lost = arrangement.lost();
    let mut left: SpanSet = lost.clone();
    arrangement.exceptions.retain(|exception| !exception.lost);
    for store in &proposal.stores {
        let found = store.positions.intersection(&lost);
        let held = found.spans().iter().map(|&span| Exception::new(span, vec![store.node.clone()]));
        arrangement.exceptions.extend(held);
        left = left.difference(&found);
    }
    arrangement.mark_lost(&left);
}
