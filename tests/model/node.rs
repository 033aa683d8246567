//! A node: what `src/node` does around the engine's decisions, one atomic step at a time.

use shardmap::engine::protocol::{Refusal, Standing};

use crate::{
    controller::{Claim, Map, Report, STORES, state_of},
    published::UIDS,
    scope::{NODES, POSITIONS, Sabotage},
    set::Set,
    store::Records,
    world::{Action, System, World},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub disk: Disk,
    pub phase: Phase,
    /// The ranges that it has filters over.
    pub filters: Set,
    /// Those of them whose filter has the key.
    pub matches: Set,
    /// The positions that it has copied under this sequence.
    pub copied: Set,
    /// A position, and what was fetched of it and is not stored yet.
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
    pub finished: bool,
    pub records: Records,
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

impl System {
    fn standing(&self, node: usize, disk: Disk, map: Map) -> Standing {
        self.standings.get((node, disk.store, disk.state, map), |_| {
            let (store, uid) = (STORES[node][disk.store as usize], UIDS[map.uid as usize]);
            let state = disk.state.map(|own| state_of(node, own));
            Standing::of(NODES[node], store, state.as_ref(), uid, map.status)
        })
    }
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
        let is_behind = || system.standing(node, own.disk, previous) == Standing::Behind;
        if previous != self.api.map
            && previous.uid == self.api.map.uid
            && (own.phase == Phase::Starting || own.phase == Phase::Serving && is_behind())
        {
            actions.push(Action::See { node, map: previous });
        }

        let Some(map) = self.serving(node).filter(|_| !own.disk.finished) else { return };
        let task = map.tasks[node];
        match task.copies().find(|&position| !own.copied.has(position)) {
            Some(position) if own.page.is_none() => {
                let sources =
                    task.copy_from[position].filter(|&from| self.admits(system, from, map));
                actions.extend(sources.map(|from| Action::Fetch { node, position, from }));
            }
            _ => actions.push(Action::Work { node }),
        }
    }

    fn is_news(&self, system: &System, node: usize, map: Map) -> bool {
        let own = &self.nodes[node];
        match system.standing(node, own.disk, map) {
            Standing::Current => own.phase != Phase::Serving,
            Standing::Behind => true,
            standing => own.phase != stopped(own.disk, map, standing),
        }
    }

    /// The status that a node serves under.
    pub fn serving(&self, node: usize) -> Option<Map> {
        let own = &self.nodes[node];
        if matches!(own.phase, Phase::Serving) { own.disk.state } else { None }
    }

    /// What a node makes of a request routed by `map`, unless it serves nothing.
    pub fn fence(&self, system: &System, node: usize, map: Map) -> Option<Result<(), Refusal>> {
        let store = STORES[node][self.nodes[node].disk.store as usize];
        Some(match self.serving(node)?.view.admit(store, map.fences[node]?) {
            Err(Refusal::Stale) if system.is_sabotaged(Sabotage::NoFence) => Ok(()),
            verdict => verdict,
        })
    }

    pub fn admits(&self, system: &System, node: usize, map: Map) -> bool {
        matches!(self.fence(system, node, map), Some(Ok(())))
    }

    /// Stores a status, moves the fence, announces the sequence and builds the filters.
    pub fn see(&mut self, system: &System, node: usize, map: Map) {
        let own = &mut self.nodes[node];
        (own.copied, own.page, own.doomed) = (Set::EMPTY, None, None);
        let map = match system.standing(node, own.disk, map) {
            Standing::Current => own.disk.state.unwrap(),
            Standing::Behind => {
                let task = map.tasks[node];
                own.disk.finished = task.clear.is_empty() && task.copies().is_empty();
                *own.disk.state.insert(map)
            }
            standing => {
                own.phase = stopped(own.disk, map, standing);
                (own.filters, own.matches) = (Set::EMPTY, Set::EMPTY);
                return self.close_feeds(node);
            }
        };
        own.phase = Phase::Serving;
        let kept = |range: usize| own.filters.has(range);
        let has_key = |&range: &usize| match kept(range) {
            true => own.matches.has(range),
            false => own.disk.records.ranges().has(range),
        };
        own.matches = map.filters[node].filter(has_key).collect();
        own.filters = map.filters[node];

        let fresh = Report { uid: map.uid, store: own.disk.store, sequence: 0, claim: None };
        let last = self.api.reports[node]
            .filter(|last| (last.uid, last.store) == (fresh.uid, fresh.store));
        self.api.reports[node] = Some(Report { claim: None, ..last.unwrap_or(fresh) });
        self.announce(node, map);
    }

    pub fn fetch(&mut self, node: usize, position: usize, from: usize) {
        let page = self.nodes[from].disk.records.only(Set::of(position));
        self.nodes[node].page = Some((position as u8, page));
    }

    /// Stores the page that it has fetched, or clears what it must.
    pub fn work(&mut self, system: &System, node: usize) {
        let own = &mut self.nodes[node];
        let task = own.disk.state.unwrap().tasks[node];
        let kept = (0..POSITIONS).filter(|&position| !task.clear.has(position)).collect();
        own.disk.records = own.disk.records.only(kept);
        let page = own.page.take();
        page.inspect(|&(position, _)| own.copied |= Set::of(position.into()));
        if own.copied == task.copies() {
            (own.disk.finished, own.copied) = (true, Set::EMPTY);
        }
        match page {
            Some((_, records)) if system.is_sabotaged(Sabotage::CopiesSkipFilters) => {
                own.disk.records.merge(records);
            }
            Some((_, records)) => self.put(node, records),
            None => {}
        }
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
        let report = match (own.phase, own.disk.state) {
            (Phase::Stopped(report), _) => report,
            (Phase::Serving, Some(map)) if own.disk.finished => {
                let sequence = map.status.sequence as u16;
                Report { uid: map.uid, store: own.disk.store, sequence, claim: None }
            }
            _ => return,
        };
        if self.api.reports[node] != Some(report) && self.has_settled(system, node, true) {
            self.api.reports[node] = Some(report);
        }
    }

    pub fn restart(&mut self, system: &System, node: usize) {
        let mut disk = self.nodes[node].disk;
        disk.finished &= !system.is_sabotaged(Sabotage::DutyRepeated);
        let has_earlier_leases = disk.state.is_some()
            && system.scope.subscribers > 0
            && !system.is_sabotaged(Sabotage::NoWaitAfterRestart);
        self.nodes[node] = Node { disk, has_earlier_leases, ..Node::default() };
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
        self.api.declared_lost[node] = Some(self.nodes[node].disk.store);
        self.wipe(system, node);
        self.nodes[node].phase = Phase::Gone;
    }
}

fn stopped(disk: Disk, map: Map, standing: Standing) -> Phase {
    let claim = Claim { state: disk.state, agrees: standing == Standing::Witness };
    let claim = (standing != Standing::WrongStore).then_some(claim);
    Phase::Stopped(Report { uid: map.uid, store: disk.store, sequence: 0, claim })
}
