//! A node: a disk, and a process that does the tasks of its reconciler.

use shardmap::engine::{
    protocol::{
        State,
        node::{Caller, Origin, Rejected},
        replication::Journal,
    },
    status::Report,
};

use crate::{
    controller::{Map, Reported},
    landmarks::Landmark,
    machines::{
        filters::{Filters, Input as FilterInput},
        peering::{Input as PeeringInput, Peering},
        reconciler::{Input, Job, Process, Serving},
    },
    memo::Interned,
    published::Fences,
    replication::CatchingUp,
    scope::{NODES, POSITIONS, Sabotage},
    set::Set,
    store::Records,
    world::{Action, System, World},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub disk: Disk,
    /// A disk that is not mounted.
    pub spare: Option<Disk>,
    /// Whether it is lost with its store.
    pub is_gone: bool,
    /// Absent until it has opened its store.
    pub process: Option<Process>,
    pub serving: Option<Serving>,
    pub report: Option<Interned<Report>>,
    pub filters: Filters,
    /// Absent in a scope without replication.
    pub peering: Option<Peering>,
    pub journal: Interned<Journal>,
    /// What ends when its reconciler starts over.
    pub work: Work,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Work {
    /// The parts of a copy, or the positions of a catch-up, that are done.
    pub copied: Set,
    pub catching_up: Option<CatchingUp>,
    /// Another of them, and what was fetched of it and is not stored yet.
    page: Option<(u8, Records)>,
    pub has_upkeep: bool,
    /// A dead record that it is about to purge.
    pub doomed: Option<Records>,
    /// Whether the scan for a filter that it is building again has found the key.
    pub scanned: Option<bool>,
}

impl Work {
    /// The position that is being caught up on, or one past the last.
    pub fn next_position(&self, sources: [Set; POSITIONS]) -> usize {
        let is_left = |&at: &usize| !sources[at].is_empty() && !self.copied.has(at);
        (0..POSITIONS).find(is_left).unwrap_or(POSITIONS)
    }
}

/// What a restart keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Disk {
    pub store: u8,
    pub state: Option<Interned<State>>,
    pub records: Records,
}

impl Disk {
    /// Sets the ids of spare disks apart from those of wiped ones.
    pub const SPARE: u8 = 10;

    pub fn id(self, node: usize) -> String {
        format!("{}{}", NODES[node], self.store)
    }
}

impl Node {
    pub fn starting(system: &System, node: usize, disk: Disk, spare: Option<Disk>) -> Self {
        Self {
            disk,
            spare,
            is_gone: false,
            process: None,
            serving: None,
            report: None,
            filters: system.no_filters,
            peering: system.scope.has_replication().then(|| system.start_peering(node)),
            journal: system.peerings.journals.get(Journal::default()),
            work: Work::default(),
        }
    }

    pub fn job(&self) -> Option<Job> {
        self.process?.job
    }
}

impl World {
    pub fn node_actions(&self, system: &System, node: usize, actions: &mut Vec<Action>) {
        let own = &self.nodes[node];
        if own.is_gone {
            return actions.push(Action::Replace { node });
        }
        let (latest, previous) = (self.api.map, self.previous);
        let is_news = |map| {
            own.process.is_none_or(|process| {
                matches!(process.job, Some(Job::ReadMap))
                    || system.is_outdated(process, map, self.api.layout)
            })
        };
        if is_news(latest) {
            actions.push(Action::See { node, map: latest });
        }
        // A watch that lags delivers the status before the latest, but goes back only in a restart.
        let is_later = |Serving { map, .. }| {
            map.uid == previous.uid && map.status.sequence < previous.status.sequence
        };
        if previous != latest
            && previous.uid == latest.uid
            && (own.process.is_none() || own.serving.is_some_and(is_later) && is_news(previous))
        {
            actions.push(Action::See { node, map: previous });
        }

        match own.job() {
            Some(Job::Copy(fences, parts)) if own.work.page.is_none() => {
                let part = next_part(parts, own.work.copied).unwrap();
                let is_willing = |&from: &usize| {
                    system.is_sabotaged(Sabotage::CopiesFromStale)
                        || self.admits_peer(system, from, &fences)
                };
                let sources = parts[part].filter(is_willing);
                actions.extend(sources.map(|from| Action::Fetch { node, part, from }));
            }
            Some(job) if self.can_do(system, node, job) => actions.push(Action::Work { node }),
            _ => {}
        }
    }

    /// What a node makes of a request, unless the request has no fence to carry.
    pub fn admission(
        &self,
        system: &System,
        node: usize,
        caller: Caller,
        fences: &Fences,
    ) -> Option<Result<(), Rejected>> {
        let (serving, mut fence) = (self.nodes[node].serving?, fences[node]?);
        let own = serving.map.status.sequence;
        match system.scope.sabotage {
            Some(Sabotage::NoFence) => fence.sequence = u64::MAX,
            Some(Sabotage::LaterSequenceIsSafe) => fence.sequence = fence.sequence.min(own),
            Some(Sabotage::DeposedPrimaryCommits) if caller == Caller::Primary => {
                fence.sequence = fence.sequence.max(own);
            }
            _ => {}
        }
        Some(serving.admission.admit(caller, fence))
    }

    pub fn admits(&self, system: &System, node: usize, map: Map) -> bool {
        matches!(self.admission(system, node, Caller::Router, &map.fences), Some(Ok(())))
    }

    pub fn admits_peer(&self, system: &System, node: usize, fences: &Fences) -> bool {
        matches!(self.admission(system, node, Caller::Peer, fences), Some(Ok(())))
    }

    /// Drops the work under way, and gives the reconciler a map.
    pub fn see(&mut self, system: &System, node: usize, map: Map) {
        if self.nodes[node].process.is_none() {
            let process =
                system.open(node, self.nodes[node].disk, self.watermarks[node], self.budget.swaps);
            self.nodes[node].process = Some(process);
            self.finish_jobs(system, node);
        }
        let own = &mut self.nodes[node];
        let (work, was) = (std::mem::take(&mut own.work), own.serving.map(|serving| serving.map));
        // A copy goes on from where it was while only other nodes leave and return.
        let duty = |map: Map| {
            let is_plain = map.view.is_in_sync(NODES[node]) && !map.view.is_merging(NODES[node]);
            map.view.duty_sequence().filter(|_| is_plain).map(|sequence| (map.uid, sequence))
        };
        if duty(map).is_some() && was.and_then(duty) == duty(map) {
            own.work.copied = work.copied;
        }
        if work.scanned.is_some() {
            self.tell_filters(system, node, FilterInput::CancelBuild);
        }
        self.tell(system, node, Input::Map(map, self.api.layout));
    }

    /// Does the next job. A range is released in one step, from the search for its records on.
    pub fn work(&mut self, system: &System, node: usize) {
        while let Some(job) = self.nodes[node].job().filter(|&job| self.can_do(system, node, job)) {
            self.do_job(system, node, job);
            if system.scope.is_step_by_step || !matches!(job, Job::Find(_) | Job::AskKeeper(..)) {
                break;
            }
        }
    }

    /// Does the jobs that touch no record, unless the scope lets anything come between two of them.
    ///
    /// Reporting at the first chance loses nothing, because the controller may take its time.
    pub fn go_on(&mut self, system: &System, node: usize) {
        while !system.scope.is_step_by_step
            && let Some(process) = self.nodes[node].process
            && let Some(job) = process.job
            && (process.reconciler.is_deciding()
                || !matches!(
                    job,
                    Job::Find(_)
                        | Job::AskKeeper(..)
                        | Job::Clear(_)
                        | Job::Copy(..)
                        | Job::CatchUp(..)
                ))
            && self.can_do(system, node, job)
        {
            self.do_job(system, node, job);
        }
        let own = &self.nodes[node];
        if let Some((report, process)) = own.report.zip(own.process) {
            let survives = self.api.map.has_loss && process.reconciler.answers_roll_calls();
            self.api.reports[node] = Some(Reported { report, survives });
        }
    }

    pub fn finish_jobs(&mut self, system: &System, node: usize) {
        while let Some(job) = self.nodes[node].job().filter(|&job| self.can_do(system, node, job)) {
            self.do_job(system, node, job);
        }
    }

    fn can_do(&self, system: &System, node: usize, job: Job) -> bool {
        let own = &self.nodes[node];
        match job {
            Job::ReadMap => false,
            Job::AwaitSubscribers => {
                !own.filters.holds_report || system.is_sabotaged(Sabotage::NoWaitForSubscribers)
            }
            Job::AskKeeper(fences, mut keepers) => {
                keepers.any(|it| self.admits_peer(system, it, &fences))
            }
            Job::Copy(..) => own.work.page.is_some(),
            Job::CatchUp(fences, sources) => self.can_catch_up(system, node, &fences, sources),
            Job::OutlastLeases => {
                !own.filters.leases_outlast(self.right(system, node), self.leases)
            }
            Job::AwaitPeerLeases => !self.holds_writes(node),
            _ => true,
        }
    }

    fn do_job(&mut self, system: &System, node: usize, job: Job) {
        let mut outcome = Input::Done;
        let own = &mut self.nodes[node];
        match job {
            Job::ReadMap | Job::AwaitSubscribers | Job::AwaitPeerLeases | Job::OutlastLeases => {}
            Job::HandBack => self.tell_peering(system, node, PeeringInput::HandBack),
            Job::CatchUp(_, sources) => return self.catch_up(system, node, sources),
            Job::Find(positions) => {
                outcome = Input::Found(own.disk.records.only(positions).positions().next())
            }
            Job::Save(state) => own.disk.state = Some(state),
            Job::Report(report, watermark) => {
                system.reached.mark_if(Landmark::Quarantined, report.quarantine.is_some());
                (own.report, self.watermarks[node]) = (Some(report), watermark);
            }
            Job::Admit(serving) => {
                own.serving = serving;
                self.tell_peering(system, node, PeeringInput::View(serving.map(|it| it.map)));
            }
            Job::Filters(input) => self.tell_filters(system, node, input),
            Job::Build(mut ranges) => {
                ranges -= own.filters.built;
                ranges.for_each(|range| self.build_filter(system, node, range));
            }
            Job::StartUpkeep => own.work.has_upkeep = true,
            Job::AskKeeper(fences, mut keepers) => {
                outcome = Input::Answered(
                    keepers.find(|&it| self.admits_peer(system, it, &fences)).unwrap(),
                );
            }
            Job::Clear(positions) => {
                system
                    .reached
                    .mark_if(Landmark::Cleared, own.disk.records.positions().meets(positions));
                own.disk.records = own
                    .disk
                    .records
                    .only((0..POSITIONS).filter(|&at| !positions.has(at)).collect());
            }
            Job::Copy(_, parts) => {
                let (part, records) = own.work.page.take().unwrap();
                own.work.copied |= Set::of(part.into());
                let is_done = next_part(parts, own.work.copied).is_none();
                system.reached.mark_if(Landmark::Copied, !records.positions().is_empty());
                self.put(system, node, Origin::Copy, records);
                if !is_done {
                    return;
                }
                self.nodes[node].work.copied = Set::EMPTY;
            }
        }
        self.tell(system, node, outcome);
    }

    pub fn tell(&mut self, system: &System, node: usize, input: Input) {
        let process = &mut self.nodes[node].process;
        *process = process.map(|process| system.reconcile(node, process, input));
    }

    pub fn tell_filters(&mut self, system: &System, node: usize, input: FilterInput) {
        self.nodes[node].filters = system.publish(self.nodes[node].filters, input, self.leases);
    }

    /// With no write in between.
    pub fn build_filter(&mut self, system: &System, node: usize, range: usize) {
        let has_key = self.nodes[node].disk.records.ranges().has(range);
        self.tell_filters(system, node, FilterInput::BeginBuild(range));
        self.tell_filters(system, node, FilterInput::FinishBuild(has_key));
    }

    pub fn fetch(&mut self, node: usize, part: usize, from: usize) {
        let page = self.nodes[from].disk.records.only(Set::of(part % POSITIONS));
        self.nodes[node].work.page = Some((part as u8, page));
    }

    pub fn put(&mut self, system: &System, node: usize, origin: Origin, records: Records) {
        self.nodes[node].disk.records.merge(records);
        if origin != Origin::Copy || !system.is_sabotaged(Sabotage::CopiesSkipFilters) {
            self.tell_filters(system, node, FilterInput::Stored(origin, records.positions()));
        }
    }

    pub fn restart(&mut self, system: &System, node: usize) {
        let Node { disk, spare, .. } = self.nodes[node];
        self.nodes[node] = Node::starting(system, node, disk, spare);
        self.orphan_relays(system, node);
        self.drop_replies(node);
    }
}

fn next_part(parts: [Set; 2 * POSITIONS], copied: Set) -> Option<usize> {
    (0..parts.len()).find(|&part| !parts[part].is_empty() && !copied.has(part))
}
