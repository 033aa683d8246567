//! The migration, as one function from spec, status, reports and time to the next status.
//!
//! [`advance`] makes at most one transition. Its caller stores the result, guarded against
//! concurrent writes, before anybody may act on it, and calls again until nothing changes.

mod adoption;
mod candidates;
mod coverage;
mod derived;
mod describe;
mod exclusive;
mod footprint;
mod proposal;
mod recovery;
mod replication;
mod reports;
mod roll;
mod stall;
mod start;
mod steps;
mod strike;
mod unrecoverable;

use std::{cell::OnceCell, collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use self::roll::Dated;
pub use self::{
    candidates::Candidate,
    footprint::footprint,
    proposal::{Proposal, RecoveryRequest},
    stall::Stall,
    unrecoverable::Unrecoverable,
};
use super::{
    arrangement::{Arrangement, Resolved},
    clock::OtherClocks,
    spec::{Approval, Mode, Spec},
    status::{Report, Status, Unusable},
};

/// How long a router trusts a node's filters after asking to renew them.
pub const FILTER_LEASE: Duration = Duration::from_secs(3);

/// Everything that the next status depends on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Observation<'a> {
    /// What the user asks for.
    pub spec: &'a Spec,
    /// The status last stored.
    pub status: &'a Status,
    /// The time.
    pub now: Timestamp,
    /// What other clocks show at that time. While that is unknown, no partition is retired.
    pub other_clocks: Option<OtherClocks>,
    /// The map's UID. Reports that answer another map do not count.
    pub uid: &'a str,
    /// The spec's generation.
    pub generation: i64,
    /// The map's members, by node.
    pub members: &'a BTreeMap<String, Member>,
    /// Whether `members` was just read from the API server, and not from a cache;
    /// see [`Next::needs_fresh_members`].
    pub members_are_fresh: bool,
    /// When the caller began to watch. A wait for leases counts from here at the earliest, as an
    /// earlier controller may have timed its start by another clock.
    pub watching_since: Timestamp,
    /// The stored size of the object without its status.
    pub overhead_bytes: usize,
    /// Why no migration may start, if the caller knows a reason, such as a missing StatefulSet.
    pub obstacle: Option<Stall>,
    /// What `shardmap recover` has asked for.
    pub recovery_request: Option<RecoveryRequest>,
}

impl<'a> Observation<'a> {
    /// A map in its first generation, with no members.
    pub fn new(spec: &'a Spec, status: &'a Status, now: Timestamp) -> Self {
        static NO_MEMBERS: BTreeMap<String, Member> = BTreeMap::new();
        Self {
            spec,
            status,
            now,
            other_clocks: Some(OtherClocks::new(now, now)),
            uid: "",
            generation: 1,
            members: &NO_MEMBERS,
            members_are_fresh: false,
            watching_since: Timestamp::UNIX_EPOCH,
            overhead_bytes: 0,
            obstacle: None,
            recovery_request: None,
        }
    }
}

/// What a node's ShardMember says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Member {
    /// The node's last report; an empty one if it has made none.
    pub report: Report,
    /// The store that a person has declared lost.
    pub lost_store_id: Option<String>,
}

impl Member {
    /// A member with this report and declaration.
    pub fn new(report: Report, lost_store_id: Option<String>) -> Self {
        Self { report, lost_store_id }
    }
}

/// What follows from an observation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Next {
    /// The status to store, if it differs from the observed one.
    pub status: Status,
    /// What to announce once it is stored.
    pub events: Vec<Event>,
    /// When time alone may change the answer.
    pub recheck_at: Option<Timestamp>,
    /// If true, nothing was decided: the next status would give up or take over a store, which must
    /// not rest on a stale cache. Read the members from the API server, and call again.
    pub needs_fresh_members: bool,
}

/// Something that people may want to hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Whether it may need a person.
    pub warning: bool,
    /// What happened, in one word.
    pub reason: String,
    /// What happened, in a sentence.
    pub note: String,
}

/// The next status.
pub fn advance(seen: &Observation) -> Next {
    let dated = Dated::of(seen);
    let seen = &Dated::observe(dated.as_ref(), seen);
    let mut transition = Transition::new(seen, dated.as_ref());
    let usable = seen.status.check();
    // A later release wrote it, and what it added would be lost by rewriting.
    if usable != Err(Unusable::LaterFormat) {
        let wanted = transition.resolve();
        if usable.is_ok() {
            transition.decide(&wanted);
        } else if !transition.adopt(&wanted) {
            transition.stall(Stall::layout_edited());
        }
        // A new checksum would make an edited layout look valid. Only adoption may replace it.
        if usable.is_ok() || transition.status.adopted != seen.status.adopted {
            transition.update_derived(wanted.as_ref().ok());
            transition.tidy_replication();
            transition.keep_calendar(&wanted);
        }
        transition.describe(&wanted);
    }
    if transition.would_delay_the_handover() {
        transition.status.clone_from(seen.status);
    }
    let Transition { status, events, recheck_at, needs_fresh_members, .. } = transition;
    if needs_fresh_members {
        let status = seen.status.clone();
        return Next { status, events: Vec::new(), recheck_at: None, needs_fresh_members };
    }
    Next { status, events, recheck_at, needs_fresh_members }
}

/// The status that says `stall` and decides nothing, for a map whose `footprint` is too large.
pub fn halt(seen: &Observation, stall: Stall) -> Next {
    let mut transition = Transition::new(seen, None);
    // Describing a migration may unfold its layouts.
    let migration = transition.status.migration.take();
    transition.stall(stall.clone());
    transition.describe(&Err(stall));
    let Transition { mut status, events, .. } = transition;
    status.migration = migration;
    status.summary.truncate(1);
    Next { status, events, recheck_at: None, needs_fresh_members: false }
}

/// The spec whose layout the map is to have next: its own, with shards in place of `partitions`.
pub(crate) fn listed_spec(seen: &Observation) -> Spec {
    Dated::observe(Dated::of(seen).as_ref(), seen).spec.clone()
}

/// The status that `spec` leads to from `previous`, if every node reports at once and nothing is
/// paused, held or unapproved. Its `Stalled` condition tells whether the spec can be carried out.
pub fn settle(spec: &Spec, previous: &Status, now: Timestamp) -> Status {
    let mut spec = spec.clone();
    spec.migration.paused = false;
    spec.migration.approval = Approval::Automatic;
    spec.migration.hold_sources_seconds = 0;

    let mut status = Status { replication: None, out_of_sync: Vec::new(), ..previous.clone() };
    loop {
        let members = (status.nodes.iter())
            .map(|node| {
                let store_id = node.store_id.as_deref().unwrap_or(ASSUMED_STORE);
                let report = Report::new("", store_id, status.sequence);
                (node.name.clone(), Member::new(report, None))
            })
            .collect();
        let mut seen = Observation::new(&spec, &status, now);
        seen.members = &members;
        seen.overhead_bytes = start::json_size(&spec);
        let next = advance(&seen).status;
        if next == status {
            break;
        }
        status = next;
    }
    for node in &mut status.nodes {
        node.store_id.take_if(|store_id| store_id == ASSUMED_STORE);
    }
    status
}

const ASSUMED_STORE: &str = "assumed";

/// The spec's layout, or why it has none.
type Wanted = Result<Resolved, Stall>;

/// One call of [`advance`]: the status being worked on, and what was found on the way.
struct Transition<'a> {
    seen: &'a Observation<'a>,
    /// The calendar behind the shards of `seen`, if the map has one.
    dated: Option<&'a Dated>,
    /// The time in whole seconds, as Kubernetes keeps it.
    now: Timestamp,
    status: Status,
    events: Vec<Event>,
    recheck_at: Option<Timestamp>,
    needs_fresh_members: bool,
    /// The first reason found why a person is needed.
    stall: Option<Stall>,
    /// Why nothing starts, although nothing is wrong.
    wait: Option<Wait>,
    /// More lines for the summary.
    notes: Vec<String>,
    /// The last sequence that asks no new work of the nodes.
    same_duty_until: u64,
    layouts: OnceCell<[Arrangement; 2]>,
}

/// What the map is waiting for, when it needs no person to put anything right.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Wait {
    Paused,
    Approval { plan: String },
    Hold { until: Timestamp },
    Lease { node: String },
    Survivors { node: String, survivors: Vec<String> },
    Adoption { nodes: Vec<String> },
    Recovery { nodes: Vec<String> },
    InSync,
}

impl<'a> Transition<'a> {
    fn new(seen: &'a Observation<'a>, dated: Option<&'a Dated>) -> Self {
        Self {
            seen,
            dated,
            now: Timestamp::from_second(seen.now.as_second()).unwrap_or(seen.now),
            status: Status { handover: seen.spec.migration.handover, ..seen.status.clone() },
            events: Vec::new(),
            recheck_at: None,
            needs_fresh_members: false,
            stall: None,
            wait: None,
            notes: Vec::new(),
            same_duty_until: seen.status.sequence,
            layouts: OnceCell::new(),
        }
    }

    /// Makes at most one transition, beside a change of who is in sync. What the stores hold comes
    /// first (recovery, adoption, lost stores), as a migration is only safe from a layout that matches them.
    fn decide(&mut self, wanted: &Wanted) {
        if self.is_acknowledged() {
            if self.start_recovery(wanted) || self.adopt(wanted) {
                return;
            }
            // Writes wait for this, so it waits for nothing that follows.
            self.replicate(wanted);
            if self.strike() || self.advance_recovery() || self.await_stale_copies() {
                return self.thaw();
            }
        }
        if let Some(stall) = wanted.as_ref().err().or(self.seen.obstacle.as_ref()) {
            self.stall(stall.clone());
        }
        match (self.status.step(), wanted) {
            (Some(_), Ok(wanted)) if self.status.can_roll_back() && self.is_outdated(wanted) => {
                self.roll_back();
            }
            (Some(_), _) if self.take_discards_back() => {}
            (Some(_), _) => self.advance_step(),
            (None, Ok(wanted)) if self.seen.obstacle.is_none() => self.start(wanted),
            (None, _) => {}
        }
        self.refuse_unclaimed_data();
    }

    fn is_acknowledged(&self) -> bool {
        self.seen.spec.migration.mode == Mode::Acknowledged
    }

    fn stall(&mut self, stall: Stall) {
        self.stall.get_or_insert(stall);
    }

    /// Whether `wait` has passed since `since`. If not, asks to be called again when it has.
    fn has_passed(&mut self, since: Timestamp, wait: Duration) -> bool {
        let end = since.checked_add(wait).unwrap_or(Timestamp::MAX);
        if self.seen.now < end {
            self.recheck_in(end.duration_since(self.seen.now).unsigned_abs());
        }
        self.seen.now >= end
    }

    fn recheck_in(&mut self, wait: Duration) {
        let time = self.seen.now.checked_add(wait).unwrap_or(Timestamp::MAX);
        self.recheck_at = Some(self.recheck_at.map_or(time, |earlier| earlier.min(time)));
    }

    fn inform(&mut self, reason: impl Into<String>, note: String) {
        self.events.push(Event { warning: false, reason: reason.into(), note });
    }

    fn warn(&mut self, reason: impl Into<String>, note: String) {
        self.events.push(Event { warning: true, reason: reason.into(), note });
    }
}
