//! From measurements to a spec that evens them out, with as little copying as it can find.
//!
//! Listed shards are split, merged and given other owners. A ring or a calendar has only its weights.

mod board;
mod merge;
mod pieces;
mod reasons;
mod scale;
mod shed;
mod weights;

use jiff::Timestamp;

use self::scale::Scale;
pub(crate) use self::scale::capacities;
use super::{
    arrangement::{Arrangement, Resolved},
    migration::{Observation, listed_spec, settle},
    prose::listed,
    spec::{Mode, Placement, Spec},
    status::{Condition, Status},
    usage::{Measure, Profile, Transfer},
};

/// The busiest node should have no more than this many times its fair share.
const PROMISED: f64 = 1.15;
/// Advice starts above the first of these and aims for the second, so that noise starts no more.
pub(crate) const TOLERATED: f64 = 1.14;
const GOAL: f64 = 1.12;
/// Advice that misses the goal must gain at least this much.
const LEAST_GAIN: f64 = 0.02;

/// What to even out, and at what cost.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// What makes a node busy.
    pub by: Measure,
    /// The most bytes that may be copied.
    pub max_move: Option<u64>,
}

/// A spec, and why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Advice {
    /// Equal to the old one if there is nothing to do.
    pub spec: Spec,
    /// Sentences for people.
    pub reasons: Vec<String>,
}

/// Why there is no advice to be had now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unadvisable {
    /// Nothing measures it.
    #[error("its migration.mode is Immediate, so it has no nodes that measure it")]
    Immediate,
    /// Its load is not what it will be.
    #[error("it must be Ready and not Degraded, but: {0}")]
    Unsettled(String),
    /// The advice would undo, or hide, another change.
    #[error("the manifest's layout is not the one in use; apply it first, or fetch the latest")]
    OtherLayout,
    /// Some figures are missing.
    #[error(
        "{0} must first report usage under the present layout; try again in 15 seconds, and upgrade any node that never does"
    )]
    Unmeasured(String),
    /// What would even it out cannot be written down.
    #[error("the spec's own rules would undo the advice: {0}")]
    Refused(String),
}

/// One map, as it was measured.
struct Case<'a> {
    spec: &'a Spec,
    status: &'a Status,
    profile: &'a Profile,
    options: Options,
    arrangement: Arrangement,
    scale: Scale,
}

/// The spec to go on with, for a map that has settled on `spec`.
pub fn advise(
    spec: &Spec,
    status: &Status,
    profile: &Profile,
    options: Options,
) -> Result<Advice, Unadvisable> {
    check(spec, status, profile)?;
    let scale = Scale::new(spec, status, profile, options.by);
    let case = Case { spec, status, profile, options, arrangement: status.arrangement(), scale };

    let before = case.scale.weigh(&case.arrangement, profile);
    let is_uneven = before.strain() > TOLERATED.max(GOAL + 3.0 * case.scale.noise);
    let (advised, changes) = if has_only_weights(spec) {
        weights::advise(&case, &before, is_uneven)
    } else {
        pieces::advise(&case, shed::even_out(&case, &before, is_uneven))?
    };

    let mut reasons = reasons::findings(&case, &before);
    if changes.is_empty() {
        reasons.push(reasons::no_change(&case, &before, is_uneven));
        return Ok(Advice { spec: spec.clone(), reasons });
    }
    let settled = settle(&advised, status, as_of(status));
    if let Some(stall) = settled.condition(Condition::STALLED).filter(|it| it.is_true()) {
        return Err(Unadvisable::Refused(stall.message.clone()));
    }
    let target = settled.arrangement();
    let transfer = Transfer::between(&case.arrangement, &target, profile);
    reasons.extend(changes);
    reasons.push(reasons::outcome(&case, &case.scale.weigh(&target, profile), &transfer));
    Ok(Advice { spec: advised, reasons })
}

fn check(spec: &Spec, status: &Status, profile: &Profile) -> Result<(), Unadvisable> {
    if spec.migration.mode != Mode::Acknowledged {
        return Err(Unadvisable::Immediate);
    }
    let unready = status.condition(Condition::READY).filter(|it| !it.is_true());
    let degraded = status.condition(Condition::DEGRADED);
    let degraded = degraded.filter(|it| it.is_true() && it.reason != Condition::COVERAGE_ENDING);
    if let Some(condition) = unready.or(degraded) {
        return Err(Unadvisable::Unsettled(condition.message.clone()));
    }
    if resolve(spec, status).is_none_or(|wanted| wanted.digest != status.digest) {
        return Err(Unadvisable::OtherLayout);
    }
    let is_current = |node: &&String| {
        profile.usages.get(*node).is_some_and(|it| !it.counting && it.digest == status.digest)
    };
    match listed(status.holders().iter().filter(|node| !is_current(node))) {
        nodes if nodes.is_empty() => Ok(()),
        nodes => Err(Unadvisable::Unmeasured(nodes)),
    }
}

fn has_only_weights(spec: &Spec) -> bool {
    spec.placement == Placement::Ring || spec.partitions.is_some()
}

/// The layout that the map would have next.
fn resolve(spec: &Spec, status: &Status) -> Option<Resolved> {
    Resolved::of(&listed_spec(&Observation::new(spec, status, as_of(status)))).ok()
}

/// A time at which no roll is due.
fn as_of(status: &Status) -> Timestamp {
    status.calendar.as_ref().and_then(|calendar| calendar.added_as_of).unwrap_or_default()
}

impl Case<'_> {
    fn may_move(&self, bytes: f64) -> bool {
        self.options.max_move.is_none_or(|most| bytes <= most as f64)
    }
}
