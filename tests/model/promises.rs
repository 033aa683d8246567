//! What must hold in every state.

use crate::{
    clock::Clock,
    controller::Map,
    node::Node,
    published::askees,
    scope::ROUTERS,
    set::Set,
    store::Records,
    world::{Action, System, World},
};

pub const ORDERED: &str = "ordered";
pub const NOTHING_MISSED: &str = "nothing missed";
pub const NOTHING_DISCARDED: &str = "nothing discarded by accident";
pub const SETTLES: &str = "resumes and settles";

pub type Promise = (&'static str, fn(&System, &World) -> bool);

pub const ALL: [Promise; 4] = [
    (NOTHING_DISCARDED, nothing_discarded),
    (NOTHING_MISSED, nothing_missed),
    (ORDERED, ordered),
    (SETTLES, settles),
];

/// More steps than the rest of a migration, a repair and another migration take.
const PATIENCE: usize = 400;

/// Whichever node a router can read a shard from has a filter of it, with the key if it is there.
fn ordered(system: &System, world: &World) -> bool {
    for node in system.in_use {
        let own = &world.nodes[node];
        let held = own.disk.records.ranges();
        for &map in world.history.iter() {
            if map.supplies[node].is_empty() || !world.admits(system, node, map) {
                continue;
            }
            for range in map.supplies[node] {
                let is_covered = match own.covering(range) {
                    Some(filter) => own.matches.has(filter) || !held.has(range),
                    // A node that stands in for a lost store is read at once, without a filter.
                    None => !map.status.exceptions.is_empty(),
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
            if !world.admits(system, node, map) {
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
        if !map.askees.iter().all(|&nodes| is_right(map, nodes)) {
            return false;
        }
    }
    for router in 0..ROUTERS {
        let ruled_out = world.ruled_out(router);
        if let Some(map) = world.routers[router].view.filter(|_| !ruled_out.is_empty())
            && !askees(map.view, ruled_out, false).into_iter().all(|nodes| is_right(map, nodes))
        {
            return false;
        }
    }
    !world.misread
}

/// Some store has a value that a read may return, unless the key may be gone.
fn nothing_discarded(system: &System, world: &World) -> bool {
    let readable = world.ledger.readable;
    let mut records = world.nodes.iter().flat_map(|node| node.disk.records.0).flatten();
    world.ledger.allows(readable, None)
        || may_have_lost_data(system, world)
        || records.any(|record| record.has_value && readable.has(record.write()))
}

fn may_have_lost_data(system: &System, world: &World) -> bool {
    let losses = system.scope.budget.losses - world.budget.losses;
    losses > 0 && losses >= system.scope.replicas()
}

/// Left alone from here, it reaches the spec, or stalls for a reason that needs a person.
///
/// The controller keeps nothing between passes, so it may have died before any of them.
fn settles(system: &System, world: &World) -> bool {
    let without_data = |node: Node| {
        let mut disk = node.disk;
        disk.records = Records::default();
        Node { disk, phase: node.phase, ..Node::default() }
    };
    let mut idle =
        World { nodes: world.nodes.map(without_data), routers: Default::default(), ..*world };
    let (budget, first) = (world.budget, system.scope.budget);
    let forgot_its_data =
        budget.recreations < first.recreations || budget.restores < first.restores;
    match system.outcomes.get((idle.api, idle.nodes), |_| idle.come_to_rest(system)) {
        Some("Settled") => true,
        Some("WouldDiscardData") => system.scope.layouts[world.api.layout as usize].contains('-'),
        Some("DataLost" | "StoreMissing") => may_have_lost_data(system, world),
        Some("LayoutMismatch" | "ForeignData") => forgot_its_data,
        _ => false,
    }
}

impl World {
    /// Lets the controller and the nodes take turns until none has anything left to do, and returns
    /// the reason of `Ready`.
    pub fn come_to_rest(&mut self, system: &System) -> Option<&'static str> {
        let mut actions = Vec::new();
        for node in system.in_use {
            self.report(system, node);
        }
        for turn in 0..PATIENCE {
            actions.clear();
            self.own_actions(system, &mut actions);
            actions.retain(
                |action| !matches!(action, Action::See { map, .. } if *map != self.api.map),
            );
            if actions.is_empty() {
                return Some(system.pass(self.api).reason);
            }
            self.apply(system, actions[turn % actions.len()]);
        }
        None
    }
}
