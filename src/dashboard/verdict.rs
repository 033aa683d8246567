//! How a map is doing in one word, and what to do about it.

use kube::ResourceExt;
use serde::Serialize;

use crate::{
    api::ShardMap,
    engine::{
        advice::TOLERATED,
        prose::listed,
        status::{Condition, Status},
        usage::{Measure, Overview},
    },
};

/// With fewer requests a second, or keys, an imbalance is no matter.
const NOTABLE_LOAD: f64 = 100.0;
const NOTABLE_KEYS: f64 = 1000.0;

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(super) enum Verdict {
    Ready,
    Reconciling,
    Degraded,
    Stalled,
    /// The controller has not seen its spec.
    Pending,
    Unreadable,
}

#[derive(Serialize)]
pub(super) struct Task {
    text: String,
    command: Option<String>,
}

impl Verdict {
    pub fn of(map: &ShardMap) -> Self {
        let is_current = |it: &&Status| Some(it.observed_generation) == map.metadata.generation;
        match map.status.as_ref().filter(is_current) {
            None => Self::Pending,
            Some(status) if status.is(Condition::STALLED) => Self::Stalled,
            Some(status) if status.is(Condition::DEGRADED) => Self::Degraded,
            Some(status) if status.is(Condition::READY) => Self::Ready,
            Some(_) => Self::Reconciling,
        }
    }
}

/// What a person could do next, the most pressing first.
pub(super) fn tasks(map: &ShardMap, status: &Status, overview: &Overview) -> Vec<Task> {
    let (verdict, mut tasks) = (Verdict::of(map), Vec::new());
    let on_map = format!("{} -n {}", map.name_any(), map.namespace().unwrap_or_default());
    let mut add = |text: &str, command| tasks.push(Task { text: text.to_owned(), command });

    if verdict == Verdict::Pending {
        add("The controller has not seen this spec. If that lasts, check that it runs.", None);
    }
    for kind in [Condition::STALLED, Condition::DEGRADED] {
        if let Some(condition) = status.condition(kind).filter(|it| it.is_true()) {
            add(&condition.message, Some(format!("kubectl describe shardmap {on_map}")));
        }
    }
    if let Some(plan) = &status.plan_awaiting_approval {
        add(
            &format!("The plan {plan} waits for approval."),
            Some(format!("shardmap approve {on_map} {plan}")),
        );
    }
    if map.spec.migration.paused {
        add("Migrations are paused.", Some(format!("shardmap resume {on_map}")));
    }
    if verdict == Verdict::Ready && overview.unmeasured.is_empty() {
        if let Some((by, times)) = worst_imbalance(map, overview) {
            let text = format!("By {by}, the busiest node has {times:.2} times its fair share.");
            add(&text, Some(format!("shardmap advise {on_map} -f FILE --by {by}")));
        }
    } else if verdict == Verdict::Ready {
        add(&format!("No usage is known yet of {}.", listed(&overview.unmeasured)), None);
    }
    tasks
}

fn worst_imbalance(map: &ShardMap, overview: &Overview) -> Option<(Measure, f64)> {
    let total =
        |by| overview.nodes.iter().filter_map(|node| node.amounts).map(|it| it.by(by)).sum::<f64>();
    let matters = |by| match by {
        // A calendar's load is always on its newest partitions.
        Measure::Load => map.spec.partitions.is_none() && total(by) >= NOTABLE_LOAD,
        _ => total(Measure::Keys) >= NOTABLE_KEYS,
    };
    let uneven =
        overview.imbalance.iter().filter(|&(&by, &times)| times > TOLERATED && matters(by));
    uneven.map(|(&by, &times)| (by, times)).max_by(|a, b| a.1.total_cmp(&b.1))
}
