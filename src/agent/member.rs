//! Drives the engine's [`Agent`]: gives it each map, and does the tasks that it sets.

use std::{future::pending, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use http::StatusCode;
use kube::ResourceExt;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    Error, Node,
    directory::address_of,
    folder::{Folder, random_id},
    hooks::{Answer, Body, Peer},
    lookups::Lookups,
    voice::Voice,
};
use crate::{
    api::{
        ShardMap,
        follow::{Followed, Members},
        reporter::Reporter,
    },
    engine::{
        protocol::agent::{Agent, Call, Hook, Ledger, Outcome, Task},
        spec::Handover,
        status::{Report, Status, Unusable},
    },
    retry::Backoff,
    telemetry::Telemetry,
};

/// Between two calls of a hook that is at work while ranges are frozen.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Another agent that is up answers within this, and a freeze that lasts longer is worth a word.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long an agent that gives way to another tries to stop its service.
const LAST_FREEZE: Duration = Duration::from_secs(30);

pub(super) struct Member {
    node: Node,
    folder: Folder,
    followed: Arc<Followed>,
    lookups: Arc<Lookups>,
    report: watch::Sender<Report>,
    calls: Family<[(&'static str, String); 2], Counter>,
}

impl Member {
    pub(super) fn new(
        node: Node,
        folder: Folder,
        followed: Arc<Followed>,
        lookups: Arc<Lookups>,
        telemetry: &Telemetry,
    ) -> Self {
        let help = "Calls of the service's hooks";
        let calls = telemetry.register("agent_hook_calls", help, Family::default());
        Self { node, folder, followed, lookups, report: watch::Sender::default(), calls }
    }

    /// Runs until something needs a person. It blocks, so it must not run on an async worker.
    pub(super) async fn run(&self, client: kube::Client, map: &str, ledger: Ledger) -> Error {
        let name = &self.node.name;
        let reporter = Reporter::new(client, map, name, &self.followed, &self.report).await;
        let is_elsewhere = |address: &str| address != self.node.address;
        let earlier = reporter.predecessor().filter(|report| !report.store_id.is_empty());
        if earlier.is_none_or(|report| report.address.as_ref() == Some(&self.node.address)) {
            self.report_address();
        }
        let said = self.report.borrow().clone();
        let mut agent = Agent::new(name, &self.folder.owner, ledger, said, &random_id());
        let mut driver = Driver {
            member: self,
            reporter: &reporter,
            voice: Voice::new(&self.report),
            backoff: Backoff::new(SHORTEST_PAUSE, LONGEST_PAUSE),
            began: Instant::now(),
        };
        let rival = tokio::select! {
            Err(error) = driver.follow(&mut agent) => return error,
            rival = reporter.run() => rival,
        };
        if is_elsewhere(&rival.address) {
            agent.handle_rival();
            _ = timeout(LAST_FREEZE, driver.finish(&mut agent)).await;
        }
        Error::NameTaken { address: rival.address, store: rival.store }
    }

    /// From then on, clients and targets come to this service.
    fn report_address(&self) {
        self.report.send_modify(|report| report.address = Some(self.node.address.clone()));
    }

    /// The latest map that is `wanted`, once there is one that hooks can be driven by.
    async fn map(
        &self,
        wanted: impl Fn(&ShardMap, &Status) -> bool,
    ) -> Result<Arc<ShardMap>, Error> {
        let mut maps = self.followed.map.clone();
        loop {
            let latest = maps.borrow_and_update().clone();
            if let Some(map) = latest {
                if map.spec.migration.handover != Handover::Exclusive {
                    return Err(Error::NotExclusive);
                }
                // A controller of an earlier release knows nothing of the handover.
                let is_led =
                    |it: &&Status| it.is_exclusive() || it.check() == Err(Unusable::LaterFormat);
                if map.status.as_ref().filter(is_led).is_some_and(|status| wanted(&map, status)) {
                    return Ok(map);
                }
            }
            if maps.changed().await.is_err() {
                pending().await
            }
        }
    }
}

struct Driver<'a> {
    member: &'a Member,
    reporter: &'a Reporter<'a>,
    voice: Voice<'a>,
    backoff: Backoff,
    /// When the agent began to act on the latest map.
    began: Instant,
}

impl Driver<'_> {
    async fn follow(&mut self, agent: &mut Agent) -> Result<(), Error> {
        let member = self.member;
        // Checking a large status takes long, so each version of the map is checked once.
        let checked = parking_lot::Mutex::new(None);
        loop {
            member.lookups.publish(agent.assignment());
            let task = agent.poll_task().cloned();
            let sequence = agent.assignment().map_or(0, |it| it.sequence);
            let is_news = |map: &ShardMap, status: &Status| match task {
                Some(Task::ReadMap) => true,
                Some(Task::Save(_) | Task::Log(_)) => false,
                _ => {
                    checked.lock().replace(map.resource_version()) != Some(map.resource_version())
                        && agent.is_outdated_by(&map.uid().unwrap_or_default(), &map.spec, status)
                }
            };
            tokio::select! {
                biased;
                map = member.map(is_news) => self.start_over(agent, &*map?),
                outcome = self.perform(task.as_ref(), sequence) => agent.handle_outcome(outcome),
            }
        }
    }

    async fn finish(&mut self, agent: &mut Agent) {
        while let Some(task) = agent.poll_task().cloned() {
            self.member.lookups.publish(agent.assignment());
            let sequence = agent.assignment().map_or(0, |it| it.sequence);
            agent.handle_outcome(self.perform(Some(&task), sequence).await);
        }
    }

    fn start_over(&mut self, agent: &mut Agent, map: &ShardMap) {
        let Some(status) = &map.status else { return };
        tracing::info!(sequence = status.sequence, step = ?status.step(), "acting");
        let name = &self.member.node.name;
        if status.node(name).is_none() && status.migration.is_none() {
            tracing::warn!(node = ?name, "the ShardMap has no node of this name");
        }
        self.voice.start_over(status.sequence);
        self.began = Instant::now();
        agent.handle_map(&map.uid().unwrap_or_default(), &map.spec, status);
    }

    async fn perform(&mut self, task: Option<&Task>, sequence: u64) -> Outcome {
        match task {
            None | Some(Task::ReadMap) => pending().await,
            Some(Task::Log(message)) => tracing::info!("{message}"),
            Some(Task::Save(ledger)) => {
                if let Err(error) = self.member.folder.save(ledger) {
                    self.voice.complain(format!("it cannot write to --state: {error}"));
                    return Outcome::Again;
                }
            }
            Some(Task::Report(report)) => {
                self.backoff.reset();
                self.voice.report(Report::clone(report));
            }
            Some(Task::FlushReport) => {
                self.reporter.flush().await;
                self.rule_out_twin().await;
            }
            Some(Task::Confirm(_)) if !self.member.lookups.take_was_read() => {}
            Some(Task::Call(call) | Task::Confirm(call)) => return self.call(call, sequence).await,
            Some(Task::Pause) => self.backoff.wait().await,
            Some(Task::AwaitKeeper(node, sequence)) => self.await_keeper(node, *sequence).await,
        }
        Outcome::Done
    }

    /// Where the node last served at another address, this may be a copy of its folder, which must
    /// neither serve nor be copied from. The original would write its own report back, again and
    /// again, until one of them gives way.
    async fn rule_out_twin(&mut self) {
        let Member { node, followed, report, .. } = self.member;
        let is_ours = |members: &Members| {
            let report = members.get(&node.name).and_then(|member| member.status.as_ref());
            report.is_none_or(|report| report.address.is_none())
        };
        let mut members = followed.members.clone();
        while report.borrow().address.is_none() {
            _ = members.wait_for(is_ours).await;
            if timeout(PATIENCE, members.wait_for(|it| !is_ours(it))).await.is_err() {
                self.member.report_address();
            }
        }
    }

    async fn call(&mut self, call: &Arc<Call>, sequence: u64) -> Outcome {
        self.member.lookups.take_was_read();
        let answer = self.send(call, sequence).await;
        let status = answer.as_ref().map_or("none", |answer| answer.status.as_str());
        let labels = [("hook", call.hook.to_string()), ("status", status.to_owned())];
        self.member.calls.get_or_create(&labels).inc();
        match answer {
            Ok(answer) if answer.status == StatusCode::OK => {
                tracing::info!(hook = %call.hook, sequence, ranges = %call.ranges, "done");
                self.voice.note_answer(call, answer.progress().ok());
                return Outcome::Done;
            }
            Ok(answer) if answer.status == StatusCode::ACCEPTED && call.hook.is_urgent() => {
                self.backoff.reset();
                if self.began.elapsed() > PATIENCE {
                    self.voice.note_failure(call, "is still at work");
                }
            }
            Ok(answer) if answer.status == StatusCode::ACCEPTED => {
                self.voice.note_answer(call, answer.progress().ok());
            }
            Ok(answer) => {
                self.voice.note_failure(call, &answer.describe());
                return answer.seen_sequence().map_or(Outcome::Again, Outcome::Outdated);
            }
            Err(error) => self.voice.note_failure(call, &error.to_string()),
        }
        Outcome::Again
    }

    async fn send(&self, call: &Call, sequence: u64) -> anyhow::Result<Answer> {
        let Member { node, followed, .. } = self.member;
        let map = followed.map.borrow().clone().context("has no map")?;
        let peer = call.peer.as_deref().map(|name| Peer {
            name: name.to_owned(),
            address: address_of(&map, &followed.members.borrow(), name),
        });
        if let (Some(Peer { name, address }), Hook::Copy | Hook::Activate) = (&peer, call.hook) {
            ensure!(address.is_some(), "waits for {name} to report its address and its store");
            // A copy starts by deleting, so from itself it would lose the data.
            let is_own = address.as_ref() == Some(&node.address);
            ensure!(!is_own, "cannot fetch from {name}, which has the same --advertise");
        }
        let mut body = Body::new(&node.name, sequence, call, peer);
        body.max_bytes_per_second =
            map.spec.migration.max_bytes_per_second.filter(|_| call.hook == Hook::Copy);
        node.hooks.call(call.hook, &body).await
    }

    async fn await_keeper(&mut self, node: &str, sequence: u64) {
        let followed = &self.member.followed;
        let has_answered = |members: &Members| {
            let map = followed.map.borrow().clone();
            let report = members.get(node).and_then(|member| member.status.as_ref());
            map.zip(report).is_some_and(|(map, report)| {
                map.uid().as_ref() == Some(&report.shard_map_uid)
                    && report.heard_sequence >= sequence
                    && address_of(&map, members, node).is_some()
            })
        };
        let mut members = followed.members.clone();
        loop {
            tokio::select! {
                Ok(_) = members.wait_for(has_answered) => return,
                () = sleep(PATIENCE) => {}
            }
            self.voice
                .complain(format!("it deletes nothing until {node} has shown that it serves"));
        }
    }
}
