//! What must hold in every state.

use itertools::Itertools;

use crate::{
    clock::Clock,
    controller::Map,
    node::Node,
    published::indexes,
    scope::{NODES, POSITIONS, ROUTERS},
    set::Set,
    store::Records,
    world::{Action, System, World},
};

pub const ORDERED: &str = "ordered";
pub const NOTHING_MISSED: &str = "nothing missed";
pub const NOTHING_DISCARDED: &str = "nothing discarded by accident";
pub const EQUAL: &str = "a recovery leaves the replicas equal";
pub const PLACED: &str = "every put has a position";
pub const AT_MOST_ONCE: &str = "each write takes effect at most once";
pub const CONVERGENT: &str = "the holders in sync converge";
pub const SETTLES: &str = "resumes and settles";

pub type Promise = (&'static str, fn(&System, &World) -> bool);

pub const ALL: [Promise; 8] = [
    (NOTHING_DISCARDED, nothing_discarded),
    (NOTHING_MISSED, nothing_missed),
    (ORDERED, ordered),
    (EQUAL, equal_after_a_recovery),
    (PLACED, |_, world| !world.unplaced),
    (AT_MOST_ONCE, |_, world| !world.misordered),
    (CONVERGENT, convergent),
    (SETTLES, settles),
];

/// More steps than the rest of a migration, a repair and another migration take.
const PATIENCE: usize = 400;

/// Whichever node a router can read a shard from has a filter of it, with the key if it is there.
fn ordered(system: &System, world: &World) -> bool {
    for node in system.in_use {
        let own = &world.nodes[node];
        let held = own.disk.records.ranges();
        // It has stopped too briefly to report that, and ends its old leases before it builds filters.
        let is_resuming = own.filters.covered.is_empty() && !own.work.has_upkeep;
        for &map in world.history.iter() {
            if map.supplies[node].is_empty() || !world.admits(system, node, map) {
                continue;
            }
            for range in map.supplies[node] {
                let is_covered = if own.filters.covered.has(range) {
                    own.filters.matches.has(range) || !held.has(range)
                } else {
                    // A node is read without a filter while it starts, or stands in for a lost store.
                    own.report.is_some_and(|it| it.sequence == 0)
                        || !map.status.exceptions.is_empty()
                        || is_resuming && map.view.is_replicated()
                };
                if !is_covered {
                    return false;
                }
            }
        }
    }
    true
}

/// Every lookup that any router could make now, however stale its view, is right or fails.
fn nothing_missed(system: &System, world: &World) -> bool {
    let times = [0, 1].map(|router| world.now(system, Clock::Router(router)).earliest);
    let times = if times[0] == times[1] { &times[..1] } else { &times };
    let is_right = |map: Map, nodes: Set| {
        let mut found = Records::default();
        for node in nodes {
            if !world.answers(system, node, map) {
                return true;
            }
            found.merge(world.nodes[node].disk.records.only(map.counted[node]));
        }
        times.iter().all(|&time| {
            let answer = system.reads.get((found, time), |_| found.read(time));
            world.ledger.allows(world.ledger.readable, answer)
        })
    };
    for &map in world.history.iter() {
        if !map.read_targets.iter().all(|&nodes| is_right(map, nodes)) {
            return false;
        }
    }
    for router in 0..ROUTERS {
        let ruled_out = world.ruled_out(router);
        if let Some(map) = world.routers[router].view.filter(|_| !ruled_out.is_empty())
            && !system.targets(map, ruled_out, None).iter().all(|&nodes| is_right(map, nodes))
        {
            return false;
        }
    }
    !world.misread
}

/// Some store has a value that a read may return, unless the key may be gone.
fn nothing_discarded(system: &System, world: &World) -> bool {
    let readable = world.ledger.readable;
    let disks = world.nodes.iter().flat_map(|node| [Some(node.disk), node.spare]).flatten();
    let mut records = disks.flat_map(|disk| disk.records.0).flatten();
    world.ledger.allows(readable, None)
        || may_have_lost_data(system, world)
        || records.any(|record| record.has_value && readable.has(record.write()))
}

/// Until the next write, which may reach one holder before another.
fn equal_after_a_recovery(system: &System, world: &World) -> bool {
    let (map, scope) = (world.api.map, &system.scope);
    let is_done =
        |router: usize| usize::from(world.routers[router].served) == scope.requests[router].len();
    if map.status.last_recovery_sequence == 0
        || scope.budget.failures > 0
        || !(0..ROUTERS).all(is_done)
    {
        return true;
    }
    (0..POSITIONS).all(|position| {
        let readers = system.in_use.filter(|&node| map.counted[node].has(position));
        let serving = readers.filter(|&node| world.admits(system, node, map));
        serving.map(|node| world.nodes[node].disk.records.0[position]).all_equal()
    })
}

/// Once no write is on its way and no node has a doubt left, reads find the same on each.
fn convergent(system: &System, world: &World) -> bool {
    let map = world.api.map;
    let is_at_rest = |node: usize| {
        let own = &world.nodes[node];
        map.fences[node].is_none()
            || !map.view.is_in_sync(NODES[node])
            || own.serving.is_some_and(|it| it.map.fences == map.fences)
                && own.peering.is_some_and(|it| !it.has_doubts)
    };
    if !map.view.is_replicated() || world.relays != [None; 2] || !{ system.in_use }.all(is_at_rest)
    {
        return true;
    }
    let now = world.now(system, Clock::ApiServer).latest;
    (0..POSITIONS).all(|position| {
        let readers = map.view.readers(position as i64).unwrap_or_default();
        let records =
            indexes(readers).map(|node| world.nodes[node].disk.records.only(Set::of(position)));
        records.map(|records| records.read(now)).all_equal()
    })
}

fn may_have_lost_data(system: &System, world: &World) -> bool {
    let (scope, budget) = (&system.scope, world.budget);
    let (losses, left_out) =
        (scope.budget.losses - budget.losses, scope.budget.accusations - budget.accusations);
    losses > 0 && losses + left_out >= scope.replicas()
}

/// Left alone from here, it reaches the spec, or stalls for a reason that needs a person.
///
/// The controller keeps nothing between passes, so it may have died before any of them.
fn settles(system: &System, world: &World) -> bool {
    let (budget, first) = (world.budget, system.scope.budget);
    // Records decide nothing about the layout, unless they are on the wrong disk.
    let at_rest = |mut node: Node| {
        if first.swaps == 0 {
            node.disk.records = Records::default();
        }
        let journal = system.peerings.journals.get(Default::default());
        Node { filters: system.no_filters, journal, work: Default::default(), ..node }
    };
    let (nodes, routers) = (world.nodes.map(at_rest), Default::default());
    let mut idle = World { nodes, routers, relays: [None; 2], leases: 0, ..*world };
    let forgot_its_data =
        budget.recreations < first.recreations || budget.restores < first.restores;
    // A store that was struck while its disk was away is emptied when it comes back.
    let may_be_gone = budget.losses < first.losses || budget.swaps < first.swaps;
    let outcome = system.outcomes.get((idle.api, idle.nodes, idle.watermarks), |_| {
        idle.come_to_rest(system).map(|reason| (reason, idle.has_disk_away()))
    });
    match outcome {
        Some(("Settled", _) | ("StoreMissing", true)) => true,
        Some(("WouldDiscardData", _)) => {
            system.scope.layouts[world.api.layout as usize].contains('-')
        }
        // An adoption cannot tell that a store which is gone was no newer than the others.
        Some(("StoreMissing" | "InSyncCopyLost", _)) if forgot_its_data && may_be_gone => true,
        Some(("DataLost" | "StoreMissing" | "InSyncCopyLost", _)) => {
            may_have_lost_data(system, world)
        }
        Some(("LayoutMismatch" | "ForeignData", _)) => forgot_its_data,
        _ => false,
    }
}

impl World {
    /// Lets the controller and the nodes take turns until none has anything left to do, and returns
    /// the reason of `Ready`.
    pub fn come_to_rest(&mut self, system: &System) -> Option<&'static str> {
        let mut actions = Vec::new();
        for node in system.in_use {
            self.go_on(system, node);
        }
        for turn in 0..PATIENCE {
            actions.clear();
            self.own_actions(system, &mut actions);
            actions.retain(
                |action| !matches!(action, Action::See { map, .. } if *map != self.api.map),
            );
            if actions.is_empty() {
                let (reason, status) = (system.pass(self.api).reason, self.api.map.status);
                let wanted = system.scope.min_in_sync(self.api.layout.into()).map(u32::from);
                let is_whole = (status.out_of_sync.is_empty() || !system.scope.victims.is_empty())
                    && status.replication.map(|it| (it.min_in_sync, it.confirmed))
                        == wanted.map(|it| (it, true));
                return Some(if reason == "Settled" && !is_whole { "Degraded" } else { reason });
            }
            self.apply(system, actions[turn % actions.len()]);
        }
        None
    }
}
