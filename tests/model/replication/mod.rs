//! Replication: accusations, the leases between nodes, catching up and repair.
//!
//! Any node may be accused at any moment, and then lags for as long as it likes. That stands for every
//! crash, freeze and partition. Probes go through whenever the sequences allow it, which gives a stale
//! node the most leases that it could have.

mod sabotages;
mod scopes;
pub mod writes;

use itertools::{Itertools, iproduct};
use shardmap::engine::protocol::{
    node::{Caller, Origin},
    replication::compare::Difference,
};

use crate::{
    clock::Clock,
    controller::{Api, Map},
    landmarks::Landmark,
    machines::{peering::Input, reconciler::Input as ReconcilerInput},
    published::Fences,
    scope::{NODES, POSITIONS, ROUTERS, Sabotage},
    set::Set,
    store::{Records, Stored},
    world::{Action, System, World},
};

/// How far a returning node has come with one position. New writes may arrive between any two stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CatchingUp {
    /// It has read its own record.
    Read(Option<Stored>),
    /// It has its primary's, and may have to purge its own first.
    Compared {
        stale: Option<Stored>,
        missed: Option<Stored>,
    },
    Purged {
        missed: Option<Stored>,
    },
}

impl World {
    pub fn accusations(&self, system: &System, actions: &mut Vec<Action>) {
        let is_left_out = |map: Map, node: usize| map.view.is_left_out(NODES[node]);
        let accusable = system.in_use.filter(|&node| {
            self.budget.accusations > 0
                && system
                    .scope
                    .victims
                    .iter()
                    .nth_back(usize::from(self.budget.accusations) - 1)
                    .is_none_or(|&it| it == node)
                && !is_left_out(self.api.map, node)
                && is_left_out(system.pass(Api { accused: Set::of(node), ..self.api }).map, node)
        });
        actions.extend(accusable.map(|node| Action::Accuse { node }));
    }

    pub fn accuse(&mut self, system: &System, node: usize) {
        self.api.accused = Set::of(node);
        self.reconcile(system);
        self.api.accused = system
            .scope
            .victims
            .last()
            .filter(|_| self.budget.accusations == 0)
            .into_iter()
            .copied()
            .collect();
    }

    pub fn tell_peering(&mut self, system: &System, node: usize, input: Input) {
        let peering = &mut self.nodes[node].peering;
        *peering = peering.map(|peering| system.peer(peering, input));
    }

    /// Returns whether any lease was granted or handed back.
    pub fn probe(&mut self, system: &System) -> bool {
        let before = self.nodes.map(|node| node.peering);
        for (asker, asked) in iproduct!(system.in_use, system.in_use).filter(|(a, b)| a != b) {
            let Some(both) = self.nodes[asker].peering.zip(self.nodes[asked].peering) else {
                break;
            };
            [self.nodes[asker].peering, self.nodes[asked].peering] =
                system.probe(both.into()).map(Some);
        }
        before != self.nodes.map(|node| node.peering)
    }

    pub fn holds_writes(&self, node: usize) -> bool {
        self.nodes[node].peering.is_some_and(|peering| peering.holds_writes)
    }

    /// Whether a node answers a lookup that is routed by `map`.
    pub fn answers(&self, system: &System, node: usize, map: Map) -> bool {
        self.admits(system, node, map)
            && self.nodes[node].peering.is_none_or(|peering| {
                peering.right.is_none_or(|right| !right.is_zero())
                    || peering.may_answer && !system.scope.placement.uses_filters()
                    || system.is_sabotaged(Sabotage::NoPeerLeases)
            })
    }

    pub fn can_catch_up(
        &self,
        system: &System,
        node: usize,
        fences: &Fences,
        sources: [Set; POSITIONS],
    ) -> bool {
        let work = &self.nodes[node].work;
        !matches!(work.catching_up, Some(CatchingUp::Read(_)))
            || sources[work.next_position(sources)]
                .into_iter()
                .any(|from| self.admits_peer(system, from, fences))
    }

    /// Goes one stage further.
    pub fn catch_up(&mut self, system: &System, node: usize, sources: [Set; POSITIONS]) {
        let position = self.nodes[node].work.next_position(sources);
        let record = |node: usize| self.nodes[node].disk.records.0[position];
        let (own, theirs) = (record(node), sources[position].map(record).next().flatten());
        let next = match self.nodes[node].work.catching_up.take() {
            None => Some(CatchingUp::Read(own)),
            Some(CatchingUp::Read(read)) if read == theirs => None,
            Some(CatchingUp::Read(read)) => {
                let second = read.filter(|_| read == own);
                let is_stale = !difference(position, theirs, second).stale().is_empty()
                    && !system.is_sabotaged(Sabotage::CatchUpMerges);
                Some(CatchingUp::Compared { stale: second.filter(|_| is_stale), missed: theirs })
            }
            Some(CatchingUp::Compared { stale: Some(stale), missed }) => {
                self.nodes[node].disk.records.0[position]
                    .take_if(|it| it.version() == stale.version());
                system.reached.mark(Landmark::PurgedStale);
                Some(CatchingUp::Purged { missed })
            }
            Some(stage @ (CatchingUp::Compared { missed, .. } | CatchingUp::Purged { missed })) => {
                self.put(system, node, Origin::Copy, Records::one(position, missed));
                system.reached.mark_if(Landmark::CaughtUp, missed.is_some());
                // After a purge, the position is compared again.
                if matches!(stage, CatchingUp::Purged { .. }) {
                    return;
                }
                None
            }
        };
        let work = &mut self.nodes[node].work;
        work.catching_up = next;
        if next.is_none() {
            work.copied |= Set::of(position);
            if work.next_position(sources) == POSITIONS {
                work.copied = Set::EMPTY;
                self.tell(system, node, ReconcilerInput::Done);
            }
        }
    }

    /// A repair takes one step here. Its messages are those of any write that keeps its version.
    pub fn can_repair(&self, system: &System, node: usize) -> bool {
        let own = &self.nodes[node];
        let Some((peering, serving)) = own.peering.zip(own.serving) else { return false };
        let (map, is_open) = (serving.map, |it| !self.holds_writes(it));
        peering.can_repair
            && own.work.has_upkeep
            && (0..POSITIONS).filter(|&at| !peering.due[at].is_empty()).all(|at| {
                map.writers[at].is_some() && { map.holders[at] }.all(|it| {
                    is_open(it)
                        && self.admission(system, it, Caller::Primary, &map.fences) == Some(Ok(()))
                })
            })
    }

    pub fn repair(&mut self, system: &System, node: usize) {
        let (due, map) =
            (self.nodes[node].peering.unwrap().due, self.nodes[node].serving.unwrap().map);
        let now = self.now(system, Clock::Node(node as u8)).earliest;
        for position in (0..POSITIONS).filter(|_| !system.is_sabotaged(Sabotage::NoRepair)) {
            for [one, other] in due[position].array_combinations() {
                let [one, other] = [one, other].map(|it| self.nodes[it].disk.records.0[position]);
                if one != other && !difference(position, one, other).mends(now).is_empty() {
                    let mend = Records::one(position, one.max(other));
                    map.holders[position]
                        .for_each(|it| self.put(system, it, Origin::Write(ROUTERS as u64), mend));
                    system.reached.mark(Landmark::Repaired);
                }
            }
        }
        self.tell_peering(system, node, Input::Repaired);
    }
}

fn difference(position: usize, first: Option<Stored>, second: Option<Stored>) -> Difference {
    let [first, second] = [first, second].map(|it| Records::one(position, it).to_vec());
    Difference { first, second }
}
