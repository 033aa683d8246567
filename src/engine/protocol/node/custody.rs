//! Whether a node may serve from the store that it finds, and when it may delete what is there.
//!
//! A store that is not provably the recorded one is *quarantined*: the node reports it under a new
//! id, and neither serves nor changes it. That ends when the right store comes back, when other
//! holders turn out to have all of its positions, or when a person accepts it.

use std::sync::Arc;

use super::state::{Standing, State};
use crate::engine::{
    SpanSet, digest,
    layout::Layout,
    spec::Placement,
    status::{Cause, Origin, Quarantine, RECOVERY_FORMAT, Status, Step, Unusable, Watermark},
};

const LISTED_OWNERS: usize = 10;

/// What a store says of itself when it is opened.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Evidence {
    /// Its id.
    pub store_id: String,
    /// The state that was saved under that id.
    pub state: Option<State>,
    /// The id and state that its records had before it found that it may have lost writes.
    pub former: Option<(String, State)>,
    /// Its count of its changes, if it keeps one.
    pub changes: Option<u64>,
    /// Whose it is, if not this node's.
    pub owner: Option<String>,
}

/// What a node does about a status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stance {
    /// Its store is trusted.
    Trusted(Standing),
    /// It serves nothing, and reports what is in its store.
    Quarantined,
    /// A person has accepted its store. It must take that over, and call [`Custody::accept`].
    Accepted,
    /// It serves nothing.
    Unusable(Unusable),
}

/// A node's store, and how far the node trusts it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Custody {
    node: String,
    /// The id that the store itself gives.
    own_id: String,
    /// The id that the node reports.
    store_id: String,
    /// The last status acted on. While the store is suspect, the node only reports it, so that a
    /// person can see whose records these are.
    state: Option<Arc<State>>,
    suspicion: Option<Suspicion>,
    epoch: u64,
    /// Random, so that no two processes make up the same new id for a store.
    nonce: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Suspicion {
    cause: Cause,
    /// The id that the records had.
    former_id: String,
    owners: Vec<String>,
}

impl Custody {
    /// Checks a store against the watermark in the node's ShardMember. `nonce` must be random.
    pub fn new(node: &str, found: Evidence, watermark: Option<&Watermark>, nonce: &str) -> Self {
        let Evidence { store_id: own_id, state, former, changes, owner } = found;
        let (is_continuous, (id, state)) = match former.filter(|_| state.is_none()) {
            Some((former_id, state)) => (false, (former_id, Some(state))),
            None => (true, (own_id.clone(), state)),
        };
        let store_id = state.as_ref().and_then(|state| state.store_id.clone()).unwrap_or(id);
        let epoch = state.as_ref().map_or(0, |state| state.epoch);
        let (node, nonce, state) = (node.to_owned(), nonce.to_owned(), state.map(Arc::new));
        let mut custody = Self { node, own_id, store_id, state, suspicion: None, epoch, nonce };

        let watermark = watermark.filter(|watermark| watermark.store_id == custody.store_id);
        let other_node = custody.state.as_ref().map(|state| state.node.clone());
        if let Some(owner) = owner.or(other_node.filter(|other| *other != custody.node)) {
            custody.suspect(Cause::Foreign, vec![owner]);
        } else if let Some(cause) = custody.shortfall(watermark, is_continuous, changes) {
            custody.suspect(cause, Vec::new());
        }
        custody
    }

    /// Why the store may lack a write that was acknowledged.
    fn shortfall(
        &self,
        watermark: Option<&Watermark>,
        is_continuous: bool,
        changes: Option<u64>,
    ) -> Option<Cause> {
        let Some(watermark) = watermark else {
            return (!is_continuous).then_some(Cause::Unverified);
        };
        let Some(state) = &self.state else { return Some(Cause::Outdated) };
        if let Some((has, needs)) = changes.zip(watermark.changes) {
            return (has < needs).then_some(Cause::Outdated);
        }
        if state.epoch < watermark.epoch || state.status.sequence < watermark.sequence {
            return Some(Cause::Outdated);
        }
        // A snapshot from an earlier stop says "stopped" too, but under an epoch that has served.
        let stopped_last = state.stopped && state.epoch > watermark.epoch;
        (!is_continuous && !stopped_last).then_some(Cause::Unverified)
    }

    /// Says which unused stores of other names the server of an empty store has, with the state of
    /// the only one.
    pub fn offer(&mut self, owners: Vec<String>, state: Option<State>) {
        let former_id = self.store_id.clone();
        self.suspicion =
            (!owners.is_empty()).then_some(Suspicion { cause: Cause::Renamed, former_id, owners });
        self.state = state.filter(|_| self.suspicion.is_some()).map(Arc::new);
    }

    /// Whether its own store is unused, so that it may [`offer`](Self::offer) another.
    pub fn may_offer(&self) -> bool {
        self.cause().map_or(self.state.is_none(), |cause| cause == Cause::Renamed)
    }

    /// Whether the records lie under another map's or node's name.
    pub fn is_anothers(&self) -> bool {
        matches!(self.cause(), Some(Cause::Foreign | Cause::Renamed))
    }

    /// The id to report.
    pub fn store_id(&self) -> &str {
        &self.store_id
    }

    /// The last status that the node acted on, if its store is trusted.
    pub fn state(&self) -> Option<&State> {
        self.state.as_deref().filter(|_| self.suspicion.is_none())
    }

    /// Learns what a status tells about the store. Call it before [`stance`](Self::stance).
    pub fn see(&mut self, status: &Status) {
        if status.check().is_err() || status.is_merging(&self.node) {
            return;
        }
        let joins = status.step() == Some(Step::Planned) && !status.is_new();
        if self.cause() == Some(Cause::Renamed) && joins && status.store_id(&self.node).is_none() {
            // This map's data is on its holders, so nothing is hidden by leaving the other store.
            self.offer(Vec::new(), None);
        }
        // No step waits for a node that is out of sync.
        let is_behind = |state: &State| {
            state.status.sequence < status.reported_sequence && !status.is_out_of_sync(&self.node)
        };
        if self.is_recorded(status)
            && self.suspicion.is_none()
            && self.state.as_deref().is_none_or(is_behind)
        {
            self.suspect(Cause::Outdated, Vec::new());
        }
    }

    /// Whether the status records this store. Only if not does it matter that it has records.
    pub fn is_recorded(&self, status: &Status) -> bool {
        status.store_id(&self.node) == Some(&self.store_id)
    }

    /// What the node does about the status of the map with this UID.
    pub fn stance(&self, uid: &str, status: &Status, has_records: bool) -> Stance {
        let own = self.state().filter(|state| state.uid == uid);
        match status.check() {
            Err(Unusable::Edited) if status.adopting => {}
            // The node still has that sequence as the controller wrote it.
            Err(Unusable::Edited) if own.is_some_and(|s| s.status.sequence == status.sequence) => {
                return Stance::Trusted(Standing::Current);
            }
            Err(unusable) => return Stance::Unusable(unusable),
            Ok(()) => {}
        }
        if self.is_accepted(uid, status) {
            return Stance::Accepted;
        }
        if self.suspicion.is_some() {
            return Stance::Quarantined;
        }
        let standing = Standing::of(&self.node, &self.store_id, self.state(), uid, status);
        if matches!(standing, Standing::Estranged | Standing::Witness) {
            return Stance::Trusted(standing);
        }
        let entry = status.node(&self.node);
        let is_struck = entry.is_some_and(|it| it.lost_store_id.as_ref() == Some(&self.store_id));
        // After its part of Planned, its records are writes of a step that this status has not reached.
        let has_planned = standing == Standing::Current
            && status.step() == Some(Step::Planned)
            && own.is_some_and(|state| state.finished);
        if is_struck || (has_records && !self.is_recorded(status) && !has_planned) {
            Stance::Quarantined
        } else if entry.is_some_and(|entry| entry.loss_noticed_at.is_some()) {
            // The controller has taken this store for lost, and may drop it from the layouts at any
            // moment. The node serves again once the status shows that it will not.
            Stance::Trusted(Standing::WrongStore)
        } else {
            Stance::Trusted(standing)
        }
    }

    /// What the node reports of a store that it does not serve from under the map with this UID.
    pub fn quarantine(&self, uid: &str, status: &Status, has_records: bool) -> Quarantine {
        let other_map = self.is_other_maps(uid, status);
        let cause = if other_map { Cause::Foreign } else { Cause::Unrecorded };
        let owners = self.suspicion.iter().flat_map(|suspicion| &suspicion.owners);
        Quarantine {
            cause: self.cause().unwrap_or(cause),
            owners: owners.take(LISTED_OWNERS).cloned().collect(),
            other_map,
            empty: !has_records && self.cause() != Some(Cause::Renamed),
            blocks: true,
            origin: self.state.as_deref().map(origin),
        }
    }

    /// Whether a quarantined node should now empty its store and go on as a new one. `discards` are
    /// the positions that the spec gives up.
    pub fn clearance(
        &self,
        uid: &str,
        discards: &SpanSet,
        status: &Status,
        has_records: bool,
    ) -> Clearance {
        let is_frozen = status.adopting || status.recovery.is_some();
        let joins = status.step() == Some(Step::Planned) && status.holders().contains(&self.node);
        let is_wanted_empty = joins || self.has_only_leftovers(uid, status);
        if is_frozen || status.store_id(&self.node).is_some() || !is_wanted_empty {
            return Clearance::NotNeeded;
        }
        if self.is_anothers() || (has_records && self.is_other_maps(uid, status)) {
            return Clearance::Refused;
        }
        Clearance::Unless(Layout::of(&status.arrangement()).held().union(discards).complement())
    }

    /// The store has been emptied, and counts as a new one.
    pub fn start_afresh(&mut self) {
        self.renew_id();
        self.accept();
    }

    /// The store is this node's now, with whatever it has.
    pub fn accept(&mut self) {
        (self.state, self.suspicion) = (None, None);
    }

    /// The state to save before the node acts on a status.
    pub fn state_for(&self, uid: &str, placement: Placement, status: &Status) -> State {
        let mut next = State::new(&self.node, uid, placement, status);
        next.finished = self.state().is_some_and(|own| own.finished && own.has_duty_of(&next));
        self.stamp(next, self.epoch, false)
    }

    /// The state to save when the node starts to serve, or has `stopped`. No earlier copy of the
    /// store has its epoch.
    pub fn next_epoch(&self, stopped: bool) -> Option<State> {
        Some(self.stamp(self.state()?.clone(), self.epoch.saturating_add(1), stopped))
    }

    /// The state to save once the duty of the last status is done.
    pub fn finished(&self) -> Option<State> {
        Some(self.stamp(State { finished: true, ..self.state()?.clone() }, self.epoch, false))
    }

    /// The store has this state now.
    pub fn saved(&mut self, state: State) {
        self.epoch = state.epoch;
        self.state = Some(Arc::new(state));
    }

    /// The mark that the node leaves in its ShardMember, to check its store against at the next start.
    /// Give `changes` only once the store takes no more writes, or the count would be out of date.
    pub fn watermark(&self, changes: Option<u64>) -> Watermark {
        Watermark { store_id: self.store_id.clone(), epoch: self.epoch, sequence: 0, changes }
    }

    fn stamp(&self, state: State, epoch: u64, stopped: bool) -> State {
        let store_id = (self.store_id != self.own_id).then(|| self.store_id.clone());
        // An earlier release would report the wrong id, or act on half of the status.
        let for_id = if store_id.is_some() { RECOVERY_FORMAT } else { 1 };
        let format_version = state.status.lowest_format().max(for_id);
        State { format_version, store_id, epoch, stopped, ..state }
    }

    /// Whether a recovery has recorded this store, and the node does not act on that yet.
    fn is_accepted(&self, uid: &str, status: &Status) -> bool {
        let is_untrusted =
            self.suspicion.is_some() || self.state.as_deref().is_some_and(|state| state.uid != uid);
        is_untrusted && self.is_recorded(status) && status.is_merging(&self.node)
    }

    fn is_other_maps(&self, uid: &str, status: &Status) -> bool {
        match &self.state {
            Some(state) => state.uid != uid && !self.is_superseded(state, status),
            None => self.is_anothers(),
        }
    }

    /// A rollback or an adoption may end before a node has deleted a copy that nobody reads.
    fn has_only_leftovers(&self, uid: &str, status: &Status) -> bool {
        self.state().is_some_and(|state| {
            let was_target = state.status.holders().contains(&self.node)
                && !state.status.arrangement().nodes().contains(&*self.node);
            (state.uid == uid && was_target) || self.is_superseded(state, status)
        })
    }

    fn is_superseded(&self, state: &State, status: &Status) -> bool {
        let id = self.suspicion.as_ref().map_or(&self.store_id, |it| &it.former_id);
        status.adopted.as_ref().is_some_and(|it| it.supersedes(id, state.status.sequence))
    }

    fn cause(&self) -> Option<Cause> {
        self.suspicion.as_ref().map(|suspicion| suspicion.cause)
    }

    fn suspect(&mut self, cause: Cause, owners: Vec<String>) {
        self.suspicion = Some(Suspicion { cause, former_id: self.store_id.clone(), owners });
        self.renew_id();
    }

    fn renew_id(&mut self) {
        self.store_id = digest::of(&(&self.nonce, &self.store_id));
    }
}

/// Whether a quarantined store may be emptied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clearance {
    /// Nothing needs the node, so its records stay.
    NotNeeded,
    /// The node is needed, but its records are not this map's to delete.
    Refused,
    /// It may be, unless it has a record at these positions: no node holds them, and the spec does
    /// not discard them.
    Unless(SpanSet),
}

fn origin(state: &State) -> Origin {
    let read = state.status.arrangement();
    let is_read = read.nodes().contains(&*state.node);
    Origin {
        shard_map_uid: state.uid.clone(),
        sequence: state.status.sequence,
        placement: state.placement,
        node: state.node.clone(),
        layout: if is_read { read } else { state.status.arrangements().0 },
    }
}
