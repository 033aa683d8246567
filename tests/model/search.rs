//! The two ways to look for a broken promise: every path, or random ones.

use std::{fmt, ops::Range};

use rand::{SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};
use stateright::{Checker, HasDiscoveries, Model};

use crate::{
    landmarks::Landmark,
    promises::{self, Promise},
    scope::Scope,
    world::{Action, System, World},
};

/// The longest walk.
const STEPS: usize = 300;

/// A broken promise, and how it came to that.
pub struct Counterexample {
    promise: &'static str,
    /// That one, and any other that the search had found broken when it stopped.
    pub broken: Vec<&'static str>,
    scope: Scope,
    actions: Vec<Action>,
    world: World,
}

impl fmt::Debug for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\"{}\" is broken in {:?} after", self.promise, self.scope)?;
        self.actions.iter().try_for_each(|action| writeln!(f, "  {action:?}"))?;
        write!(f, "{:?}\n{}", self.world, serde_json::json!(self.world.api.map.status))
    }
}

/// Visits every state, nearest first, and returns how many there are. If no promise breaks, it
/// must have come across the `expected` landmarks.
pub fn exhaust(scope: Scope, expected: &[Landmark]) -> Result<usize, Box<Counterexample>> {
    let checker = System::new(scope.clone()).checker().finish_when(HasDiscoveries::Any);
    let checker = checker.spawn_bfs().join();
    let shortest = |(_, path): &(_, stateright::Path<_, _>)| path.clone().into_actions().len();
    match checker.discoveries().into_iter().min_by_key(|found| (shortest(found), found.0)) {
        None => {
            assert_reached(checker.model(), expected);
            Ok(checker.unique_state_count())
        }
        Some((promise, path)) => {
            let (world, actions) = (*path.last_state(), path.into_actions());
            let broken = checker.discoveries().into_keys().collect();
            Err(Box::new(Counterexample { promise, broken, scope, actions, world }))
        }
    }
}

/// Takes seeded walks, and returns how many steps they had.
///
/// Stateright's own simulation picks actions evenly, so it spends every fault before the first
/// migration is under way.
pub fn walk(
    scope: Scope,
    seeds: Range<u64>,
    expected: &[Landmark],
) -> Result<usize, Box<Counterexample>> {
    let system = System::new(scope.clone());
    let (mut steps, mut possible) = (0, Vec::new());
    for seed in seeds {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (mut world, mut actions) = (system.init_states()[0], Vec::new());
        // Each walk has its own idea of who is slow, so that some lag behind by whole migrations.
        let paces = [(); ACTORS].map(|()| *[1, 8, 64].choose(&mut random).unwrap());
        while actions.len() < STEPS {
            possible.clear();
            system.actions(&world, &mut possible);
            let Ok(&action) =
                possible.choose_weighted(&mut random, |&action| weight(action, paces))
            else {
                break;
            };
            world.apply(&system, action);
            actions.push(action);
            // That one plays the rest of the story to its end, which takes far longer than a step.
            let is_due = |promise| promise != promises::SETTLES || actions.len() % 32 == 0;
            let is_broken =
                |&(promise, holds): &Promise| is_due(promise) && !holds(&system, &world);
            if let Some((promise, _)) = promises::ALL.into_iter().find(is_broken) {
                let broken = vec![promise];
                return Err(Box::new(Counterexample { promise, broken, scope, actions, world }));
            }
        }
        steps += actions.len();
    }
    assert_reached(&system, expected);
    Ok(steps)
}

fn assert_reached(system: &System, expected: &[Landmark]) {
    assert_eq!(system.reached.missing(expected), [], "never reached in {:?}", system.scope);
}

/// Three nodes, two routers, their two watches, the controller and time.
const ACTORS: usize = 9;

fn weight(action: Action, paces: [u32; ACTORS]) -> u32 {
    match action {
        Action::See { node, .. } | Action::Fetch { node, .. } | Action::Work { node } => {
            32 * paces[node]
        }
        Action::Deliver { router, .. }
        | Action::Ask { router, .. }
        | Action::Subscribe { router, .. }
        | Action::Load { router, .. }
        | Action::Hear { router, .. } => 8 * paces[3 + router],
        Action::Try { router, .. } => paces[3 + router],
        Action::Learn { router, .. } => paces[5 + router],
        Action::Reconcile => 32 * paces[7],
        Action::LeasePasses | Action::Replace { .. } | Action::StrayArrives => 8 * paces[8],
        Action::Forward { node, .. } => 8 * paces[node],
        Action::Repair { .. } | Action::Abandon { .. } => 64,
        Action::Accuse { .. } => 4,
        Action::Bury { .. } | Action::Doom { .. } | Action::Purge { .. } => 64,
        Action::GiveUp { .. } | Action::FinishRebuild { .. } => 64,
        Action::Edit { .. } | Action::TimeOut { .. } | Action::StrayIsLost => 8,
        Action::Wait { .. } => 2,
        _ => 1,
    }
}
