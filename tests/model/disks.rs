//! Disks are lost, swapped or set back, and a person recovers what is there.

use shardmap::engine::migration::Proposal;

use crate::{
    controller::{Api, Map},
    machines::reconciler::Input,
    node::Disk,
    scope::{NODES, POSITIONS},
    world::{Action, System, World},
};

impl System {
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
    pub fn disk_actions(&self, system: &System, actions: &mut Vec<Action>) {
        for node in system.in_use.filter(|&node| self.nodes[node].process.is_some()) {
            if self.budget.losses > 0 {
                actions.extend([Action::Wipe { node }, Action::Lose { node }]);
            }
            if self.budget.backups > 0 && self.nodes[node].spare.is_none() {
                actions.push(Action::BackUp { node });
            }
            if self.budget.swaps > 0 && system.scope.never_swaps != Some(node) {
                actions.push(Action::Swap { node });
            }
        }
        // A write that is under way has no say in what a recovery brings back.
        let is_quiet = self.routers.iter().all(|router| router.job.is_none());
        if self.budget.recoveries > 0 && is_quiet && system.proposal(self.api).is_some() {
            actions.push(Action::Recover);
        }
    }

    /// Gives a node an empty store.
    pub fn wipe(&mut self, system: &System, node: usize) {
        let disk = &mut self.nodes[node].disk;
        *disk = Disk { store: disk.store + 1, ..Disk::default() };
        self.restart(system, node);
    }

    /// The node dies with its store, and a person says so.
    pub fn lose(&mut self, system: &System, node: usize) {
        let store = self.nodes[node].process.unwrap().reconciler.store_id().to_owned();
        self.api.declared_lost[node] = Some(system.ids.get(store));
        self.wipe(system, node);
        self.nodes[node].is_gone = true;
    }

    pub fn back_up(&mut self, node: usize) {
        self.nodes[node].spare = Some(self.nodes[node].disk);
    }

    /// Stops a node, and starts it on its spare disk, which is empty unless it has been used.
    pub fn swap(&mut self, system: &System, node: usize) {
        self.tell(system, node, Input::Stop);
        self.finish_jobs(system, node);
        let own = &mut self.nodes[node];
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
        let status = self.api.map.status;
        let is_missed = |node: usize| {
            let away = self.nodes[node].spare?;
            let id = away.state?.store_id.clone().unwrap_or_else(|| away.id(node));
            Some(status.adopting || status.store_id(NODES[node]) == Some(&id))
        };
        status.recovery.is_some() || (0..NODES.len()).any(|node| is_missed(node) == Some(true))
    }
}
