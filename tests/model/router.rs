//! A router: carries the messages of its client's lookups and writes, one at a time.

use shardmap::engine::{
    clock::Now,
    protocol::{
        Refusal,
        node::{Caller, Origin, Rejected},
        replication::Route,
    },
    record::Version,
    status::Step,
};

use crate::{
    clock::{Clock, START},
    controller::Map,
    landmarks::Landmark,
    leases::Stream,
    machines::{
        lookup::{Looking, found},
        reconciler::Serving,
        write::{Input, Machine, Output},
    },
    replication::writes::{Answer, Sent},
    scope::{NODES, POSITIONS, ROUTERS, Request, Sabotage},
    set::Set,
    store::{Records, Stored},
    world::{Action, System, World},
};

/// Even clocks that are right differ a little, by these microseconds.
const LEADS: [u8; ROUTERS] = [1, 40];
/// A write reaches its deadline if it needs more checks than this. Else two could race for ever.
const MAX_CHECKS: u8 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Router {
    /// The view that it follows filters under. A router that follows none has no memory here: each
    /// of its tries may use any status that was ever published.
    pub view: Option<Map>,
    pub streams: [Option<Stream>; 3],
    /// How many of its client's requests are over.
    pub served: u8,
    pub job: Option<Job>,
}

/// A request under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    request: Request,
    /// The tick at which it began.
    pub began: u8,
    /// For a write, those that were over when it began. For a read, those it may return.
    writes: Set,
    /// A read has none.
    machine: Option<Machine>,
    /// The change as it was last sent.
    sent: Option<Stored>,
    attempt: Option<Attempt>,
    /// With replication, the map and sequence of the last try. A router's view never goes back.
    routed_by: (u8, u64),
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
    /// The highest version that a holder has named.
    highest: Option<Version>,
    checks: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    /// It is about to look again, and to survey these positions.
    Choose(Set),
    LookUp(Looking),
    Send(Records),
}

impl World {
    pub fn router_actions(&self, system: &System, router: usize, actions: &mut Vec<Action>) {
        let own = &self.routers[router];
        let Some(&request) = system.scope.requests[router].get(own.served as usize) else { return };
        if let Some(attempt) = own.job.and_then(|job| job.attempt) {
            if let Stage::Choose(surveyed) = attempt.stage {
                return self.choices(system, router, attempt.map, surveyed, actions);
            }
            let reachable = attempt.unreached.filter(|&node| match attempt.stage {
                Stage::Send(records) => self.admits_write(system, self.sent(router, node, records)),
                _ if request != Request::Get && self.holds_writes(node) => false,
                _ => self.answers(system, node, attempt.map),
            });
            actions.extend(reachable.map(|node| Action::Deliver { router, node }));
            // A lookup that is late has no effect, so it only matters as the end of a write.
            let late = match attempt.stage {
                _ if self.budget.failures == 0 => 0,
                Stage::LookUp(_) => usize::from(attempt.checks > 0),
                _ => NODES.len(),
            };
            let leading = attempt.unanswered.filter(|_| attempt.map.view.is_replicated());
            let late = attempt.unreached.chain(leading).take(late);
            actions.extend(late.map(|late| Action::TimeOut { router, late }));
            return;
        }
        if own.job.is_some() {
            if self.budget.failures == 0 {
                return;
            }
            actions.push(Action::GiveUp { router });
        }

        for &map in if own.view.is_some() { own.view.as_slice() } else { &self.history } {
            if own.job.is_some_and(|job| (map.uid, map.status.sequence) < job.routed_by) {
                continue;
            }
            // A try that no node would admit has no effect.
            let is_heard =
                |nodes: Set| nodes.into_iter().any(|node| self.admits(system, node, map));
            let ruled_out = self.ruled_out(router);
            if ruled_out.is_empty() && !is_heard((0..NODES.len()).collect()) {
                continue;
            }
            if system.scope.placement.uses_filters()
                || matches!(request, Request::Get | Request::Delete)
            {
                let survey = (request != Request::Get).then_some(Set::EMPTY);
                let choices = system.targets(map, ruled_out, survey).iter().copied();
                let choices = choices.filter(|&ask| ask.is_empty() || is_heard(ask));
                actions.extend(choices.map(|ask| Action::Try { router, request, map, ask }));
            } else if map.writers[0].is_some_and(is_heard) {
                actions.push(Action::Try { router, request, map, ask: Set::EMPTY });
            }
        }
    }

    /// Filters speak only for the view that the router has now.
    fn choices(
        &self,
        system: &System,
        router: usize,
        map: Map,
        surveyed: Set,
        actions: &mut Vec<Action>,
    ) {
        let has_filters = self.routers[router].view == Some(map);
        let ruled_out = if has_filters { self.ruled_out(router) } else { Set::EMPTY };
        let choices = system.targets(map, ruled_out, Some(surveyed));
        actions.extend(choices.iter().map(|&ask| Action::Ask { router, ask }));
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
            None => self.begin(system, router, request),
        };
        if system.scope.has_replication() {
            job.routed_by = (map.uid, map.status.sequence);
            if !map.view.is_replicated() && request != Request::Get {
                self.sent_directly |= Set::of(self.write_number(router));
            }
        }
        let lookup = system.start_lookup(ask, request != Request::Get);
        job.attempt = Some(Attempt::new(map, Stage::LookUp(lookup), ask, 0));
        self.routers[router].job = Some(job);
        if request != Request::Get {
            self.advance(system, router, Input::Start);
        }
    }

    pub fn ask(&mut self, system: &System, router: usize, ask: Set) {
        let attempt = self.attempt(router).unwrap();
        (attempt.stage, attempt.unreached) = (Stage::LookUp(system.start_lookup(ask, true)), ask);
    }

    fn begin(&mut self, system: &System, router: usize, request: Request) -> Job {
        let (writes, machine) = if request == Request::Get {
            (self.ledger.readable, None)
        } else {
            let write = self.write_number(router);
            let expires = matches!(request, Request::Expiring(_));
            self.ledger.begin(write, request == Request::Delete, expires);
            self.reads().for_each(|read| read.writes |= Set::of(write));
            let (now, lead) =
                (self.router_time(system, router), LEADS[router] + self.routers[router].served);
            (self.ledger.over, Some(system.new_write(request, write, now, lead)))
        };
        Job {
            request,
            began: self.tick,
            writes,
            machine,
            sent: None,
            attempt: None,
            routed_by: (0, 0),
        }
    }

    fn router_time(&self, system: &System, router: usize) -> Now {
        let mut now = self.now(system, Clock::Router(router as u8));
        // The model has two positions, so it has two seconds to give to a new key.
        now.likeliest = 1000 * u64::from(self.tick > START);
        now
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

    pub fn is_under_way(&self, write: usize) -> bool {
        (0..ROUTERS).any(|it| self.routers[it].job.is_some() && self.write_number(it) == write)
    }

    fn attempt(&mut self, router: usize) -> Option<&mut Attempt> {
        self.routers[router].job.as_mut()?.attempt.as_mut()
    }

    pub fn deliver(&mut self, system: &System, router: usize, node: usize) {
        let held = self.nodes[node].disk.records;
        let attempt = self.attempt(router).unwrap();
        attempt.unreached -= Set::of(node);
        if let Stage::Send(records) = attempt.stage
            && attempt.map.view.is_replicated()
        {
            attempt.unanswered |= Set::of(node);
            self.lead(system, self.sent(router, node, records), Some(router as u8));
        } else if let Stage::Send(records) = attempt.stage {
            let records = addressed(attempt.map, node, records);
            let named = held.only(records.positions()).0.into_iter().chain(records.0).flatten();
            attempt.highest = attempt.highest.max(named.map(Stored::version).max());
            attempt.unanswered |= Set::of(node);
            self.put(system, node, Origin::Write(router as u64), records);
            system.reached.mark_if(Landmark::Held, self.nodes[node].filters.holds.has(router));
        } else if let Stage::LookUp(lookup) = &mut attempt.stage {
            *lookup = system.reply(*lookup, attempt.map, node, Some(held));
        }
    }

    pub fn time_out(&mut self, system: &System, router: usize, late: usize) {
        let attempt = *self.attempt(router).unwrap();
        if let Stage::Send(records) = attempt.stage {
            if attempt.unreached.has(late) {
                self.set_stray(Some(self.sent(router, late, records)));
            }
            self.doubt(system, router);
        }
        self.routers[router].job.as_mut().unwrap().attempt = None;
        self.hang_up(router);
    }

    /// What the round under way has for `node`.
    fn sent(&self, router: usize, node: usize, records: Records) -> Sent {
        let job = self.routers[router].job.unwrap();
        let map = job.attempt.unwrap().map;
        let (route, write) = (job.machine.unwrap().route(map.view), self.write_number(router));
        Sent { map, node, records: addressed(map, node, records), route, write, began: job.began }
    }

    fn doubt(&mut self, system: &System, router: usize) {
        let job = self.routers[router].job.as_mut().unwrap();
        if job.attempt.is_some_and(|attempt| attempt.map.view.is_replicated()) {
            job.machine = job.machine.map(|machine| system.doubt(machine));
        }
    }

    /// Its primaries go on with the write.
    fn hang_up(&mut self, router: usize) {
        for relay in self.relays.iter_mut().flatten() {
            relay.caller.take_if(|caller| usize::from(*caller) == router);
        }
    }

    pub fn hear_primary(&mut self, system: &System, router: usize, node: usize, answer: Answer) {
        let job = self.routers[router].job.as_mut().unwrap();
        let attempt = job.attempt.as_mut().unwrap();
        attempt.unanswered -= Set::of(node);
        match answer {
            Answer::Held(highest, ordered) => {
                attempt.highest = attempt.highest.max(highest);
                if let Some(ordered) = ordered {
                    job.sent = job
                        .sent
                        .and_then(|own| Some(ordered).filter(|it| it.write() == own.write()));
                }
            }
            Answer::Failed => {
                attempt.has_failed = true;
                self.doubt(system, router);
            }
            Answer::OutcomeUnknown => {
                system.reached.mark(Landmark::OutcomeUnknown);
                self.end_job(router);
            }
        }
    }

    pub fn admits_write(
        &self,
        system: &System,
        Sent { map, node, records, route, .. }: Sent,
    ) -> bool {
        let positions = || records.positions().map(|it| it as i64);
        let takes = |Serving { admission, map: own }: Serving| {
            // The fence has been passed, or a sabotage has let the write through.
            let mut fence = map.fences[node].unwrap();
            fence.sequence = fence.sequence.max(own.status.sequence);
            let writers = map.view.all_writers(positions());
            admission.admit_write(fence, route, positions(), &writers).is_ok()
        };
        let is_unchecked = [Sabotage::WritesAheadOfStrike, Sabotage::LaterSequenceIsSafe];
        self.admits(system, node, map)
            && (route == Route::Direct || self.can_lead(node))
            && (is_unchecked.into_iter().any(|it| system.is_sabotaged(it))
                || self.nodes[node].serving.is_some_and(takes))
    }

    pub fn end_job(&mut self, router: usize) {
        let write = self.write_number(router);
        let own = &mut self.routers[router];
        let was_write = own.job.take().is_some_and(|job| job.request != Request::Get);
        own.served += 1;
        self.hang_up(router);
        if was_write {
            self.note_if_over(write);
        }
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
        if matches!(attempt.stage, Stage::Choose(_)) {
            return;
        }
        let is_refused = |&node: &usize| {
            let admission = self.admission(system, node, Caller::Router, &attempt.map.fences);
            matches!(admission, Some(Err(Rejected::Refused(Refusal::Stale | Refusal::OtherStore))))
        };
        let refused: Set = attempt.unreached.filter(is_refused).collect();
        system.reached.mark_if(Landmark::Fenced, !refused.is_empty());
        if let Stage::LookUp(lookup) = &mut attempt.stage {
            // The other replies can change nothing, so they may as well fail too.
            for node in attempt.unreached.filter(|_| !refused.is_empty()) {
                *lookup = system.reply(*lookup, attempt.map, node, None);
            }
            if !lookup.is_done() {
                return;
            }
            attempt.has_failed = found(*lookup).is_none();
            attempt.unreached = Set::EMPTY;
        } else {
            attempt.unreached -= refused;
            attempt.has_failed |= !refused.is_empty();
        }
        let waits = !system.is_sabotaged(Sabotage::NoWaitForSubscribers);
        let is_held = |&node: &usize| {
            attempt.map.view.is_replicated() || waits && self.nodes[node].filters.holds.has(router)
        };
        attempt.unanswered = attempt.unanswered.filter(is_held).collect();

        let has_ended = attempt.has_failed && attempt.unreached.is_empty();
        if has_ended {
            self.hang_up(router);
        }
        let job = self.routers[router].job.as_mut().unwrap();
        job.attempt = (!has_ended).then_some(attempt);
        if attempt.has_failed || !attempt.unreached.is_empty() || !attempt.unanswered.is_empty() {
            return;
        }
        let input = match (job.request, attempt.stage) {
            (Request::Get, Stage::LookUp(lookup)) => {
                let (writes, mut records) = (job.writes, Records::default());
                found(lookup).unwrap().chunks(1).for_each(|one| records.merge(Records::of(one)));
                let answer = records.read(self.router_time(system, router).earliest);
                self.misread |= !self.ledger.allows(writes, answer);
                return self.end_job(router);
            }
            (_, Stage::LookUp(lookup)) => Input::Found(lookup),
            (_, Stage::Send(_)) if system.is_sabotaged(Sabotage::NoOutbidding) => Input::Held(None),
            (_, Stage::Send(records))
                if system.is_sabotaged(Sabotage::IntentUnverified) && job.is_intent(records) =>
            {
                Input::Held(None)
            }
            _ => Input::Held(attempt.highest),
        };
        self.advance(system, router, input);
    }

    /// Hands the outcome of a round to the engine, and begins the next.
    fn advance(&mut self, system: &System, router: usize, input: Input) {
        let (write, now) = (self.write_number(router), self.router_time(system, router));
        let job = self.routers[router].job.as_mut().unwrap();
        let Attempt { map, stage, checks, .. } = job.attempt.unwrap();
        let (machine, output) = system.step(job.machine.unwrap(), map, input, now);
        job.machine = Some(machine);
        let change_in =
            |records: Records| records.0.into_iter().flatten().find(|r| r.is_change_of(write));
        let has_sent = matches!(stage, Stage::Send(records) if change_in(records).is_some());

        match output {
            // The nodes of the first lookup were chosen with the try.
            Output::LookUp { .. } if input == Input::Start => {}
            Output::LookUp { .. } if has_sent && checks == MAX_CHECKS => self.end_job(router),
            Output::LookUp { survey } if !(has_sent && system.is_sabotaged(Sabotage::NoCheck)) => {
                let is_skipped = !has_sent && system.is_sabotaged(Sabotage::NoSurvey);
                let survey = if is_skipped { Set::EMPTY } else { survey };
                system.reached.mark_if(Landmark::Surveyed, !has_sent && !survey.is_empty());
                let checks = checks + u8::from(has_sent);
                job.attempt = Some(Attempt::new(map, Stage::Choose(survey), Set::EMPTY, checks));
            }
            Output::LookUp { .. } | Output::Done => {
                // A router that was a step ahead may have left a failed write on a target alone, which
                // this one does not write to yet.
                let knows_all = map.status.step() != Some(Step::Planned);
                let is_settled = |&other: &usize| knows_all || self.ledger.acknowledged.has(other);
                let settled = job.writes.filter(is_settled).collect();
                self.ledger.acknowledge(write, settled, job.sent);
                system.reached.mark(Landmark::Acknowledged);
                self.end_job(router);
            }
            Output::Send(records) if records.positions().any(|at| map.writers[at].is_none()) => {
                job.attempt = None
            }
            Output::Send(records) => {
                if system.is_sabotaged(Sabotage::NoIntent) && job.is_intent(records) {
                    return self.advance(system, router, Input::Held(None));
                }
                system.reached.mark_if(Landmark::Outbid, has_sent);
                job.sent = change_in(records).or(job.sent);
                let nodes = records.positions().flat_map(|at| map.writers[at].unwrap()).collect();
                job.attempt = Some(Attempt::new(map, Stage::Send(records), nodes, checks));
                self.proceed(system, router);
            }
            Output::NeedsPosition => (job.attempt, self.unplaced) = (None, true),
            Output::Unroutable => job.attempt = None,
        }
    }
}

impl Job {
    fn is_intent(&self, records: Records) -> bool {
        self.request != Request::Delete && !records.0.iter().flatten().any(|it| it.has_value)
    }
}

impl Attempt {
    fn new(map: Map, stage: Stage, unreached: Set, checks: u8) -> Self {
        Self {
            map,
            stage,
            unreached,
            unanswered: Set::EMPTY,
            has_failed: false,
            highest: None,
            checks,
        }
    }
}

/// Those of `records` that go to `node`.
fn addressed(map: Map, node: usize, records: Records) -> Records {
    let goes_there = |&position: &usize| map.writers[position].is_some_and(|nodes| nodes.has(node));
    records.only((0..POSITIONS).filter(goes_there).collect())
}
