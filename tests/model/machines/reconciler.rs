//! A node's [`Reconciler`].

use std::fmt;

use shardmap::engine::{
    SpanSet,
    layout::Holders,
    protocol::{
        Duty, State, View,
        node::{Admission, FilterTask, Outcome, Reconciler, Task, custody::Evidence},
    },
    status::{Report, Status, Step, Watermark},
};

use super::filters::Input as FilterInput;
use crate::{
    controller::Map,
    memo::{Interned, Interner, Memo},
    node::Disk,
    published::{Fences, UIDS, fences, indexes, ranges},
    scope::{NODES, POSITIONS, Sabotage},
    set::Set,
    world::System,
};

pub type Process = Interned<Running>;

pub struct Running {
    pub reconciler: Interned<Reconciler>,
    pub job: Option<Job>,
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.job)
    }
}

/// A [`Task`] that has an effect in the model.
#[derive(Clone, Copy, Debug)]
pub enum Job {
    ReadMap,
    Find(Set),
    Save(Interned<State>),
    /// The watermark is apart, because the controller does not read it.
    Report(Interned<Report>, Option<Interned<Watermark>>),
    Admit(Option<Serving>),
    Filters(FilterInput),
    Build(Set),
    AwaitSubscribers,
    StartUpkeep,
    AskKeeper(Fences, Set),
    Clear(Set),
    /// The sources of each part. A merge has a part for each of two sources, so part `n` is of
    /// position `n % POSITIONS`.
    Copy(Fences, [Set; 2 * POSITIONS]),
    /// The primary of each position.
    CatchUp(Fences, [Set; POSITIONS]),
    OutlastLeases,
    HandBack,
    AwaitPeerLeases,
}

/// The terms on which a node serves, and the status that they come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Serving {
    pub admission: Interned<Admission>,
    pub map: Map,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// With the index of its spec.
    Map(Map, u8),
    Done,
    Found(Option<usize>),
    Answered(usize),
    Stop,
}

/// A node, its disk's id and state, its watermark, and a nonce.
type Opening = (usize, u8, Option<Interned<State>>, Option<Interned<Watermark>>, u8);

#[derive(Default)]
pub struct Reconcilers {
    all: Interner<Reconciler>,
    processes: Memo<Interned<Reconciler>, Process>,
    openings: Memo<Opening, Process>,
    steps: Memo<(Process, Input), Process>,
    outdated: Memo<(Process, Map, u8), bool>,
    states: Interner<State>,
    watermarks: Interner<Watermark>,
    admissions: Interner<Admission>,
    pub reports: Interner<Report>,
}

impl System {
    pub fn open(
        &self,
        node: usize,
        disk: Disk,
        watermark: Option<Interned<Watermark>>,
        nonce: u8,
    ) -> Process {
        self.reconcilers.openings.get((node, disk.store, disk.state, watermark, nonce), |_| {
            let mut found = Evidence::default();
            found.store_id = disk.id(node);
            found.state = disk.state.as_deref().cloned();
            if let Some(state) = &mut found.state {
                state.finished &= !self.is_sabotaged(Sabotage::DutyRepeated);
            }
            let mut report = Report::default();
            report.watermark =
                watermark.as_deref().cloned().filter(|_| !self.is_sabotaged(Sabotage::NoWatermark));
            self.process(node, Reconciler::new(NODES[node], found, report, &nonce.to_string()))
        })
    }

    pub fn is_outdated(&self, process: Process, map: Map, layout: u8) -> bool {
        self.reconcilers.outdated.get((process, map, layout), |_| {
            let (uid, spec) = (UIDS[map.uid as usize], &self.specs[layout as usize]);
            process.reconciler.is_outdated_by(uid, spec, map.status)
        })
    }

    pub fn reconcile(&self, node: usize, process: Process, input: Input) -> Process {
        self.reconcilers.steps.get((process, input), |_| {
            let mut reconciler = Reconciler::clone(&process.reconciler);
            match input {
                Input::Map(map, layout) => {
                    let (uid, spec) = (UIDS[map.uid as usize], &self.specs[layout as usize]);
                    reconciler.handle_map(uid, spec, map.status);
                }
                Input::Done => reconciler.handle_outcome(Outcome::Done),
                Input::Found(at) => {
                    reconciler.handle_outcome(Outcome::Found(at.map(|at| at as i64)))
                }
                Input::Answered(by) => {
                    reconciler.handle_outcome(Outcome::Answered(NODES[by].into()))
                }
                Input::Stop => reconciler.handle_stop(),
            }
            self.process(node, reconciler)
        })
    }

    /// Goes on to the next task that has an effect.
    fn process(&self, node: usize, mut reconciler: Reconciler) -> Process {
        let job = loop {
            match reconciler.poll_task().map(|task| self.job(node, &reconciler, task)) {
                Some(Err(outcome)) => reconciler.handle_outcome(outcome),
                job => break job.and_then(Result::ok),
            }
        };
        let reconciler = self.reconcilers.all.get(reconciler);
        self.reconcilers.processes.get(reconciler, |_| Interned::new(Running { reconciler, job }))
    }

    /// The job for a task, or else its outcome.
    fn job(&self, node: usize, reconciler: &Reconciler, task: &Task) -> Result<Job, Outcome> {
        let Reconcilers { states, admissions, .. } = &self.reconcilers;
        let status = || &reconciler.state().unwrap().status;
        let unless_empty =
            |set: Set, job, outcome| if set.is_empty() { Err(outcome) } else { Ok(job) };
        let has_filters = self.scope.placement.uses_filters();
        match task {
            Task::ReadMap => Ok(Job::ReadMap),
            Task::FindRecord(at) => {
                unless_empty(positions(at), Job::Find(positions(at)), Outcome::Found(None))
            }
            Task::ListUnusedStores => Err(Outcome::UnusedStores(Vec::new(), None)),
            Task::CountChanges => Err(Outcome::Changes(None)),
            // Epochs would only tell apart states that are alike, unless a disk is swapped.
            Task::TrySave(_) if self.scope.budget.swaps == 0 => Err(Outcome::Failed),
            Task::Save(state) | Task::TrySave(state) => Ok(Job::Save(states.get(state.clone()))),
            Task::Report(report) => Ok(self.report_job(report.clone())),
            Task::Admit(admission) => Ok(Job::Admit(admission.clone().map(|admission| Serving {
                map: self.map_of(admission.view(), admission.status()),
                admission: admissions.get(admission),
            }))),
            Task::Filters(task) if has_filters => self.filter_job(node, task, status),
            Task::AwaitSubscribers if has_filters => Ok(Job::AwaitSubscribers),
            Task::StartUpkeep(_)
                if self.is_sabotaged(Sabotage::RollbackReleasesSources)
                    && status().step() == Some(Step::TargetsReleased)
                    && let Duty::Clear(at) =
                        self.at_step(status(), Step::SourcesReleased).duty(NODES[node]) =>
            {
                Ok(Job::Clear(positions(&at)))
            }
            Task::StartUpkeep(_) => Ok(Job::StartUpkeep),
            Task::AskKeeper { view, holders, .. } => {
                Ok(Job::AskKeeper(fences(view), nodes(holders)))
            }
            Task::Clear(at) => {
                unless_empty(positions(at), Job::Clear(positions(at)), Outcome::Done)
            }
            Task::HandBackLeases => Ok(Job::HandBack),
            Task::AwaitPeerLeases => Ok(Job::AwaitPeerLeases),
            Task::CatchUp(..) if self.is_sabotaged(Sabotage::NoCatchUp) => Err(Outcome::Done),
            // With no holder in sync to ask, it waits for another map.
            Task::CatchUp(_, ranges) | Task::Copy(_, ranges)
                if ranges.iter().any(|(_, from)| from.is_empty()) =>
            {
                Ok(Job::AskKeeper([None; 3], Set::EMPTY))
            }
            Task::CatchUp(view, ranges) => {
                let sources = [0, 1].map(|position| {
                    let covering = ranges.iter().filter(|(span, _)| span.contains(position));
                    covering.flat_map(|(_, from)| nodes(from)).collect::<Set>()
                });
                let all = sources.into_iter().flatten().collect();
                unless_empty(all, Job::CatchUp(fences(view), sources), Outcome::Done)
            }
            Task::Copy(view, copies) => {
                let stale = status().out_of_sync.iter().map(|listed| &*listed.node);
                let stale = indexes(stale.filter(|_| self.is_sabotaged(Sabotage::CopiesFromStale)));
                let skips = |from: &Holders| {
                    self.is_sabotaged(Sabotage::NoMerge) && view.is_merging(&from[0])
                };
                let mut parts = [Set::EMPTY; 2 * POSITIONS];
                for position in 0..POSITIONS {
                    let covering = copies
                        .iter()
                        .filter(|(span, from)| span.contains(position as i64) && !skips(from));
                    for (turn, (_, from)) in covering.enumerate() {
                        parts[position + turn * POSITIONS] = nodes(from).chain(stale).collect();
                    }
                }
                let sources = parts.into_iter().flatten().collect();
                unless_empty(sources, Job::Copy(fences(view), parts), Outcome::Done)
            }
            // A report reaches the API server at once, and no other store lies beside a disk.
            Task::Log(_) | Task::Pause | Task::FlushReport | Task::TakeOver => Err(Outcome::Done),
            Task::Filters(_) | Task::AwaitSubscribers | Task::MakeRoom(..) => Err(Outcome::Done),
        }
    }

    fn report_job(&self, mut report: Report) -> Job {
        let Reconcilers { reports, watermarks, .. } = &self.reconcilers;
        let watermark = report.last_watermark().filter(|_| self.scope.budget.swaps > 0);
        (report.watermark, report.message) = (None, None);
        Job::Report(reports.get(report), watermark.map(|it| watermarks.get(it)))
    }

    fn filter_job<'a>(
        &self,
        node: usize,
        task: &FilterTask,
        status: impl Fn() -> &'a Status,
    ) -> Result<Job, Outcome> {
        let wanted = |asked: &[SpanSet]| {
            let is_switching = matches!(
                status().step(),
                Some(Step::TargetFiltersUpdated | Step::RoutingSwitched | Step::SourcesReleased)
            );
            let step = match self.scope.sabotage {
                Some(Sabotage::TargetFiltersLast) if is_switching => Step::DataCopied,
                Some(Sabotage::SourceFiltersFirst) if is_switching => Step::SourceFiltersRebuilt,
                _ => return ranges(asked),
            };
            ranges(&self.at_step(status(), step).filters(NODES[node]))
        };
        Ok(Job::Filters(match task {
            FilterTask::WaitOutEarlierLeases if self.is_sabotaged(Sabotage::NoWaitAfterRestart) => {
                return Err(Outcome::Done);
            }
            FilterTask::WaitOutEarlierLeases => FilterInput::WaitOutEarlierLeases,
            FilterTask::OutlastLeases => return Ok(Job::OutlastLeases),
            FilterTask::Announce(sequence) => FilterInput::Announce(*sequence),
            FilterTask::Build { wanted: asked, .. } => return Ok(Job::Build(wanted(asked))),
            FilterTask::KeepOnly(asked) => FilterInput::KeepOnly(wanted(asked)),
            FilterTask::Close => FilterInput::Close,
        }))
    }

    fn map_of(&self, view: &View, status: &Status) -> Map {
        let uid = UIDS.iter().position(|&uid| uid == view.uid()).unwrap();
        self.store(uid as u8, status.clone())
    }

    fn at_step(&self, status: &Status, step: Step) -> View {
        let mut status = status.clone();
        status.migration.iter_mut().for_each(|migration| migration.step = step);
        View::new("", self.scope.placement, &status)
    }
}

fn positions(spans: &SpanSet) -> Set {
    (0..POSITIONS).filter(|&position| spans.contains(position as i64)).collect()
}

fn nodes(holders: &Holders) -> Set {
    indexes(holders.iter().map(|holder| &**holder))
}
