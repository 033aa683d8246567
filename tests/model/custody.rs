//! Nodes start on the wrong disk or an old copy, and a person recovers what is there.

use shardmap::engine::{
    SpanSet,
    custody::{Clearance, Custody, Evidence, Stance},
    migration::Proposal,
    protocol::Standing,
    status::{Quarantine, Watermark},
};

use crate::{
    controller::{Api, Id, Map},
    memo::Interned,
    node::{Disk, Phase},
    published::UIDS,
    scope::{NODES, POSITIONS, Sabotage},
    set::Set,
    world::{Action, System, World},
};

/// What a node's process makes of its store.
pub type Kept = Interned<Custody>;

/// What a node comes to when it reads a status.
#[derive(Clone, Copy)]
pub struct Verdict {
    pub custody: Kept,
    pub stance: Stance,
    /// Whether it has saved the status, which is new to it.
    pub is_saved: bool,
    pub quarantine: Option<Interned<Quarantine>>,
    /// Whether it may empty its store, once the keepers have answered.
    pub may_clear: bool,
}

/// What changes a [`Custody`], beside a status.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Event {
    Starts,
    Finishes,
    Stops,
    IsEmptied,
}

impl System {
    pub fn id(&self, id: &str) -> Id {
        self.ids.get(id.to_owned(), |id| Interned::new(id.clone()))
    }

    fn keep(&self, custody: Custody) -> Kept {
        self.custodies.get(custody, |custody| Interned::new(custody.clone()))
    }

    pub fn open(&self, node: usize, disk: Disk, watermark: Option<Kept>, swaps: u8) -> Kept {
        let watermark = watermark.filter(|_| !self.is_sabotaged(Sabotage::NoWatermark));
        let watermark: Option<Watermark> = watermark.map(|then| then.watermark(None));
        self.openings.get((node, disk.store, disk.saved, watermark, swaps), |(.., watermark, _)| {
            let mut found = Evidence::default();
            found.store_id = format!("{}{}", NODES[node], disk.store);
            found.state = disk.saved.and_then(|saved| saved.state().cloned());
            self.keep(Custody::new(NODES[node], found, watermark.as_ref(), &swaps.to_string()))
        })
    }

    pub fn after(&self, custody: Kept, event: Event) -> Kept {
        // Epochs tell apart states that are alike unless a disk is swapped.
        if matches!(event, Event::Starts | Event::Stops) && self.scope.budget.swaps == 0 {
            return custody;
        }
        self.events.get((custody, event), |_| {
            let mut custody = Custody::clone(&custody);
            let state = match event {
                Event::Starts | Event::Stops => custody.next_epoch(event == Event::Stops),
                Event::Finishes => custody.finished(),
                Event::IsEmptied => {
                    custody.start_afresh();
                    None
                }
            };
            state.into_iter().for_each(|state| custody.saved(state));
            self.keep(custody)
        })
    }

    /// For a store with records at `positions`, under the spec with this index.
    pub fn verdict(&self, custody: Kept, map: Map, layout: u8, positions: Set) -> Verdict {
        self.verdicts.get((custody, map, layout, positions), |_| {
            let (uid, status, spec) =
                (UIDS[map.uid as usize], map.status, &self.specs[layout as usize]);
            let (mut custody, mut is_saved) = (Custody::clone(&custody), false);
            custody.see(status);
            let has_records = !positions.is_empty() && !custody.is_recorded(status);
            let stance = loop {
                match custody.stance(uid, status, has_records) {
                    Stance::Accepted => custody.accept(),
                    Stance::Trusted(Standing::Behind) => {
                        custody.saved(custody.state_for(uid, spec.placement, status));
                        is_saved = true;
                    }
                    stance => break stance,
                }
            };

            let clearance = custody.clearance(uid, spec, status, has_records);
            let is_quarantined = stance == Stance::Quarantined;
            let is_free = |kept: &SpanSet| !{ positions }.any(|at| kept.contains(at as i64));
            let may_clear =
                is_quarantined && matches!(&clearance, Clearance::Unless(kept) if is_free(kept));
            let mut found = custody.quarantine(uid, status, has_records);
            found.blocks = !is_quarantined || (!may_clear && clearance != Clearance::NotNeeded);
            let is_other_maps = custody.state().is_some_and(|state| state.uid != uid);
            let is_offered = is_quarantined
                || (is_other_maps && matches!(stance, Stance::Trusted(Standing::Estranged)));
            let quarantine =
                is_offered.then(|| self.quarantines.get(found, |it| Interned::new(it.clone())));
            Verdict { custody: self.keep(custody), stance, is_saved, quarantine, may_clear }
        })
    }

    /// What `shardmap recover` would ask for, and whether that may cost the key its last write.
    fn proposal(&self, api: Api) -> Option<(Map, bool)> {
        self.proposals.get(api, |&api| {
            let proposal = self.observe(api, |seen| Proposal::of(seen, &[])).ok()?;
            let at_risk = proposal.merged.union(&proposal.emptied);
            let is_lossy = (0..POSITIONS).any(|position| at_risk.contains(position as i64));
            Some((self.advance(api, Some(proposal.request)).map, is_lossy))
        })
    }
}

impl World {
    pub fn custody_actions(&self, system: &System, actions: &mut Vec<Action>) {
        for node in system.in_use {
            let own = &self.nodes[node];
            if !matches!(own.phase, Phase::Serving | Phase::Stopped(_)) {
                continue;
            }
            if self.budget.backups > 0 && own.spare.is_none() {
                actions.push(Action::BackUp { node });
            }
            if self.budget.swaps > 0 {
                actions.push(Action::Swap { node });
            }
        }
        // A write that is under way has no say in what a recovery brings back.
        let is_quiet = self.routers.iter().all(|router| router.job.is_none());
        if self.budget.recoveries > 0 && is_quiet && system.proposal(self.api).is_some() {
            actions.push(Action::Recover);
        }
    }

    pub fn back_up(&mut self, node: usize) {
        self.nodes[node].spare = Some(self.nodes[node].disk);
    }

    /// Stops a node, and starts it on its spare disk, which is empty unless it has been used.
    pub fn swap(&mut self, system: &System, node: usize) {
        let own = &mut self.nodes[node];
        if let Some(custody) = own.custody.filter(|it| own.has_begun && it.state().is_some()) {
            own.disk.saved = Some(system.after(custody, Event::Stops));
            self.watermarks[node] = own.disk.saved;
        }
        let empty = Disk { store: own.disk.store + Disk::SPARE, ..Disk::default() };
        own.disk = own.spare.replace(own.disk).unwrap_or(empty);
        self.restart(system, node);
    }

    pub fn recover(&mut self, system: &System) {
        let (map, is_lossy) = system.proposal(self.api).unwrap();
        assert!(map.status.recovery.is_some(), "the controller refuses what was proposed");
        self.publish(system, map);
        if is_lossy {
            self.ledger.forget();
        }
    }

    /// Whether some node is not on the disk that the map records for it. During a recovery it may
    /// have restarted since a person accepted its store, who must then do that again.
    pub fn has_disk_away(&self) -> bool {
        self.api.map.status.recovery.is_some()
            || (0..NODES.len()).any(|node| {
                let away = self.nodes[node].spare.and_then(|spare| spare.saved);
                let status = self.api.map.status;
                away.is_some_and(|away| status.adopting || away.is_recorded(status))
            })
    }
}
