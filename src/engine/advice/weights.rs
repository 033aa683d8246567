//! Evens out a ring or a calendar, whose only levers are the weights of its nodes.

use super::{Case, GOAL, LEAST_GAIN, resolve, scale::Loads};
use crate::engine::{
    spec::{Spec, limits::MAX_WEIGHT},
    usage::{Intake, Measure, Transfer},
};

const STEPS: usize = 30;
/// Each step goes this part of the way, since a node's load follows its weight only roughly.
const DAMPING: f64 = 0.6;

/// Lowering the busy nodes moves the least when they are few, and raising the idle ones when those are.
#[derive(Clone, Copy, PartialEq)]
enum Lever {
    Lower,
    Raise,
    Both,
}

struct Trial {
    spec: Spec,
    loads: Loads,
    moved: f64,
}

/// The spec with other weights, and a sentence for each.
pub(super) fn advise(case: &Case, before: &Loads, is_uneven: bool) -> (Spec, Vec<String>) {
    let levers = [Lever::Lower, Lever::Raise, Lever::Both].into_iter();
    let levers = levers.filter(|_| is_uneven && obstacle(case).is_none());
    let trials = levers.flat_map(|lever| {
        let first = step(case, case.spec, before, lever);
        let next = move |it: &Trial| match it.loads.strain() > GOAL {
            true => step(case, &it.spec, &it.loads, lever),
            false => None,
        };
        std::iter::successors(first, next).take(STEPS)
    });
    // The cheapest of those that reach the goal, or else the nearest.
    let miss = |trial: &Trial| trial.loads.strain().max(GOAL);
    let best = trials
        .filter(|it| miss(it) <= GOAL.max(before.strain() - LEAST_GAIN))
        .min_by(|a, b| miss(a).total_cmp(&miss(b)).then(a.moved.total_cmp(&b.moved)));
    let spec = best.map_or_else(|| case.spec.clone(), |best| best.spec);

    let nodes = |spec: &Spec| spec.ring.clone().into_iter().flat_map(|ring| ring.nodes);
    let changed = nodes(case.spec).zip(nodes(&spec)).filter(|(old, new)| old != new);
    let changes = changed.map(|(old, new)| {
        format!("Change the weight of {} from {} to {}.", old.name, old.weight, new.weight)
    });
    let premise = "Weights are chosen as if all nodes were of one size.".to_owned();
    let changes = changes.chain((spec != *case.spec).then_some(premise)).collect();
    (spec, changes)
}

/// Why weights cannot help, if that is known beforehand.
pub(super) fn obstacle(case: &Case) -> Option<&'static str> {
    if case.spec.partitions.is_some() && case.options.by == Measure::Load {
        Some("a calendar's load is always on its newest partitions, so go by bytes or keys")
    } else {
        case.spec.stateful_set().map(|_| "the pods of a StatefulSet have no weights")
    }
}

/// `None` where the weights can go no further, or would move too much.
fn step(case: &Case, spec: &Spec, loads: &Loads, lever: Lever) -> Option<Trial> {
    let mut next = spec.clone();
    for node in &mut next.ring.as_mut()?.nodes {
        let Some(number) = case.scale.number(&node.name).filter(|&it| loads.fair[it] > 0.0) else {
            continue;
        };
        let (strain, weight) = (loads.strain_of(number), f64::from(node.weight));
        if strain > GOAL && lever != Lever::Raise {
            node.weight = ((weight * (GOAL / strain).powf(DAMPING)).floor() as u32).max(1);
        } else if strain < 1.0 && lever != Lever::Lower {
            let factor = strain.recip().min(loads.strain() / GOAL).powf(DAMPING);
            node.weight = ((weight * factor).ceil() as u32).min(MAX_WEIGHT);
        }
    }
    let target = resolve(&next, case.status).filter(|_| next != *spec)?.arrangement;
    let transfer = Transfer::between(&case.arrangement, &target, case.profile);
    let moved = transfer.total().bytes;
    let fits = case.may_move(moved) && !transfer.targets.values().any(Intake::lacks_room);
    fits.then(|| Trial { loads: case.scale.weigh(&target, case.profile), spec: next, moved })
}
