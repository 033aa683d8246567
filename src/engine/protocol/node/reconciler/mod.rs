//! What a node does about a status, in order: store it, fence, do its duty, and only then report it.
//!
//! The machine keeps an agenda. Its driver does the first [`Task`] and hands in the [`Outcome`].
//! A map that outdates the agenda replaces it, and the driver drops the task under way.

mod epoch;
mod release;
mod serve;
mod stand_aside;
mod task;

use std::{collections::VecDeque, sync::Arc};

pub use self::task::{FilterTask, Outcome, Task};
use self::{
    release::Release,
    serve::LastView,
    stand_aside::{Stopped, Suspect},
};
use super::{Standing, State};
use crate::engine::{
    Span, SpanSet,
    protocol::{
        View,
        node::custody::{Custody, Evidence, Stance},
    },
    spec::{Placement, Spec},
    status::{FORMAT_VERSION, Report, Status},
};

/// One node with one store, from opening it until the node stops or the store fails.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reconciler {
    node: String,
    custody: Custody,
    /// The last report.
    report: Arc<Report>,
    /// Absent while it works out what the latest map means.
    decision: Option<Decision>,
    agenda: VecDeque<Item>,
    /// Whether its ShardMember has a watermark from this opening, so the store may take writes.
    has_begun: bool,
    /// Whether a process before this one may have granted leases that it has not waited for.
    has_earlier_leases: bool,
    last_view: LastView,
}

/// What a node needs of its ShardMap.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Map {
    uid: String,
    placement: Placement,
    discards: SpanSet,
    status: Status,
}

/// The stance that the agenda follows from, and what that was based on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Decision {
    stance: Stance,
    uid: String,
    sequence: u64,
    has_records: bool,
    /// Only a quarantine depends on the spec.
    discards: Option<SpanSet>,
}

/// An entry of the agenda. The machine does all but tasks itself, with the outcome of the last task.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Item {
    Task(Arc<Task>),

    // Deciding.
    /// A node with an empty store looks for one that lies beside it under another name.
    OfferIfEmpty,
    /// It offers those that it has found to a person, who may have it take one over.
    Offer,
    /// Decides, now that it is known whether an unrecorded store has records.
    NoteRecords(Arc<Map>),
    /// Decides again, with that answer.
    Decide(Arc<Map>, bool),
    /// Trusts a store that a person has accepted.
    Accept,

    // Serving: see `serve` and `release`.
    ReportServing,
    ReportHeard(u64),
    Release(Box<Release>),
    /// Saves the duty as done.
    Finish,
    ReportSequence(u64),

    // Not serving: see `stand_aside`.
    ReportStopped(Box<Stopped>),
    Quarantine(Box<Suspect>),
    /// Treats a store that it has emptied as a new one.
    StartAfresh,

    // Starting and stopping: see `epoch`.
    ReportEpoch,
    /// From here on the store may take writes.
    Begin,
    ReportChanges,
    ReportLastEpoch,
}

impl From<Task> for Item {
    fn from(task: Task) -> Self {
        Self::Task(Arc::new(task))
    }
}

impl From<FilterTask> for Item {
    fn from(task: FilterTask) -> Self {
        Task::Filters(task).into()
    }
}

impl Reconciler {
    /// For `node`, which has just opened its store and last said `report`. `nonce` must be random.
    pub fn new(node: &str, found: Evidence, report: Report, nonce: &str) -> Self {
        let is_new = found.state.is_none() && found.former.is_none();
        let custody = Custody::new(node, found, report.last_watermark().as_ref(), nonce);
        let mut agenda = VecDeque::new();
        if is_new && custody.may_offer() {
            agenda.extend([Task::FindRecord(Span::ALL.into()).into(), Item::OfferIfEmpty]);
        }
        // Nothing is served before the map has been read: another may have taken the data over.
        agenda.push_back(Task::ReadMap.into());
        let (node, report, has_earlier_leases) = (node.to_owned(), Arc::new(report), !is_new);
        Self {
            node,
            custody,
            report,
            decision: None,
            agenda,
            has_begun: false,
            has_earlier_leases,
            last_view: LastView::default(),
        }
    }

    /// The task to do now. It stays the same until its outcome or a map is handed in.
    pub fn poll_task(&self) -> Option<&Task> {
        match self.agenda.front()? {
            Item::Task(task) => Some(task),
            _ => None,
        }
    }

    /// The task from [`poll_task`](Self::poll_task) has ended.
    pub fn handle_outcome(&mut self, outcome: Outcome) {
        if let Some(Item::Task(task)) = self.agenda.pop_front()
            && let (Task::Save(state) | Task::TrySave(state), Outcome::Done) =
                (Arc::unwrap_or_clone(task), &outcome)
        {
            self.custody.saved(state);
        }
        self.advance(&outcome);
    }

    /// Whether it is still working out what to do. No newer map may interrupt that.
    pub fn is_deciding(&self) -> bool {
        self.decision.is_none()
    }

    /// Whether this version of the map calls for another agenda.
    pub fn is_outdated_by(&self, uid: &str, spec: &Spec, status: &Status) -> bool {
        self.decision.as_ref().is_some_and(|was| {
            (uid, status.sequence) != (&was.uid, was.sequence)
                || was.discards.as_ref().is_some_and(|was| *was != discards(spec, status))
                || self.custody.stance(uid, status, was.has_records) != was.stance
        })
    }

    /// Starts over from the map with this UID.
    pub fn handle_map(&mut self, uid: &str, spec: &Spec, status: &Status) {
        let (uid, placement, discards) = (uid.to_owned(), spec.placement, discards(spec, status));
        let map = Arc::new(Map { uid, placement, discards, status: status.clone() });
        self.custody.see(status);
        self.replace_agenda([]);
        if self.has_earlier_leases && placement.uses_filters() {
            self.has_earlier_leases = false;
            self.agenda.push_back(FilterTask::WaitOutEarlierLeases.into());
        }
        if !self.custody.is_recorded(status) {
            self.agenda.push_back(Task::FindRecord(Span::ALL.into()).into());
        }
        self.agenda.push_back(Item::NoteRecords(map));
        self.advance(&Outcome::Done);
    }

    /// The last status that the node has acted on, if its store is trusted.
    pub fn state(&self) -> Option<&State> {
        self.custody.state()
    }

    /// The id that it reports for its store.
    pub fn store_id(&self) -> &str {
        self.custody.store_id()
    }

    /// Does the machine's own items, up to the next task.
    fn advance(&mut self, outcome: &Outcome) {
        let is_found = matches!(outcome, Outcome::Found(Some(_)));
        while let Some(item) = self.agenda.pop_front_if(|item| !matches!(item, Item::Task(_))) {
            match item {
                Item::Task(_) => {}
                Item::OfferIfEmpty if is_found => {}
                Item::OfferIfEmpty => self.do_next([Task::ListUnusedStores.into(), Item::Offer]),
                Item::Offer => self.offer(outcome),
                Item::NoteRecords(map) => self.decide(map, is_found),
                Item::Decide(map, has_records) => self.decide(map, has_records),
                Item::Accept => self.renew_custody(Custody::accept),
                Item::Quarantine(suspect) => self.report_quarantine(*suspect, is_found),
                Item::StartAfresh => self.renew_custody(Custody::start_afresh),
                Item::Release(release) => self.continue_release(*release, outcome),
                Item::ReportEpoch => self.report_epoch(),
                Item::Begin => self.has_begun = true,
                Item::ReportServing => self.report_serving(),
                Item::ReportHeard(it) => self.report(|report| report.heard_sequence = it),
                Item::Finish => self.finish_duty(),
                Item::ReportSequence(sequence) => self.report(|report| report.sequence = sequence),
                Item::ReportStopped(why) => self.report_stopped(*why),
                Item::ReportChanges => self.report_changes(outcome),
                Item::ReportLastEpoch => self.report_last_epoch(),
            }
        }
    }

    /// `has_records` is whether a store that the status does not record has any.
    fn decide(&mut self, map: Arc<Map>, has_records: bool) {
        let Map { uid, placement, status, discards } = &*map;
        let stance = self.custody.stance(uid, status, has_records);
        let again = Item::Decide(map.clone(), has_records);
        match stance {
            Stance::Accepted => {
                let take_over = self.custody.is_anothers().then_some(Task::TakeOver.into());
                let log = Task::Log("a person has accepted the store as it is").into();
                return self.do_next(take_over.into_iter().chain([Item::Accept, log, again]));
            }
            // A node that restarts must never go back to an earlier fence.
            Stance::Trusted(Standing::Behind) => {
                let state = self.custody.state_for(uid, *placement, status);
                return self.do_next([Task::Save(state).into(), again]);
            }
            _ => {}
        }
        let discards = (stance == Stance::Quarantined).then(|| discards.clone());
        let (uid, sequence) = (uid.clone(), status.sequence);
        self.decision = Some(Decision { stance, uid, sequence, has_records, discards });
        match (stance, self.custody.state().cloned()) {
            (Stance::Trusted(Standing::Current), Some(state)) => self.serve(&state),
            (Stance::Quarantined, _) => self.quarantine(&map, has_records),
            _ => self.stand_aside(&map, stance, has_records),
        }
    }

    fn offer(&mut self, outcome: &Outcome) {
        if let Outcome::UnusedStores(owners, state) = outcome {
            self.custody.offer(owners.clone(), state.as_deref().cloned());
        }
    }

    /// The store has another id now, or a person has set it back, so it needs a new watermark.
    fn renew_custody(&mut self, change: fn(&mut Custody)) {
        change(&mut self.custody);
        self.has_begun = false;
    }

    fn replace_agenda(&mut self, items: impl IntoIterator<Item = Item>) {
        (self.decision, self.agenda) = (None, items.into_iter().collect());
    }

    /// Puts `items`, in their order, before the rest of the agenda.
    fn do_next(&mut self, items: impl IntoIterator<Item = Item, IntoIter: DoubleEndedIterator>) {
        items.into_iter().rev().for_each(|item| self.agenda.push_front(item));
    }

    /// Changes the report, and sends it.
    fn report(&mut self, change: impl FnOnce(&mut Report)) {
        let report = Arc::make_mut(&mut self.report);
        let store_id = self.custody.store_id();
        if let Some(Decision { uid, .. }) = &self.decision
            && (report.shard_map_uid != *uid || report.store_id != store_id)
        {
            // The watermark outlives a start on the wrong store, so that the right one can be told
            // from an older copy when it comes back.
            let is_another = report.store_id != store_id;
            let watermark =
                if is_another { report.last_watermark() } else { report.watermark.take() };
            *report = Report { watermark, ..Report::new(uid, store_id, 0) };
        }
        report.format_version = FORMAT_VERSION;
        change(report);
        self.agenda.push_front(Task::Report(report.clone()).into());
    }
}

impl Decision {
    fn serves(&self) -> bool {
        self.stance == Stance::Trusted(Standing::Current)
    }
}

impl Map {
    fn view(&self) -> Arc<View> {
        Arc::new(View::new(&self.uid, self.placement, &self.status))
    }
}

fn discards(spec: &Spec, status: &Status) -> SpanSet {
    let retired = status.calendar.as_ref().and_then(|calendar| calendar.retired());
    spec.migration.discardable().union(&retired.into_iter().collect())
}
