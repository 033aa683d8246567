//! A router: what `src/router` does around the engine's decisions, one message at a time.

use bytes::Bytes;
use shardmap::engine::{
    protocol::{Change, Refusal, outbid},
    record::Version,
};

use crate::{
    controller::Map,
    feed::Feed,
    published::askees,
    scope::{NODES, POSITIONS, ROUTERS, Request, Sabotage},
    set::Set,
    store::{Records, Stored},
    world::{Action, System, World},
};

/// What each router's clock shows at first.
const CLOCKS: [u8; ROUTERS] = [1, 40];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Router {
    /// The view that it follows filters under. A router that follows none has no memory here: each
    /// of its tries may use any status that was ever published.
    pub view: Option<Map>,
    pub feeds: [Option<Feed>; 3],
    /// How many of its client's requests are over.
    pub served: u8,
    pub job: Option<Job>,
}

/// A request under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    request: Request,
    /// For a write, those that were acknowledged when it began. For a read, those it may return.
    writes: Set,
    /// The time in the version of a write.
    time: u8,
    /// The positions that it has been sent to.
    tried: Set,
    attempt: Option<Attempt>,
}

/// One try, under one view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Attempt {
    map: Map,
    stage: Stage,
    /// The nodes whose messages are on their way.
    unreached: Set,
    /// The nodes that have stored the write and wait for their subscribers.
    unanswered: Set,
    /// Whether a message has failed. The others may still arrive.
    has_failed: bool,
    found: Records,
    /// The highest version that a holder has named.
    highest: Option<Stored>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    LookUp,
    Send(Records),
    SendAgain(Records),
}

/// A write that its router has given up on, and that may arrive at any time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stray {
    map: Map,
    node: usize,
    records: Records,
}

impl World {
    pub fn router_actions(&self, system: &System, router: usize, actions: &mut Vec<Action>) {
        let own = &self.routers[router];
        let Some(&request) = system.scope.requests[router].get(own.served as usize) else { return };
        if let Some(attempt) = own.job.and_then(|job| job.attempt) {
            let reachable =
                attempt.unreached.filter(|&node| self.admits(system, node, attempt.map));
            actions.extend(reachable.map(|node| Action::Deliver { router, node }));
            if self.budget.failures > 0 && attempt.stage != Stage::LookUp {
                actions.extend(attempt.unreached.map(|late| Action::TimeOut { router, late }));
            }
            return;
        }
        if own.job.is_some() {
            if self.budget.failures == 0 {
                return;
            }
            actions.push(Action::GiveUp { router });
        }

        for &map in if own.view.is_some() { own.view.as_slice() } else { &self.history } {
            // A try that no node would admit has no effect.
            let is_heard =
                |nodes: Set| nodes.into_iter().any(|node| self.admits(system, node, map));
            let ruled_out = self.ruled_out(router);
            if ruled_out.is_empty() && !is_heard((0..NODES.len()).collect()) {
                continue;
            }
            if system.scope.placement.uses_filters() || !matches!(request, Request::Put(_)) {
                let choices = askees(map.view, ruled_out, request != Request::Get).into_iter();
                let choices = choices.filter(|&ask| ask.is_empty() || is_heard(ask));
                actions.extend(choices.map(|ask| Action::Try { router, request, map, ask }));
            } else if map.writers[0].is_some_and(is_heard) {
                actions.push(Action::Try { router, request, map, ask: Set::EMPTY });
            }
        }
    }

    pub fn start_try(
        &mut self,
        system: &System,
        router: usize,
        request: Request,
        map: Map,
        ask: Set,
    ) {
        let mut job = match self.routers[router].job {
            Some(job) => {
                self.budget.failures -= 1;
                job
            }
            None => self.begin(router, request),
        };
        job.attempt = Some(Attempt {
            map,
            stage: Stage::LookUp,
            unreached: ask,
            unanswered: Set::EMPTY,
            has_failed: false,
            found: Records::default(),
            highest: None,
        });
        self.routers[router].job = Some(job);
        self.proceed(system, router);
    }

    fn begin(&mut self, router: usize, request: Request) -> Job {
        let time = self.epoch + CLOCKS[router] + self.routers[router].served;
        let writes = if request == Request::Get {
            self.ledger.readable
        } else {
            let write = self.write_number(router);
            self.ledger.begin(write, request == Request::Delete);
            self.reads().for_each(|read| read.writes |= Set::of(write));
            self.ledger.acknowledged
        };
        Job { request, writes, time, tried: Set::EMPTY, attempt: None }
    }

    pub fn begin_discard(&mut self) {
        let discard = self.ledger.begin_discard();
        for job in self.routers.iter_mut().filter_map(|router| router.job.as_mut()) {
            match job.request {
                Request::Get => job.writes |= discard,
                _ => job.writes -= discard,
            }
        }
    }

    fn reads(&mut self) -> impl Iterator<Item = &mut Job> {
        let jobs = self.routers.iter_mut().filter_map(|router| router.job.as_mut());
        jobs.filter(|job| job.request == Request::Get)
    }

    fn write_number(&self, router: usize) -> usize {
        1 + router + ROUTERS * self.routers[router].served as usize
    }

    fn attempt(&mut self, router: usize) -> Option<&mut Attempt> {
        self.routers[router].job.as_mut()?.attempt.as_mut()
    }

    pub fn deliver(&mut self, router: usize, node: usize) {
        let held = self.nodes[node].disk.records;
        let for_write = self.routers[router].job.is_some_and(|job| job.request != Request::Get);
        let attempt = self.attempt(router).unwrap();
        attempt.unreached -= Set::of(node);
        match attempt.stage {
            Stage::LookUp => {
                let records = held.to_vec().into_iter();
                let counted =
                    records.filter(|r| attempt.map.view.counts(NODES[node], r, for_write));
                attempt.found.merge(held.only(counted.map(|r| r.position as usize).collect()));
            }
            Stage::Send(records) | Stage::SendAgain(records) => {
                let records = addressed(attempt.map, node, records);
                let [first, second] = held.only(records.positions()).0;
                attempt.highest = attempt.highest.max(first).max(second);
                attempt.unanswered |= Set::of(node);
                self.put(node, records);
            }
        }
    }

    pub fn time_out(&mut self, router: usize, late: usize) {
        let Attempt { map, stage, .. } =
            self.routers[router].job.as_mut().unwrap().attempt.take().unwrap();
        if let Stage::Send(records) | Stage::SendAgain(records) = stage {
            self.stray = Some(Stray { map, node: late, records: addressed(map, late, records) });
        }
    }

    pub fn stray_can_arrive(&self, system: &System) -> bool {
        self.stray.is_some_and(|stray| self.admits(system, stray.node, stray.map))
    }

    pub fn stray_arrives(&mut self) {
        let Stray { node, records, .. } = self.stray.take().unwrap();
        self.put(node, records);
    }

    pub fn end_job(&mut self, router: usize) {
        let own = &mut self.routers[router];
        (own.job, own.served) = (None, own.served + 1);
    }

    pub fn drop_replies(&mut self, node: usize) {
        for router in 0..ROUTERS {
            if let Some(attempt) = self.attempt(router).filter(|it| it.unanswered.has(node)) {
                attempt.unanswered -= Set::of(node);
                attempt.has_failed = true;
            }
        }
    }

    /// Does all that needs no further message. A reply that is late only asks less of later reads.
    pub fn proceed(&mut self, system: &System, router: usize) {
        let Some(mut attempt) = self.attempt(router).copied() else { return };
        for node in attempt.unreached {
            if let Some(Err(Refusal::Stale | Refusal::OtherStore)) =
                self.fence(system, node, attempt.map)
            {
                attempt.unreached -= Set::of(node);
                attempt.has_failed = true;
            }
        }
        attempt.unanswered -=
            attempt.unanswered.filter(|&node| self.has_settled(system, node, false)).collect();

        let job = self.routers[router].job.as_mut().unwrap();
        let is_futile = attempt.stage == Stage::LookUp || attempt.unreached.is_empty();
        job.attempt = (!attempt.has_failed || !is_futile).then_some(attempt);
        if attempt.has_failed || !attempt.unreached.is_empty() || !attempt.unanswered.is_empty() {
            return;
        }
        let job = *job;
        if job.request == Request::Get {
            self.misread |= !self.ledger.allows(job.writes, attempt.found.read());
            return self.end_job(router);
        }

        let write = self.write_number(router);
        let version = Version { time: job.time.into(), writer: write as u64 };
        let above = |others: &[Option<Stored>]| {
            let higher = outbid(version, others.iter().flatten().map(|record| record.version()));
            higher.filter(|_| !system.is_sabotaged(Sabotage::NoOutbidding))
        };
        match (attempt.stage, above(&[attempt.highest])) {
            (Stage::LookUp, _) => {
                let version = above(&attempt.found.0).unwrap_or(version);
                self.send(system, router, version, Stage::Send);
            }
            (Stage::Send(_), Some(higher)) => self.send(system, router, higher, Stage::SendAgain),
            _ => {
                self.ledger.acknowledge(write, job.writes);
                self.end_job(router);
            }
        }
    }

    fn send(
        &mut self,
        system: &System,
        router: usize,
        version: Version,
        stage: fn(Records) -> Stage,
    ) {
        let job = self.routers[router].job.as_mut().unwrap();
        let attempt = job.attempt.take().unwrap();
        let (value, named) = match job.request {
            Request::Put(position) => (Some(Bytes::new()), Some(position.into())),
            _ => (None, None),
        };
        let position = system.scope.placement.position_of(b"0").unwrap().or(named);
        let tried = job.tried.map(|position| position as i64).collect();
        let mut change = Change { key: Bytes::new(), value, expires_at: None, position, tried };
        let Ok(sent) = change.records(attempt.map.view, &attempt.found.to_vec(), version, 0) else {
            return;
        };

        let (mut records, mut unreached) = (Records::default(), Set::EMPTY);
        for record in sent {
            records.0[record.position as usize] = Some(Stored::of(&record));
            unreached |= attempt.map.writers[record.position as usize].unwrap();
        }
        job.time = version.time as u8;
        job.tried = change.tried.iter().map(|&position| position as usize).collect();
        job.attempt = Some(Attempt { stage: stage(records), unreached, highest: None, ..attempt });
        self.proceed(system, router);
    }
}

/// Those of `records` that go to `node`.
fn addressed(map: Map, node: usize, records: Records) -> Records {
    let goes_there = |&position: &usize| map.writers[position].is_some_and(|nodes| nodes.has(node));
    records.only((0..POSITIONS).filter(goes_there).collect())
}
