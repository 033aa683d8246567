//! A node whose store is somebody's service: the [`Reconciler`] decides, and hooks do the work.
//!
//! What the service may serve follows from the status alone. Under each one the agent freezes what
//! the service must not serve and activates what it should, so a rollback, a pause and a restart
//! need no rules of their own.

mod calls;
mod handover;
mod ledger;
mod service;

use std::{collections::VecDeque, sync::Arc};

use self::service::Service;
pub use self::{
    calls::{Call, Hook, MAX_RANGES},
    ledger::{LEDGER_FORMAT_VERSION, Ledger},
    service::Assignment,
};
use super::{
    Duty, State, View,
    node::{self, Reconciler, custody::Evidence},
};
use crate::engine::{
    layout::Name,
    spec::{Spec, limits::MAX_BARE_INTEGER},
    status::{Report, Status},
};

const EMPTY_FOLDER: &str = "its --state is empty, so its service serves nothing";

/// One piece of I/O. Before each, publish the [`Agent::assignment`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// Give the latest map to [`Agent::handle_map`]. It has no outcome.
    ReadMap,
    /// Tell people.
    Log(&'static str),
    /// Try once to store this durably. No map may interrupt that.
    Save(Arc<Ledger>),
    /// Have the node's ShardMember say this.
    Report(Box<Report>),
    /// Wait until the API server has the watermark of the last report.
    FlushReport,
    /// Make this call once, under the assignment's sequence.
    Call(Arc<Call>),
    /// Make the last call again if the assignment was read since it began. The reader may be a
    /// service that has restarted, and has forgotten the call.
    Confirm(Arc<Call>),
    /// Wait a moment before trying again.
    Pause,
    /// Wait until this node's report shows that it serves under this sequence, on its recorded store.
    AwaitKeeper(Name, u64),
}

/// How a [`Task`] has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It has worked.
    Done,
    /// It has not, or not yet.
    Again,
    /// The service has refused the call, as it has seen this sequence.
    Outdated(u64),
}

/// One node with one service, for as long as the agent runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Agent {
    owner: String,
    reconciler: Reconciler,
    /// With any changes that it has yet to save.
    ledger: Arc<Ledger>,
    service: Service,
    /// The sequence of the latest map.
    map_sequence: u64,
    /// What the reconciler's task comes to.
    agenda: VecDeque<Task>,
    /// Its outcome, once those are done.
    outcome: node::Outcome,
}

impl Agent {
    /// For `node`, which has found `ledger` and last said `report`. `owner` names the node as in a
    /// ledger, and `nonce` must be random.
    pub fn new(node: &str, owner: &str, ledger: Ledger, report: Report, nonce: &str) -> Self {
        let found = Evidence {
            store_id: ledger.store_id.clone(),
            state: ledger.state.clone(),
            owner: Some(ledger.owner.clone()).filter(|it| it != owner && ledger.state.is_some()),
            ..Evidence::default()
        };
        let mut agent = Self {
            owner: owner.to_owned(),
            reconciler: Reconciler::new(node, found, report, nonce),
            service: Service::new(node, ledger.state.as_ref()),
            ledger: Arc::new(ledger),
            map_sequence: 0,
            agenda: VecDeque::new(),
            outcome: node::Outcome::Done,
        };
        agent.refill();
        agent
    }

    /// The task to do now. It stays the same until its outcome or a map is handed in.
    pub fn poll_task(&self) -> Option<&Task> {
        self.agenda.front()
    }

    /// What the service is to serve, once that is known.
    pub fn assignment(&self) -> Option<&Arc<Assignment>> {
        self.service.assignment()
    }

    /// Whether this version of the map calls for another agenda.
    pub fn is_outdated_by(&self, uid: &str, spec: &Spec, status: &Status) -> bool {
        self.reconciler.is_outdated_by(uid, spec, status)
    }

    /// Starts over from the map with this UID, whose status must be Exclusive.
    pub fn handle_map(&mut self, uid: &str, spec: &Spec, status: &Status) {
        self.map_sequence = status.sequence;
        self.service.see(spec, status);
        self.reconciler.handle_map(uid, spec, status);
        self.agenda.clear();
        self.refill();
    }

    /// Another process has the better claim to the node. The tasks that are left stop the service.
    pub fn handle_rival(&mut self) {
        self.reconciler.handle_store_failure();
        self.agenda.clear();
        self.refill();
    }

    /// The task from [`poll_task`](Self::poll_task) has ended.
    pub fn handle_outcome(&mut self, outcome: Outcome) {
        match (self.agenda.pop_front(), outcome) {
            (None, _) => return,
            (Some(Task::Call(call) | Task::Confirm(call)), _) => self.handle_answer(call, outcome),
            (Some(Task::Save(ledger)), Outcome::Done) => self.ledger = ledger,
            (Some(save @ Task::Save(_)), _) => self.handle_failed_save(save),
            _ => {}
        }
        if self.agenda.is_empty() {
            self.reconciler.handle_outcome(self.outcome.clone());
            self.refill();
        }
    }

    fn handle_answer(&mut self, call: Arc<Call>, outcome: Outcome) {
        let sequence = self.assignment().map_or(0, |it| it.sequence);
        match outcome {
            Outcome::Done if self.service.handle_done(&call) => {}
            Outcome::Done => self.agenda.push_front(Task::Confirm(call)),
            // Only a live agent hears this, so going beyond it lets no late call through.
            Outcome::Outdated(seen) if (sequence + 1..MAX_BARE_INTEGER).contains(&seen) => {
                self.agenda.push_front(Task::Call(call));
                self.claim(seen + 1);
            }
            // A peer that is down must not hold up the calls for other peers.
            _ => {
                self.agenda.push_front(Task::Pause);
                self.agenda.push_back(Task::Call(call));
            }
        }
    }

    /// A full disk must keep a service neither from stopping, nor from serving what it did.
    fn handle_failed_save(&mut self, save: Task) {
        match self.reconciler.poll_task() {
            Some(node::Task::TrySave(_)) => self.outcome = node::Outcome::Failed,
            Some(node::Task::Admit(None)) => {}
            // No map would interrupt it, not even one that tells the node to stop.
            _ if self.reconciler.is_deciding() => self.agenda = [Task::Pause, Task::ReadMap].into(),
            _ => [save, Task::Pause].into_iter().for_each(|task| self.agenda.push_front(task)),
        }
    }

    /// Takes on the reconciler's tasks, up to one that needs I/O.
    fn refill(&mut self) {
        while let Some(task) = self.reconciler.poll_task().cloned() {
            self.outcome = node::Outcome::Done;
            self.take_on(task);
            if !self.agenda.is_empty() {
                return;
            }
            self.reconciler.handle_outcome(self.outcome.clone());
        }
    }

    fn take_on(&mut self, task: node::Task) {
        use node::{Outcome::*, Task::*};
        match task {
            ReadMap => self.agenda.push_back(Task::ReadMap),
            Log(text) => self.agenda.push_back(Task::Log(text)),
            FlushReport => self.agenda.push_back(Task::FlushReport),
            Report(mut report) => {
                report.heard_sequence = self.service.view().map_or(0, View::sequence);
                if report.quarantine.is_some() && self.ledger.state.is_none() {
                    report.message = Some(EMPTY_FOLDER.to_owned());
                }
                self.agenda.push_back(Task::Report(Box::new(report)));
            }
            Save(state) | TrySave(state) => {
                let (owner, state) = (self.owner.clone(), Some(state));
                let ledger = Ledger { owner, state, ..Ledger::clone(&self.ledger) };
                self.agenda.push_back(Task::Save(Arc::new(ledger)));
            }
            FindRecord(positions) => self.outcome = Found(self.service.first_kept(&positions)),
            AskKeeper { view, holders, .. } => {
                let keeper = holders[0].clone();
                self.agenda.push_back(Task::AwaitKeeper(keeper.clone(), view.sequence()));
                self.outcome = Answered(keeper);
            }
            Admit(Some(admission)) => self.serve(admission.view()),
            Admit(None) => self.stop(),
            Copy(_, ranges) => self.call(|service| service.copy(ranges)),
            Clear(positions) => self.call(|service| service.release(&positions)),
            // Filters, leases, replicas and upkeep are for routers and their stores.
            _ => {}
        }
    }

    fn serve(&mut self, view: &Arc<View>) {
        let Some(State { node, finished, .. }) = self.reconciler.state() else { return };
        let (is_finished, has_duty) = (*finished, !finished && view.duty(node) != Duty::Nothing);
        self.call(|service| service.serve(view, is_finished));
        let has_calls = has_duty || !self.agenda.is_empty();
        let sequence = self.ledger.sequence_to_serve(view.sequence(), has_calls);
        if has_calls && sequence > view.sequence() {
            self.claim(sequence);
        } else {
            self.service.renumber(sequence);
        }
    }

    fn stop(&mut self) {
        if !self.service.has_stopped() {
            self.call(Service::stop);
            self.claim(self.ledger.sequence_to_stop(self.map_sequence));
        }
    }

    fn call(&mut self, plan: impl FnOnce(&mut Service) -> Vec<Call>) {
        self.agenda.extend(plan(&mut self.service).into_iter().map(Arc::new).map(Task::Call));
    }

    /// Records a sequence of the agent's own before any call carries it.
    fn claim(&mut self, sequence: u64) {
        self.service.renumber(sequence);
        Arc::make_mut(&mut self.ledger).own_sequence = sequence;
        self.agenda.push_front(Task::Save(self.ledger.clone()));
    }
}
