//! A node: what `src/node` does around the engine's decisions, one atomic step at a time.

use shardmap::engine::{
    custody::Stance,
    protocol::{Refusal, Standing},
};

use crate::{
    controller::{Claim, Map, Report},
    custody::{Event, Kept, Verdict},
    published::Task,
    scope::{POSITIONS, Sabotage},
    set::Set,
    store::Records,
    world::{Action, System, World},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub disk: Disk,
    /// A disk that is not mounted.
    pub spare: Option<Disk>,
    pub phase: Phase,
    /// Absent until it has opened its store.
    pub custody: Option<Kept>,
    /// Whether its member has the watermark of this process.
    pub has_begun: bool,
    /// The status under which it is to empty its quarantined store.
    pub emptying: Option<Map>,
    /// The ranges that it has filters over.
    pub filters: Set,
    /// Those of them whose filter has the key.
    pub matches: Set,
    /// The parts of its [`Task`] that it has done under this sequence.
    pub done: Set,
    /// One of those parts, and what was fetched of it and is not stored yet.
    pub page: Option<(u8, Records)>,
    /// Whether leases that an earlier process granted may still run.
    pub has_earlier_leases: bool,
    /// A dead record that it is about to purge.
    pub doomed: Option<Records>,
}

/// What a restart keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Disk {
    pub store: u8,
    pub state: Option<Map>,
    /// Has the state as it was last saved.
    pub saved: Option<Kept>,
    pub finished: bool,
    pub records: Records,
}

impl Disk {
    /// Sets the ids of spare disks apart from those of wiped ones.
    pub const SPARE: u8 = 10;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Phase {
    /// It has not read the map yet.
    #[default]
    Starting,
    Serving,
    /// It serves nothing, and reports this once no lease that it granted is running.
    Stopped(Report),
    /// It is lost with its store.
    Gone,
}

impl World {
    pub fn node_actions(&self, system: &System, node: usize, actions: &mut Vec<Action>) {
        let own = &self.nodes[node];
        if own.phase == Phase::Gone {
            return actions.push(Action::Replace { node });
        }
        if self.is_news(system, node, self.api.map) {
            actions.push(Action::See { node, map: self.api.map });
        }
        // A watch that lags delivers the status before the latest, but goes back only in a restart.
        let previous = self.previous;
        let is_behind = || self.verdict(system, node, previous).is_saved;
        if previous != self.api.map
            && previous.uid == self.api.map.uid
            && (own.phase == Phase::Starting || own.phase == Phase::Serving && is_behind())
        {
            actions.push(Action::See { node, map: previous });
        }
        if own.emptying.is_some_and(|map| self.may_delete(system, node, map, Set::ALL)) {
            actions.push(Action::Empty { node });
        }

        let Some(map) = self.serving(node).filter(|_| !own.disk.finished) else { return };
        let task = map.tasks[node];
        match task.parts().find(|&part| !own.done.has(part)) {
            Some(Task::CLEAR) if !self.may_delete(system, node, map, task.clear) => {}
            Some(part) if part != Task::CLEAR && own.page.is_none() => {
                let sources =
                    task.copy_from[part].filter(|&from| self.admits_scan(system, from, map));
                actions.extend(sources.map(|from| Action::Fetch { node, part, from }));
            }
            _ => actions.push(Action::Work { node }),
        }
    }

    /// Whether a keeper answers for each of `positions` at which the node has a record.
    fn may_delete(&self, system: &System, node: usize, map: Map, positions: Set) -> bool {
        self.nodes[node].disk.records.only(positions).positions().all(|position| {
            let keepers = map.keepers[node][position];
            keepers.is_none_or(|mut keepers| keepers.any(|it| self.admits_scan(system, it, map)))
        })
    }

    fn verdict(&self, system: &System, node: usize, map: Map) -> Verdict {
        let own = &self.nodes[node];
        let open = || system.open(node, own.disk, self.watermarks[node], self.budget.swaps);
        let custody = own.custody.unwrap_or_else(open);
        system.verdict(custody, map, self.api.layout, own.disk.records.positions())
    }

    fn is_news(&self, system: &System, node: usize, map: Map) -> bool {
        let (own, verdict) = (&self.nodes[node], self.verdict(system, node, map));
        match verdict.stance {
            Stance::Trusted(Standing::Current) => verdict.is_saved || own.phase != Phase::Serving,
            _ => {
                let emptying = verdict.may_clear.then_some(map);
                (own.phase, own.emptying) != (stopped(system, own.disk, map, verdict), emptying)
            }
        }
    }

    /// The status that a node serves under.
    pub fn serving(&self, node: usize) -> Option<Map> {
        let own = &self.nodes[node];
        if matches!(own.phase, Phase::Serving) { own.disk.state } else { None }
    }

    /// What a node makes of a router's request routed by `map`, unless it serves no router.
    pub fn fence(&self, system: &System, node: usize, map: Map) -> Option<Result<(), Refusal>> {
        self.fence_scan(system, node, map)
            .filter(|_| !self.serving(node).unwrap().merging.has(node))
    }

    fn fence_scan(&self, system: &System, node: usize, map: Map) -> Option<Result<(), Refusal>> {
        let (serving, custody) = (self.serving(node)?, self.nodes[node].custody?);
        Some(match serving.view.admit(custody.store_id(), map.fences[node]?) {
            Err(Refusal::Stale) if system.is_sabotaged(Sabotage::NoFence) => Ok(()),
            verdict => verdict,
        })
    }

    pub fn admits(&self, system: &System, node: usize, map: Map) -> bool {
        matches!(self.fence(system, node, map), Some(Ok(())))
    }

    fn admits_scan(&self, system: &System, node: usize, map: Map) -> bool {
        matches!(self.fence_scan(system, node, map), Some(Ok(())))
    }

    /// Stores a status, moves the fence, announces the sequence and builds the filters.
    pub fn see(&mut self, system: &System, node: usize, map: Map) {
        let verdict = self.verdict(system, node, map);
        let own = &mut self.nodes[node];
        (own.done, own.page, own.doomed) = (Set::EMPTY, None, None);
        own.has_begun &=
            own.custody.is_some_and(|was| was.store_id() == verdict.custody.store_id());
        (own.custody, own.emptying) = (Some(verdict.custody), verdict.may_clear.then_some(map));
        if verdict.stance != Stance::Trusted(Standing::Current) {
            own.phase = stopped(system, own.disk, map, verdict);
            (own.filters, own.matches) = (Set::EMPTY, Set::EMPTY);
            return self.close_feeds(node);
        }
        if verdict.is_saved {
            (own.disk.state, own.disk.saved) = (Some(map), own.custody);
            own.disk.finished = map.tasks[node].parts().next().is_none();
        }
        if !own.has_begun && system.scope.budget.swaps > 0 {
            own.custody = Some(system.after(verdict.custody, Event::Starts));
            (own.disk.saved, self.watermarks[node], own.has_begun) =
                (own.custody, own.custody, true);
        }
        let map = own.disk.state.unwrap();
        own.phase = Phase::Serving;
        let kept = |range: usize| own.filters.has(range);
        let has_key = |&range: &usize| match kept(range) {
            true => own.matches.has(range),
            false => own.disk.records.ranges().has(range),
        };
        own.matches = map.filters[node].filter(has_key).collect();
        own.filters = map.filters[node];

        let fresh = Report::new(map.uid, system.id(verdict.custody.store_id()), 0);
        let last = self.api.reports[node]
            .filter(|last| (last.uid, last.store) == (fresh.uid, fresh.store));
        self.api.reports[node] = Some(Report { sequence: last.unwrap_or(fresh).sequence, ..fresh });
        self.announce(node, map);
    }

    pub fn fetch(&mut self, node: usize, part: usize, from: usize) {
        let page = self.nodes[from].disk.records.only(Set::of(part % POSITIONS));
        self.nodes[node].page = Some((part as u8, page));
    }

    /// Stores the page that it has fetched, or clears what it must.
    pub fn work(&mut self, system: &System, node: usize) {
        let own = &mut self.nodes[node];
        let (task, page) = (own.disk.state.unwrap().tasks[node], own.page.take());
        if page.is_none() {
            let kept = (0..POSITIONS).filter(|&position| !task.clear.has(position)).collect();
            own.disk.records = own.disk.records.only(kept);
        }
        own.done |= Set::of(page.map_or(Task::CLEAR, |(part, _)| part.into()));
        if task.parts().all(|part| own.done.has(part)) {
            own.custody = own.custody.map(|custody| system.after(custody, Event::Finishes));
            (own.disk.finished, own.disk.saved, own.done) = (true, own.custody, Set::EMPTY);
        }
        match page {
            Some((_, records)) if system.is_sabotaged(Sabotage::CopiesSkipFilters) => {
                own.disk.records.merge(records);
            }
            Some((_, records)) => self.put(node, records),
            None => {}
        }
    }

    /// Empties a quarantined store. The node goes on as a new one when it next reads the map.
    pub fn empty(&mut self, system: &System, node: usize) {
        let own = &mut self.nodes[node];
        (own.disk.records, own.emptying, own.has_begun) = (Records::default(), None, false);
        own.custody = own.custody.map(|custody| system.after(custody, Event::IsEmptied));
    }

    pub fn put(&mut self, node: usize, records: Records) {
        let own = &mut self.nodes[node];
        own.disk.records.merge(records);
        own.matches |= records.ranges().filter(|&range| own.filters.has(range)).collect();
        self.send_inserts(node, records.ranges());
    }

    /// Reporting at the first chance loses nothing, because the controller may take its time.
    pub fn report(&mut self, system: &System, node: usize) {
        let own = &self.nodes[node];
        let last = self.api.reports[node];
        let survives = self.api.map.status.latest_loss().is_some();
        let report = match (own.phase, own.disk.state.zip(own.custody)) {
            (Phase::Stopped(report), _) => report,
            (Phase::Serving, Some((map, custody))) => {
                let is_done = own.disk.finished && self.has_settled(system, node, true);
                let sequence = map.status.sequence as u16;
                let report = match last {
                    Some(last)
                        if last.uid == map.uid && (!is_done || last.sequence == sequence) =>
                    {
                        last
                    }
                    _ if !is_done => return,
                    _ => Report::new(map.uid, system.id(custody.store_id()), sequence),
                };
                self.api.reports[node] = Some(Report { survives, ..report });
                return;
            }
            _ => return,
        };
        if last != Some(report) && self.has_settled(system, node, true) {
            self.api.reports[node] = Some(report);
        }
    }

    pub fn restart(&mut self, system: &System, node: usize) {
        let Node { mut disk, spare, .. } = self.nodes[node];
        disk.finished &= !system.is_sabotaged(Sabotage::DutyRepeated);
        let has_earlier_leases = disk.state.is_some()
            && system.scope.subscribers > 0
            && !system.is_sabotaged(Sabotage::NoWaitAfterRestart);
        self.nodes[node] = Node { disk, spare, has_earlier_leases, ..Node::default() };
        self.orphan_feeds(node);
        self.drop_replies(node);
    }

    /// Gives a node an empty store.
    pub fn wipe(&mut self, system: &System, node: usize) {
        let disk = &mut self.nodes[node].disk;
        *disk = Disk { store: disk.store + 1, ..Disk::default() };
        self.restart(system, node);
    }

    /// The node dies with its store, and a person says so.
    pub fn lose(&mut self, system: &System, node: usize) {
        self.api.declared_lost[node] = self.nodes[node].custody.map(|it| system.id(it.store_id()));
        self.wipe(system, node);
        self.nodes[node].phase = Phase::Gone;
    }
}

fn stopped(system: &System, disk: Disk, map: Map, verdict: Verdict) -> Phase {
    let Verdict { custody, stance, quarantine, .. } = verdict;
    let agrees = stance == Stance::Trusted(Standing::Witness);
    let claims = agrees || stance == Stance::Trusted(Standing::Estranged);
    let state = disk.state.filter(|_| custody.state().is_some());
    let report = Report::new(map.uid, system.id(custody.store_id()), 0);
    Phase::Stopped(Report {
        claim: claims.then_some(Claim { state, agrees }),
        quarantine,
        ..report
    })
}
