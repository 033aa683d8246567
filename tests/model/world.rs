//! The state of the whole system, and everything that can happen to it.

use shardmap::engine::{
    protocol::node::Origin,
    spec::Spec,
    status::{Status, Watermark},
};
use stateright::{Model, Property};

use crate::{
    clock::{START, Skew},
    collector::Verdicts,
    controller::{Api, Map, Pass},
    landmarks::Reached,
    ledger::Ledger,
    machines::{
        filters::{Exchange, Filters, Leases},
        lookup::Lookups,
        peering::Peerings,
        reconciler::Reconcilers,
        write::Writes,
    },
    memo::{Interned, Interner, Memo},
    node::{Disk, Node},
    promises,
    replication::writes::{Relay, Sent},
    router::Router,
    scope::{Budget, NODES, ROUTERS, Request, Sabotage, Scope},
    set::Set,
    store::{Records, Stored},
};

/// Every status that a router may be routing by, oldest first.
pub type History = Interned<Vec<Map>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub api: Api,
    /// The status before the latest.
    pub previous: Map,
    pub history: History,
    pub nodes: [Node; 3],
    /// The part of each member that the controller does not read.
    pub watermarks: [Option<Interned<Watermark>>; 3],
    pub routers: [Router; ROUTERS],
    /// A write that its router has given up on, and that may arrive at any time.
    pub stray: Option<Sent>,
    pub relays: [Option<Relay>; 2],
    /// The true time.
    pub tick: u8,
    pub skew: Option<Skew>,
    /// How often the length of a filter lease has gone by.
    pub leases: u8,
    pub budget: Budget,
    pub ledger: Ledger,
    /// Whether a `Get` has returned what it may not.
    pub misread: bool,
    /// Whether a put was refused for want of a position.
    pub unplaced: bool,
    /// Whether a primary has applied a write twice, or has wrongly taken it for applied.
    pub misordered: bool,
    /// The writes that have had a try without replication, and so may be applied twice.
    pub sent_directly: Set,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    // The system at work.
    Reconcile,
    See { node: usize, map: Map },
    Fetch { node: usize, part: usize, from: usize },
    Work { node: usize },
    Replace { node: usize },
    LeasePasses,
    Wait { ticks: u8 },
    Bury { node: usize, position: usize },
    Doom { node: usize, position: usize },
    Purge { node: usize },
    Rebuild { node: usize, range: usize },
    FinishRebuild { node: usize },
    Repair { node: usize },
    // Traffic.
    Try { router: usize, request: Request, map: Map, ask: Set },
    Ask { router: usize, ask: Set },
    Deliver { router: usize, node: usize },
    Forward { slot: usize, node: usize },
    Abandon { slot: usize },
    Learn { router: usize, map: Map },
    Subscribe { router: usize, node: usize, ranges: Set },
    Hear { router: usize, node: usize },
    Load { router: usize, node: usize },
    // People and faults.
    Edit { layout: u8 },
    TimeOut { router: usize, late: usize },
    GiveUp { router: usize },
    StrayArrives,
    StrayIsLost,
    Jump { to: Option<Skew> },
    Cut { router: usize, node: usize },
    Accuse { node: usize },
    Restart { node: usize },
    Wipe { node: usize },
    Lose { node: usize },
    BackUp { node: usize },
    Swap { node: usize },
    Recover,
    Recreate,
    Restore { map: Map, was_reported: bool },
}

/// What decides where the system comes to rest.
type Idle = (Api, [Node; 3], [Option<Interned<Watermark>>; 3]);

/// A scope, and what the engine has answered in it so far.
pub struct System {
    pub scope: Scope,
    /// The nodes that some layout names. The others never start.
    pub in_use: Set,
    pub specs: Vec<Spec>,
    start: Memo<(), World>,
    pub maps: Memo<(u8, String), Map>,
    pub histories: Memo<(History, Map), History>,
    pub passes: Memo<Api, Pass>,
    pub proposals: Memo<Api, Option<(Map, bool)>>,
    pub ids: Interner<String>,
    pub outcomes: Memo<Idle, Option<(&'static str, bool)>>,
    pub reads: Memo<(Records, u64), Option<usize>>,
    pub verdicts: Verdicts,
    pub reconcilers: Reconcilers,
    pub leases: Leases,
    pub no_filters: Filters,
    pub peerings: Peerings,
    pub lookups: Lookups,
    pub writes: Writes,
    pub reached: Reached,
}

impl System {
    pub fn new(scope: Scope) -> Self {
        let is_named = |&node: &usize| scope.layouts.concat().contains(NODES[node]);
        let leases = Leases::default();
        Self {
            in_use: (0..NODES.len()).filter(is_named).collect(),
            specs: (0..scope.layouts.len()).map(|layout| scope.spec(layout)).collect(),
            start: Memo::default(),
            scope,
            maps: Memo::default(),
            histories: Memo::default(),
            passes: Memo::default(),
            proposals: Memo::default(),
            ids: Interner::default(),
            outcomes: Memo::default(),
            reads: Memo::default(),
            verdicts: Memo::default(),
            reconcilers: Reconcilers::default(),
            no_filters: leases.publishing(Default::default()),
            leases,
            peerings: Peerings::default(),
            lookups: Lookups::default(),
            writes: Writes::default(),
            reached: Reached::default(),
        }
    }

    pub fn is_sabotaged(&self, sabotage: Sabotage) -> bool {
        self.scope.sabotage == Some(sabotage)
    }

    pub fn discards(&self, layout: u8) -> bool {
        self.scope.layouts[layout as usize].contains('!')
    }

    /// The map after its first migration.
    fn first_state(&self) -> World {
        let map = self.store(0, Status::default());
        let mut world = World {
            api: Api {
                layout: 0,
                map,
                reports: [None; 3],
                declared_lost: [None; 3],
                losses_are_old: false,
                accused: Set::EMPTY,
            },
            previous: map,
            history: Interned::new(Vec::new()),
            nodes: [0, 1, 2].map(|node| Node::starting(self, node, Disk::default(), None)),
            watermarks: [None; 3],
            routers: Default::default(),
            stray: None,
            relays: [None; 2],
            tick: START,
            skew: None,
            leases: 0,
            budget: self.scope.budget,
            ledger: Ledger::new(self.scope.key_exists),
            misread: false,
            unplaced: false,
            misordered: false,
            sent_directly: Set::EMPTY,
        };
        assert_eq!(world.come_to_rest(self), Some("Settled"));
        if self.scope.has_replication() {
            world.apply(self, Action::LeasePasses);
        }
        let map = world.api.map;
        (world.previous, world.history) = (map, Interned::new(vec![map]));
        world.ledger = Ledger::new(self.scope.key_exists);
        for node in map.holders[0].filter(|_| self.scope.key_exists) {
            world.put(self, node, Origin::Copy, Records([Some(Stored::FIRST), None]));
        }
        for router in &mut world.routers[..self.scope.subscribers] {
            router.view = Some(map);
        }
        self.reached.clear();
        world
    }
}

impl Model for System {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        vec![self.start.get((), |()| self.first_state())]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        world.own_actions(self, actions);
        for router in 0..ROUTERS {
            world.router_actions(self, router, actions);
            world.stream_actions(self, router, actions);
        }
        world.relay_actions(self, actions);
        world.disturbances(self, actions);
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = *world;
        next.apply(self, action);
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        promises::ALL.map(|(name, holds)| Property::always(name, holds)).into()
    }
}

impl World {
    /// What the controller and the nodes can do next.
    pub fn own_actions(&self, system: &System, actions: &mut Vec<Action>) {
        if system.pass(self.api).map != self.api.map {
            actions.push(Action::Reconcile);
        }
        for node in system.in_use {
            self.node_actions(system, node, actions);
            actions.extend(self.can_repair(system, node).then_some(Action::Repair { node }));
        }
        if self.awaits_lease() {
            actions.push(Action::LeasePasses);
        }
    }

    fn disturbances(&self, system: &System, actions: &mut Vec<Action>) {
        let Budget { edits, restarts, recreations, restores, .. } = self.budget;
        self.accusations(system, actions);
        if self.budget.accusations > 0 && !system.scope.victims.is_empty() {
            return;
        }
        if edits > 0 {
            let others = (0..system.scope.layouts.len() as u8).filter(|&it| it != self.api.layout);
            actions.extend(others.map(|layout| Action::Edit { layout }));
        }
        for node in system.in_use {
            if restarts > 0 && self.nodes[node].process.is_some() {
                actions.push(Action::Restart { node });
            }
            self.upkeep_actions(system, node, actions);
        }
        self.clock_actions(system, actions);
        self.disk_actions(system, actions);
        // While its write goes on, nothing tells a stray that is lost from one that is late.
        if self.stray.is_some_and(|stray| !self.is_under_way(stray.write)) {
            actions.push(Action::StrayIsLost);
        }
        if self.stray_can_arrive(system) {
            actions.push(Action::StrayArrives);
        }
        if recreations > 0 {
            actions.push(Action::Recreate);
        }
        if restores > 0 {
            let backups = self.history.iter().filter(|map| {
                map.uid == self.api.map.uid && map.status.sequence < self.api.map.status.sequence
            });
            let both =
                |&map| [false, true].map(|was_reported| Action::Restore { map, was_reported });
            actions.extend(backups.flat_map(both));
        }
    }

    pub fn apply(&mut self, system: &System, action: Action) {
        self.budget.spend(action);
        match action {
            Action::Reconcile => self.reconcile(system),
            Action::See { node, map } => self.see(system, node, map),
            Action::Fetch { node, part, from } => self.fetch(node, part, from),
            Action::Work { node } => self.work(system, node),
            Action::Replace { node } => self.nodes[node].is_gone = false,
            Action::LeasePasses => self.pass_lease(system),
            Action::Wait { ticks } => self.wait(ticks),
            Action::Bury { node, position } => self.bury(system, node, position),
            Action::Doom { node, position } => self.doom(node, position),
            Action::Purge { node } => self.purge(system, node),
            Action::Rebuild { node, range } => self.rebuild(system, node, range),
            Action::FinishRebuild { node } => self.finish_rebuild(system, node),
            Action::Repair { node } => self.repair(system, node),
            Action::Forward { slot, node } => self.forward(system, slot, node),
            Action::Abandon { slot } => self.abandon(system, slot),
            Action::Accuse { node } => self.accuse(system, node),
            Action::Try { router, request, map, ask } => {
                self.start_try(system, router, request, map, ask)
            }
            Action::Ask { router, ask } => self.ask(system, router, ask),
            Action::Deliver { router, node } => self.deliver(system, router, node),
            Action::Learn { router, map } => self.learn(system, router, map),
            Action::Subscribe { router, node, ranges } => {
                self.subscribe(system, router, node, ranges)
            }
            Action::Hear { router, node } => self.exchange(system, router, node, Exchange::Hear),
            Action::Load { router, node } => self.exchange(system, router, node, Exchange::Load),
            Action::Edit { layout } => self.api.layout = layout,
            Action::TimeOut { router, late } => self.time_out(system, router, late),
            Action::GiveUp { router } => self.end_job(router),
            Action::StrayArrives => self.stray_arrives(system),
            Action::StrayIsLost => self.set_stray(None),
            Action::Jump { to } => self.skew = to,
            Action::Cut { router, node } => self.cut(router, node),
            Action::Restart { node } => self.restart(system, node),
            Action::Wipe { node } => self.wipe(system, node),
            Action::Lose { node } => self.lose(system, node),
            Action::BackUp { node } => self.back_up(node),
            Action::Swap { .. } if system.scope.swaps_together => {
                system.in_use.for_each(|node| self.swap(system, node));
            }
            Action::Swap { node } => self.swap(system, node),
            Action::Recover => self.recover(system),
            Action::Recreate => self.recreate(system),
            Action::Restore { map, was_reported } => self.restore(system, map, was_reported),
        }
        // A lease that is handed back lets its grantor go on.
        loop {
            system.in_use.for_each(|node| self.go_on(system, node));
            if !self.probe(system) {
                break;
            }
        }
        self.finish_relays(system);
        for router in 0..ROUTERS {
            self.proceed(system, router);
        }
    }
}

impl Budget {
    fn spend(&mut self, action: Action) {
        match action {
            Action::Edit { .. } => self.edits -= 1,
            Action::GiveUp { .. } => self.failures -= 1,
            Action::Restart { .. } => self.restarts -= 1,
            Action::Wipe { .. } | Action::Lose { .. } => self.losses -= 1,
            Action::Cut { .. } => self.cuts -= 1,
            Action::Rebuild { .. } => self.rebuilds -= 1,
            Action::Wait { .. } => self.waits -= 1,
            Action::Jump { .. } => self.jumps -= 1,
            Action::BackUp { .. } => self.backups -= 1,
            Action::Swap { .. } => self.swaps -= 1,
            Action::Recover => self.recoveries -= 1,
            Action::Recreate => self.recreations -= 1,
            Action::Restore { .. } => self.restores -= 1,
            Action::Accuse { .. } => self.accusations -= 1,
            _ => {}
        }
    }
}
