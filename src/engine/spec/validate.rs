//! Refuses offline what the API server refuses.

use std::{fmt::Display, ops::RangeInclusive};

use itertools::Itertools;

use super::{
    Every, FilterSpec, Handover, MigrationSpec, Mode, NodeSpec, PartitionsSpec, Placement,
    RingSpec, ShardSpec, Spec, StatefulSetRef,
    limits::*,
    rules::{self, Rule},
};
use crate::engine::Span;

/// Why a spec is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
#[non_exhaustive]
pub struct Invalid {
    /// The path of the field, such as `spec.shards[3].id`.
    pub field: String,
    /// What is wrong with it, and what to do.
    pub problem: String,
}

/// While an error travels up, its `field` is the path from the value that is being checked.
type Checked = Result<(), Invalid>;

impl Spec {
    /// Checks everything that the API server checks of a new spec and that its types do not
    /// already rule out, and returns the first fault.
    pub fn validate(&self) -> Result<(), Invalid> {
        at("spec", self.check_fields().and_then(|()| self.check_combination()))
    }

    /// Checks that this spec may replace `old`: no immutable field differs.
    pub fn validate_change_from(&self, old: &Self) -> Result<(), Invalid> {
        let same_placement = self.placement == old.placement;
        let same_mode = self.migration.mode == old.migration.mode;
        let same_handover = self.migration.handover == old.migration.handover;
        at("spec.placement", holds(same_placement, rules::PLACEMENT_IS_IMMUTABLE))?;
        at("spec.migration.mode", holds(same_mode, rules::MODE_IS_IMMUTABLE))?;
        at("spec.migration.handover", holds(same_handover, rules::HANDOVER_IS_IMMUTABLE))
    }

    fn check_fields(&self) -> Checked {
        at(".limit", within(self.limit, 1..=MAX_COUNT))?;
        at(".shards", each(&self.shards, MAX_SHARDS, ShardSpec::check))?;
        let ids = self.shards.iter().map(|shard| &shard.id);
        at(".shards", unique(ids, rules::IDS_ARE_UNIQUE.message))?;
        at(".partitions", self.partitions.iter().try_for_each(PartitionsSpec::check))?;
        at(".minDepth", within(self.min_depth, 1..=MAX_COUNT))?;
        at(".domain", self.domain.iter().try_for_each(|domain| ordered(domain.span())))?;
        at(".loadLimit", within(self.load_limit, 1..=MAX_BARE_INTEGER))?;
        at(".ring", self.ring.iter().try_for_each(RingSpec::check))?;
        at(".filter", self.filter.check())?;
        let min_in_sync = self.replication.as_ref().and_then(|it| it.min_in_sync);
        at(".replication.minInSync", within(min_in_sync, 1..=MAX_REPLICAS as u32))?;
        at(".migration", self.migration.check())
    }

    fn check_combination(&self) -> Checked {
        match self.placement {
            Placement::Ring => {
                let has_shard_policy = self.has_range_policy()
                    || self.ring.as_ref().is_some_and(|ring| ring.max_load_percent.is_some());
                at(".ring", holds(self.ring.is_some(), rules::RING_MAP_HAS_RING))?;
                at(".shards", holds(self.shards.is_empty(), rules::RING_MAP_HAS_NO_SHARDS))?;
                holds(!has_shard_policy, rules::RING_MAP_HAS_NO_SHARD_POLICY)?;
            }
            Placement::HashRange => {
                let fits = |span| Span::HASHES.intersection(span) == Some(span);
                let check = |shard: &ShardSpec| holds(fits(shard.span()), rules::HASHES_FIT);
                at(".shards", each(&self.shards, MAX_SHARDS, check))?;
            }
            Placement::KeyRange | Placement::TimeRange | Placement::ExplicitRange => {}
        }
        if self.partitions.is_some() {
            let (is_time, has_shards) =
                (self.placement == Placement::TimeRange, !self.shards.is_empty());
            at(".partitions", holds(is_time, rules::PARTITIONS_ARE_TIMES))?;
            let stands_alone = !has_shards && !self.has_range_policy();
            at(".partitions", holds(stands_alone, rules::PARTITIONS_REPLACE_SHARDS))?;
        }
        let has_nodes = self.replication.is_none() || self.migration.mode == Mode::Acknowledged;
        at(".replication", holds(has_nodes, rules::REPLICATION_NEEDS_NODES))?;
        if self.migration.handover == Handover::Exclusive {
            holds(self.has_one_holder(), rules::EXCLUSIVE_HAS_ONE_HOLDER)?;
        }
        at(".minDepth", holds(self.min_depth <= Some(self.limit), rules::DEPTH_WITHIN_LIMIT))
    }

    fn has_one_holder(&self) -> bool {
        self.limit == 1
            && self.replication.is_none()
            && self.ring.as_ref().is_none_or(|ring| ring.replicas == 1)
            && self.shards.iter().all(|shard| shard.owners.len() <= 1)
    }

    fn has_range_policy(&self) -> bool {
        self.limit > 1
            || self.min_depth.is_some()
            || self.domain.is_some()
            || self.load_limit.is_some()
    }
}

impl PartitionsSpec {
    fn check(&self) -> Checked {
        at(".every", holds(self.every.parse::<Every>().is_ok(), rules::EVERY_IS_A_PERIOD))?;
        at(".ahead", within(self.ahead, 1..=MAX_SHARDS as u32))?;
        at(".keep", within(self.keep, 1..=MAX_SHARDS as u32))?;
        at(".timeZone", holds(self.zone().is_some(), rules::TIME_ZONE_IS_KNOWN))?;
        holds(self.ahead + self.keep.unwrap_or(0) < MAX_SHARDS as u32, rules::PARTITIONS_FIT)
    }
}

impl ShardSpec {
    fn check(&self) -> Checked {
        at(".id", name(&self.id))?;
        ordered(self.span())?;
        at(".owners", each(&self.owners, MAX_REPLICAS, |owner| name(owner)))?;
        at(".owners", unique(self.owners.iter(), "list each owner once"))?;
        at(".load", within(self.load, 0..=MAX_BARE_INTEGER))
    }
}

impl RingSpec {
    fn check(&self) -> Checked {
        at(".nodes", each(&self.nodes, MAX_NODES, NodeSpec::check))?;
        let names = self.nodes.iter().map(|node| &node.name);
        at(".nodes", unique(names, rules::NODES_ARE_UNIQUE.message))?;
        at(".statefulSet", self.stateful_set.iter().try_for_each(StatefulSetRef::check))?;
        at(".vnodes", within(self.vnodes, 1..=MAX_VNODES))?;
        at(".replicas", within(self.replicas as usize, 1..=MAX_REPLICAS))?;
        at(".maxLoadPercent", within(self.max_load_percent, 100..=MAX_LOAD_PERCENT))?;
        holds(self.stateful_set.is_none() || self.nodes.is_empty(), rules::ONE_SOURCE_OF_NODES)?;

        let weights: u64 = self.members().iter().map(|node| u64::from(node.weight)).sum();
        let most = MAX_RING_POINTS * u64::from(NodeSpec::DEFAULT_WEIGHT);
        holds(weights * u64::from(self.vnodes) <= most, rules::POINTS_FIT)
    }
}

impl NodeSpec {
    fn check(&self) -> Checked {
        at(".name", name(&self.name))?;
        at(".weight", within(self.weight, 0..=MAX_WEIGHT))?;
        at(".zone", self.zone.iter().try_for_each(|zone| name(zone)))
    }
}

impl StatefulSetRef {
    fn check(&self) -> Checked {
        let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_label = self.name.starts_with(is_edge)
            && self.name.ends_with(is_edge)
            && self.name.chars().all(|c| is_edge(c) || c == '-');
        at(".name", short(&self.name, MAX_STATEFUL_SET_NAME_BYTES))?;
        if !is_label {
            let advice = "use lowercase letters and digits, with dashes between";
            return at(
                ".name",
                refuse(format!("{:?} is no StatefulSet's name: {advice}", self.name)),
            );
        }
        at(".replicas", within(self.replicas as usize, 0..=MAX_NODES))
    }
}

impl FilterSpec {
    fn check(&self) -> Checked {
        let rates = MIN_FALSE_POSITIVE_RATE..=MAX_FALSE_POSITIVE_RATE;
        at(".falsePositiveRate", within(self.false_positive_rate, rates))?;
        at(".expectedKeys", within(self.expected_keys, 1..=MAX_EXPECTED_KEYS))
    }
}

impl MigrationSpec {
    fn check(&self) -> Checked {
        let is_exclusive = self.handover == Handover::Exclusive;
        let has_nodes = self.mode == Mode::Acknowledged;
        at(".handover", holds(!is_exclusive || has_nodes, rules::EXCLUSIVE_NEEDS_NODES))?;
        at(".stateless", holds(!self.stateless || is_exclusive, rules::STATELESS_IS_EXCLUSIVE))?;
        at(
            ".discardRanges",
            each(&self.discard_ranges, MAX_SHARDS, |range| ordered(range.span())),
        )?;
        at(
            ".approvedPlan",
            self.approved_plan.iter().try_for_each(|id| short(id, MAX_NAME_BYTES)),
        )?;
        at(".holdSourcesSeconds", within(self.hold_sources_seconds, 0..=MAX_COUNT))?;
        at(".maxBytesPerSecond", within(self.max_bytes_per_second, 1..=MAX_BARE_INTEGER))?;
        at(".progressDeadlineSeconds", within(self.progress_deadline_seconds, 1..=MAX_COUNT))
    }
}

fn at(path: impl Display, checked: Checked) -> Checked {
    checked.map_err(|inner| Invalid { field: format!("{path}{}", inner.field), ..inner })
}

fn refuse(problem: impl Into<String>) -> Checked {
    Err(Invalid { field: String::new(), problem: problem.into() })
}

fn holds(condition: bool, rule: Rule) -> Checked {
    if condition { Ok(()) } else { refuse(rule.message) }
}

fn ordered(span: Span) -> Checked {
    holds(span.start <= span.end, rules::START_NOT_ABOVE_END)
}

fn within<T: PartialOrd + Display>(
    value: impl Into<Option<T>>,
    range: RangeInclusive<T>,
) -> Checked {
    match value.into() {
        Some(value) if !range.contains(&value) => {
            refuse(format!("must be from {} to {}, not {value}", range.start(), range.end()))
        }
        _ => Ok(()),
    }
}

fn each<T>(items: &[T], most: usize, check: impl Fn(&T) -> Checked) -> Checked {
    if items.len() > most {
        return refuse(format!("must have at most {most} items, not {}", items.len()));
    }
    items
        .iter()
        .enumerate()
        .try_for_each(|(index, item)| at(format_args!("[{index}]"), check(item)))
}

fn unique<'a>(names: impl Iterator<Item = &'a String>, advice: &str) -> Checked {
    match names.duplicates().next() {
        Some(name) => refuse(format!("{name} appears twice; {advice}")),
        None => Ok(()),
    }
}

fn short(text: &str, most: usize) -> Checked {
    match text.chars().count() {
        length if length > most => {
            refuse(format!("must have at most {most} characters, not {length}"))
        }
        _ => Ok(()),
    }
}

fn name(text: &str) -> Checked {
    short(text, MAX_NAME_BYTES)?;
    let is_legal = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._/-".contains(c));
    if is_legal {
        return Ok(());
    }
    refuse(format!(
        "{text:?} must start with a letter or digit, and hold only letters, digits and . _ / -"
    ))
}
