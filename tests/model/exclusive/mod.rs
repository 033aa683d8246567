//! Checks an Exclusive handover in every interleaving of the controller and three agents.

mod service;
mod world;

use stateright::{Checker, Expectation, HasDiscoveries, Model, Property};

use self::{
    Fault::*,
    world::{Action, System, World},
};

const NODES: [&str; 3] = ["a", "b", "c"];
const POSITIONS: usize = 2;

const ONE_SERVER: &str = "at most one node serves a position";
const CURRENT: &str = "a node that serves has every acknowledged write";
const KEPT: &str = "some node has every acknowledged write";
const STOPPED: &str = "a node that says that it has stopped serves nothing";
const THAWED: &str = "at rest or paused, every position is served";

#[derive(Clone, Copy, Debug)]
struct Scope {
    /// The owner of each position, before and after an edit. A second edit reverts the first.
    layouts: [&'static str; 2],
    edits: u8,
    /// What may go wrong, and how many times in all.
    faults: (&'static [Fault], u8),
    is_stateless: bool,
    sabotage: Option<Sabotage>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    AgentCrashes,
    ServiceCrashes,
    ServiceAnswersAndCrashes,
    /// It times out, and arrives at any later time or never.
    CallIsLate,
    Pause,
    /// The agent starts on an empty folder, while its service runs on.
    WrongVolume,
    /// By mistake, which is withdrawn before the node is struck.
    IsDeclaredLost,
    Dies,
    MapIsMadeAgain,
}

/// A rule that is broken on purpose.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sabotage {
    TakesLateCalls,
    FetchesAgain,
    NeverConfirms,
    SkipsFreeze,
}

impl Model for System {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        vec![self.settled()]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        actions.extend(World::PROGRESS);
        actions.extend([Action::Arrive, Action::Resume, Action::Withdraw]);
        actions.extend([0, 1, 2].map(Action::Remount));
        if world.edits < self.scope.edits {
            actions.push(Action::Edit);
        }
        let (faults, most) = self.scope.faults;
        for &fault in faults.iter().filter(|_| world.faults < most) {
            actions.extend([0, 1, 2].map(|node| Action::Suffer(fault, node)));
        }
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        world.after(self, action)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(ONE_SERVER, |_, world: &World| {
                (0..POSITIONS).all(|position| world.servers(position) <= 1)
            }),
            Property::always(CURRENT, |system: &Self, world: &World| {
                let mut ranges = world.services.iter().flat_map(|service| service.at);
                system.scope.is_stateless || ranges.all(|it| it.is_current || !it.is_served)
            }),
            Property::always(KEPT, |system: &Self, world: &World| {
                let is_kept = |at| world.services.iter().any(|it| it.at[at as usize].is_current);
                system.scope.is_stateless || (0..POSITIONS as u8).all(is_kept)
            }),
            Property::always(STOPPED, |_, world: &World| {
                let serves = |node: usize| world.services[node].at.iter().any(|it| it.is_served);
                !(0..NODES.len()).any(|node| world.has_stopped(node) && serves(node))
            }),
            Property::always(THAWED, is_served_at_rest),
            Property::sometimes("a range moves", |system: &Self, world: &World| {
                let mut owners =
                    system.scope.layouts[1].bytes().map(|name| (name - b'a') as usize).enumerate();
                owners.all(|(position, node)| world.services[node].at[position].is_served)
            }),
        ]
    }
}

fn is_served_at_rest(system: &System, world: &World) -> bool {
    if world.progress(system).next().is_some() {
        return true;
    }
    let lost = world.status().arrangement().lost();
    let is_served = |at: usize| {
        world.servers(at) == 1 || lost.contains(at as i64) && !system.scope.is_stateless
    };
    let has_died = world.services.iter().any(|service| service.is_gone);
    match system.pass(world.api).1 {
        _ if has_died => (0..POSITIONS).all(is_served),
        _ if world.is_neglected() => true,
        reason => ["Settled", "Paused"].contains(&reason) && (0..POSITIONS).all(is_served),
    }
}

/// The promise that breaks, and how.
fn check(scope: Scope) -> Result<(), (&'static str, String)> {
    let checker = System::new(scope).checker().finish_when(HasDiscoveries::AnyFailures);
    let checker = checker.spawn_bfs().join();
    let promises = checker.model().properties().into_iter();
    for promise in promises.filter(|it| it.expectation == Expectation::Always) {
        if let Some(path) = checker.discovery(promise.name) {
            let (services, status) =
                (path.last_state().services, path.last_state().status().clone());
            return Err((
                promise.name,
                format!("{:?}\n{services:?}\n{}", path.into_actions(), serde_json::json!(status)),
            ));
        }
    }
    checker.assert_properties();
    println!("{scope:?}: {} states", checker.unique_state_count());
    Ok(())
}

fn scope(layouts: [&'static str; 2], edits: u8, faults: &'static [Fault], most: u8) -> Scope {
    Scope { layouts, edits, faults: (faults, most), is_stateless: false, sabotage: None }
}

#[track_caller]
fn assert_holds(scope: Scope) {
    if let Err((promise, story)) = check(scope) {
        panic!("{promise:?} is broken in {scope:?} after {story}");
    }
}

/// One position goes to a new node, and the other stays with a bystander.
const GROW: [&str; 2] = ["ab", "cb"];
const SWAP: [&str; 2] = ["ab", "ba"];
const CRASHES: &[Fault] =
    &[AgentCrashes, ServiceCrashes, ServiceAnswersAndCrashes, CallIsLate, Pause];

#[test]
fn a_move_and_its_revert_survive_any_crash_late_call_or_pause() {
    assert_holds(scope(GROW, 2, CRASHES, 1));
    assert_holds(scope(SWAP, 2, CRASHES, 1));
}

#[test]
fn a_move_survives_any_two_of_them() {
    assert_holds(scope(GROW, 1, CRASHES, 2));
}

#[test]
fn a_node_that_stands_aside_and_returns_lets_no_late_call_through() {
    assert_holds(scope(GROW, 1, &[IsDeclaredLost, CallIsLate], 2));
    assert_holds(scope(GROW, 1, &[WrongVolume], 1));
}

#[test]
fn a_map_that_is_made_again_finishes_the_handover() {
    assert_holds(scope(GROW, 1, &[MapIsMadeAgain], 1));
    assert_holds(scope(SWAP, 1, &[MapIsMadeAgain], 1));
}

#[test]
fn a_lost_node_leaves_no_stale_copy_in_service_and_no_stateless_range_unserved() {
    for (layouts, is_stateless) in [(GROW, false), (SWAP, false), (GROW, true), (SWAP, true)] {
        assert_holds(Scope { is_stateless, ..scope(layouts, 2, &[Dies], 1) });
    }
}

#[test]
#[ignore = "takes minutes"]
fn a_crash_a_late_call_or_a_pause_may_come_with_any_accident() {
    assert_holds(scope(GROW, 2, CRASHES, 2));
    assert_holds(scope(GROW, 1, &[Dies, CallIsLate, AgentCrashes, Pause], 2));
    // An agent cannot outnumber a late freeze that one on another folder has sent.
    assert_holds(scope(GROW, 1, &[WrongVolume, AgentCrashes, Pause], 2));
    assert_holds(scope(GROW, 1, &[MapIsMadeAgain, CallIsLate, AgentCrashes, Pause], 2));
}

#[test]
fn each_rule_of_the_contract_is_needed() {
    let cases = [
        (Sabotage::TakesLateCalls, &[ONE_SERVER, CURRENT, KEPT, THAWED][..]),
        (Sabotage::FetchesAgain, &[CURRENT, KEPT]),
        (Sabotage::NeverConfirms, &[THAWED]),
        (Sabotage::SkipsFreeze, &[ONE_SERVER]),
    ];
    for (sabotage, breaks) in cases {
        let broken = check(Scope { sabotage: Some(sabotage), ..scope(GROW, 1, CRASHES, 2) });
        assert!(breaks.contains(&broken.expect_err(&format!("{sabotage:?}")).0), "{sabotage:?}");
    }
}
