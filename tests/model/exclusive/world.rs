//! Three agents with their services, the API server, and all that may happen to them.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde_json::json;
use shardmap::engine::{
    migration::{FILTER_LEASE, Member, Observation, advance},
    protocol::agent::{Agent, Call, Ledger, Outcome, Task},
    spec::Spec,
    status::{Condition, Report, Status, Step},
};

use super::{Fault, NODES, POSITIONS, Sabotage, Scope, service::Service};
use crate::memo::{Interned, Interner, Memo};

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);
const UIDS: [&str; 2] = ["first", "second"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub api: Api,
    nodes: [Node; 3],
    pub services: [Service; 3],
    /// A call that its agent has given up on, by node and sequence. It may yet arrive.
    late: Option<(usize, u64, Interned<Arc<Call>>)>,
    pub edits: u8,
    pub faults: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Api {
    map: Map,
    pub is_paused: bool,
    reports: [Interned<Report>; 3],
    /// The node whose store is declared lost, and whether its time to stop has passed.
    declared: Option<(usize, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Map {
    uid: usize,
    layout: usize,
    status: Interned<Status>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Node {
    agent: Interned<Agent>,
    ledger: Interned<Ledger>,
    /// Its own ledger, while it runs on an empty one.
    unmounted: Option<Interned<Ledger>>,
    was_read: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Reconcile,
    Hear(usize),
    Work(usize),
    Arrive,
    /// A person takes back a pause, a wrong volume or a mistaken declaration.
    Resume,
    Remount(usize),
    Withdraw,
    Edit,
    Suffer(Fault, usize),
}

/// The scope, and the answers of the engine so far.
pub struct System {
    pub scope: Scope,
    agents: Interner<Agent>,
    ledgers: Interner<Ledger>,
    reports: Interner<Report>,
    statuses: Interner<Status>,
    calls: Interner<Arc<Call>>,
    passes: Memo<Api, (Interned<Status>, &'static str)>,
    hearings: Memo<(Interned<Agent>, Map), Interned<Agent>>,
    outcomes: Memo<(Interned<Agent>, Outcome), Interned<Agent>>,
}

impl System {
    pub fn new(scope: Scope) -> Self {
        let (agents, ledgers, reports, statuses, calls, passes, hearings, outcomes) =
            Default::default();
        Self { scope, agents, ledgers, reports, statuses, calls, passes, hearings, outcomes }
    }

    fn spec(&self, layout: usize, paused: bool) -> Spec {
        let shard = |(at, owner): (usize, char)| json!({"id": format!("s{at}"), "start": at, "end": at, "owners": [owner]});
        let shards: Vec<_> = self.scope.layouts[layout].chars().enumerate().map(shard).collect();
        let stateless = self.scope.is_stateless;
        let migration = json!({
            "mode": "Acknowledged", "handover": "Exclusive", "paused": paused, "stateless": stateless,
        });
        serde_json::from_value(json!({"shards": shards, "migration": migration})).unwrap()
    }

    /// The controller's next status, and the reason of its `Ready`.
    pub fn pass(&self, api: Api) -> (Interned<Status>, &'static str) {
        self.passes.get(api, |_| {
            let mut status = Status::clone(&api.map.status);
            for node in status.nodes.iter_mut().filter(|_| api.declared.is_some_and(|it| it.1)) {
                node.loss_noticed_at = node.loss_noticed_at.map(|_| NOW - FILTER_LEASE);
            }
            let member = |(index, name): (usize, &str)| {
                let mut report = Report::clone(&api.reports[index]);
                if self.scope.sabotage == Some(Sabotage::SkipsFreeze)
                    && status.step() == Some(Step::TargetFiltersUpdated)
                {
                    report.sequence = status.sequence;
                }
                let lost = api.declared.filter(|it| it.0 == index).map(|_| format!("{name}-store"));
                (name.to_owned(), Member::new(report, lost))
            };
            let listed = NODES.into_iter().enumerate().filter(|it| status.node(it.1).is_some());
            let members: BTreeMap<_, _> = listed.map(member).collect();
            let spec = self.spec(api.map.layout, api.is_paused);
            let mut seen = Observation::new(&spec, &status, NOW);
            (seen.uid, seen.members, seen.members_are_fresh) = (UIDS[api.map.uid], &members, true);

            let mut next = advance(&seen).status;
            let ready = next.condition(Condition::READY);
            let reason = ready.map_or("Unchanged", |ready| ready.reason.clone().leak());
            (next.conditions, next.summary, next.last_migration) = (vec![], vec![], None);
            next.migration.iter_mut().for_each(|migration| migration.waiting_for.clear());
            next.nodes
                .iter_mut()
                .for_each(|it| it.loss_noticed_at = it.loss_noticed_at.and(Some(NOW)));
            (self.statuses.get(next), reason)
        })
    }

    fn start(&self, node: usize, ledger: Interned<Ledger>, said: &Report, nonce: u8) -> Node {
        let mut report = Report::default();
        report.watermark = said.last_watermark();
        let agent = Agent::new(
            NODES[node],
            NODES[node],
            Ledger::clone(&ledger),
            report,
            &nonce.to_string(),
        );
        Node { agent: self.agents.get(agent), ledger, unmounted: None, was_read: false }
    }

    fn empty_ledger(&self, node: usize, id: &str) -> Interned<Ledger> {
        self.ledgers.get(Ledger::new(NODES[node], &format!("{}-{id}", NODES[node])))
    }

    /// At rest in the first layout, with data on every holder.
    pub fn settled(&self) -> World {
        let map = Map { uid: 0, layout: 0, status: self.statuses.get(Status::default()) };
        let silent = self.reports.get(Report::default());
        let mut world = World {
            api: Api { map, is_paused: false, reports: [silent; 3], declared: None },
            nodes: [0, 1, 2]
                .map(|node| self.start(node, self.empty_ledger(node, "store"), &silent, 0)),
            services: Default::default(),
            late: None,
            edits: 0,
            faults: 0,
        };
        while let Some(next) = world.progress(self).next() {
            world = next;
        }
        world
            .services
            .iter_mut()
            .flat_map(|it| &mut it.at)
            .for_each(|it| it.is_current = it.is_served);
        world
    }
}

impl World {
    /// What the controller and the agents may do next.
    pub const PROGRESS: [Action; 7] = {
        use Action::*;
        [Reconcile, Hear(0), Work(0), Hear(1), Work(1), Hear(2), Work(2)]
    };

    pub fn progress(self, system: &System) -> impl Iterator<Item = Self> {
        Self::PROGRESS.into_iter().filter_map(move |action| self.after(system, action))
    }

    pub fn status(&self) -> &Status {
        &self.api.map.status
    }

    pub fn servers(&self, position: usize) -> usize {
        self.services.iter().filter(|service| service.at[position].is_served).count()
    }

    pub fn has_stopped(&self, node: usize) -> bool {
        self.api.reports[node].message.is_some() && self.nodes[node].agent.poll_task().is_none()
    }

    /// Whether a person has yet to put something right.
    pub fn is_neglected(&self) -> bool {
        self.api.declared.is_some() || self.nodes.iter().any(|node| node.unmounted.is_some())
    }

    /// `None` if the action changes nothing.
    pub fn after(self, system: &System, action: Action) -> Option<Self> {
        let mut next = self;
        next.apply(system, action)?;
        // A service may take a write at any moment that it serves.
        for position in (0..POSITIONS).filter(|&it| next.servers(it) > 0).collect::<Vec<_>>() {
            let ranges = next.services.iter_mut().map(|service| &mut service.at[position]);
            ranges.for_each(|range| range.is_current &= range.is_served);
        }
        (next != self).then_some(next)
    }

    fn apply(&mut self, system: &System, action: Action) -> Option<()> {
        match action {
            Action::Reconcile => {
                self.api.map.status = system.pass(self.api).0;
                if let Some((node, is_over)) = &mut self.api.declared {
                    *is_over = self.services[*node].is_gone;
                }
            }
            Action::Hear(node) | Action::Work(node) if self.services[node].is_gone => return None,
            Action::Hear(node) => self.hear(system, node)?,
            Action::Work(node) => self.work(system, node)?,
            Action::Arrive => {
                let (node, sequence, call) = self.late.take()?;
                self.deliver(system, node, sequence, &call);
            }
            Action::Resume => self.api.is_paused = false,
            Action::Remount(node) => {
                let ledger = self.nodes[node].unmounted?;
                self.nodes[node] = system.start(node, ledger, &self.api.reports[node], self.faults);
            }
            Action::Withdraw => _ = self.api.declared.take_if(|it| !self.services[it.0].is_gone),
            Action::Edit => {
                self.api.map.layout = 1 - self.api.map.layout;
                self.edits += 1;
            }
            Action::Suffer(_, node) if self.services[node].is_gone => return None,
            Action::Suffer(fault, node) => {
                self.faults += 1;
                self.suffer(system, fault, node)?;
            }
        }
        Some(())
    }

    fn suffer(&mut self, system: &System, fault: Fault, node: usize) -> Option<()> {
        let Node { agent, ledger, unmounted, .. } = self.nodes[node];
        let call = match (agent.poll_task(), agent.assignment()) {
            (Some(Task::Call(call)), Some(assignment)) => Some((assignment.sequence, call)),
            _ => None,
        };
        let (said, nonce) = (self.api.reports[node], self.faults);
        let restarted = |ledger| system.start(node, ledger, &said, nonce);
        match fault {
            Fault::AgentCrashes => self.nodes[node] = Node { unmounted, ..restarted(ledger) },
            Fault::ServiceCrashes => self.services[node].restart(agent.assignment()?),
            Fault::CallIsLate if self.late.is_none() => {
                let (sequence, call) = call?;
                self.late = Some((node, sequence, system.calls.get(call.clone())));
                self.end_task(system, node, Outcome::Again);
            }
            Fault::ServiceAnswersAndCrashes => {
                let (sequence, call) = call?;
                let outcome = self.deliver(system, node, sequence, call);
                self.services[node].restart(agent.assignment()?);
                self.nodes[node].was_read = system.scope.sabotage != Some(Sabotage::NeverConfirms);
                self.end_task(system, node, outcome);
            }
            Fault::WrongVolume if unmounted.is_none() && self.is_holder(node) => {
                let empty = system.empty_ledger(node, "empty");
                self.nodes[node] = Node { unmounted: Some(ledger), ..restarted(empty) };
            }
            Fault::Dies | Fault::IsDeclaredLost
                if self.api.declared.is_none() && self.is_holder(node) =>
            {
                self.api.declared = Some((node, false));
                if fault == Fault::Dies {
                    self.services[node].die();
                    self.late.take_if(|late| late.0 == node);
                }
            }
            Fault::Pause if node == 0 => self.api.is_paused = true,
            Fault::MapIsMadeAgain if node == 0 && self.api.map.uid == 0 => {
                (self.api.map.uid, self.api.map.status) =
                    (1, system.statuses.get(Status::default()));
                self.api.reports = [system.reports.get(Report::default()); 3];
            }
            _ => return None,
        }
        Some(())
    }

    fn is_holder(&self, node: usize) -> bool {
        self.status().store_id(NODES[node]).is_some()
    }

    fn hear(&mut self, system: &System, node: usize) -> Option<()> {
        let map = Some(self.api.map).filter(|map| map.status.is_exclusive())?;
        let agent = self.nodes[node].agent;
        self.nodes[node].agent = system.hearings.get((agent, map), |_| {
            let (uid, spec, mut next) =
                (UIDS[map.uid], system.spec(map.layout, false), Agent::clone(&agent));
            if agent.poll_task() == Some(&Task::ReadMap)
                || agent.is_outdated_by(uid, &spec, &map.status)
            {
                next.handle_map(uid, &spec, &map.status);
            }
            system.agents.get(next)
        });
        self.do_own_tasks(system, node);
        Some(())
    }

    fn work(&mut self, system: &System, node: usize) -> Option<()> {
        let agent = self.nodes[node].agent;
        let outcome = match agent.poll_task()? {
            Task::Call(call) | Task::Confirm(call) => {
                self.nodes[node].was_read = false;
                self.deliver(system, node, agent.assignment()?.sequence, call)
            }
            Task::AwaitKeeper(keeper, sequence) => {
                let keeper = NODES.iter().position(|&name| name == &**keeper)?;
                (self.api.reports[keeper].heard_sequence >= *sequence).then_some(Outcome::Done)?
            }
            _ => return None,
        };
        self.end_task(system, node, outcome);
        Some(())
    }

    fn deliver(&mut self, system: &System, node: usize, sequence: u64, call: &Call) -> Outcome {
        let all = self.services;
        self.services[node].answer((sequence, call), all, system.scope.sabotage)
    }

    fn end_task(&mut self, system: &System, node: usize, outcome: Outcome) {
        let agent = self.nodes[node].agent;
        self.nodes[node].agent = system.outcomes.get((agent, outcome), |_| {
            let mut next = Agent::clone(&agent);
            next.handle_outcome(outcome);
            system.agents.get(next)
        });
        self.do_own_tasks(system, node);
    }

    /// These need no turn of their own: a crash before one looks like a crash before the last call's
    /// answer, and a report that is slow like a controller that is.
    fn do_own_tasks(&mut self, system: &System, node: usize) {
        let agent = self.nodes[node].agent;
        match agent.poll_task() {
            Some(Task::Save(ledger)) => {
                self.nodes[node].ledger = system.ledgers.get(Ledger::clone(ledger))
            }
            Some(Task::Report(it)) => {
                self.api.reports[node] = system.reports.get(Report::clone(it))
            }
            Some(Task::Log(_) | Task::FlushReport | Task::Pause) => {}
            Some(Task::Confirm(_)) if !self.nodes[node].was_read => {}
            _ => return,
        }
        self.end_task(system, node, Outcome::Done);
    }
}
