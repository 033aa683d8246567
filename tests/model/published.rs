//! A status that the controller has stored, with what the engine decides under it.
//!
//! Millions of states share a few hundred statuses, so the engine is asked once for each.

use std::fmt;

use shardmap::engine::{
    Span, SpanSet,
    protocol::{Duty, Fence, Keepers, Nodes, View},
    status::{Status, Step},
};

use crate::{
    scope::{NODES, POSITIONS, Sabotage, Scope},
    set::Set,
    store::Stored,
};

/// Every range that a filter can be over. A [`Set`] of ranges has indexes into this.
pub const RANGES: [Span; 3] = [Span::new(0, 0), Span::new(1, 1), Span::new(0, 1)];
/// A map has the next of these each time that it is made again.
pub const UIDS: [&str; 4] = ["first", "second", "third", "fourth"];

pub struct Published {
    pub uid: u8,
    pub status: &'static Status,
    pub view: &'static View,
    /// By node.
    pub fences: [Option<Fence<'static>>; 3],
    pub tasks: [Task; 3],
    /// By node and position, the nodes of which one must answer before it deletes there, if any must.
    pub keepers: [[Option<Set>; POSITIONS]; 3],
    /// The nodes that serve no router yet.
    pub merging: Set,
    /// The ranges that each node keeps filters over.
    pub filters: [Set; 3],
    /// The ranges that each node answers reads for, and so may supply a filter of.
    pub supplies: [Set; 3],
    /// Each set of nodes that a read without filters may ask.
    pub askees: Vec<Set>,
    /// The positions at which a node's records count for a read.
    pub counted: [Set; 3],
    /// By position.
    pub writers: [Option<Set>; POSITIONS],
    /// The nodes that a survey of each position asks.
    pub holders: [Set; POSITIONS],
}

/// A [`Duty`], by position.
#[derive(Clone, Copy, Default)]
pub struct Task {
    pub clear: Set,
    /// A merge has a part for each of two sources. Part `n` is of position `n % POSITIONS`.
    pub copy_from: [Set; 2 * POSITIONS],
}

impl Task {
    pub const CLEAR: usize = 2 * POSITIONS;

    /// What there is to do, in order.
    pub fn parts(&self) -> impl Iterator<Item = usize> {
        let copies = (0..Self::CLEAR).filter(|&part| !self.copy_from[part].is_empty());
        (!self.clear.is_empty()).then_some(Self::CLEAR).into_iter().chain(copies)
    }
}

impl Published {
    pub fn new(scope: &Scope, uid: u8, status: Status) -> Self {
        let status: &Status = Box::leak(Box::new(status));
        let view: &View =
            Box::leak(Box::new(View::new(UIDS[uid as usize], scope.placement, status)));
        let in_step = |step| {
            let mut status = status.clone();
            status.migration.iter_mut().for_each(|migration| migration.step = step);
            View::new("", scope.placement, &status)
        };
        let is_switching = matches!(
            status.step(),
            Some(Step::TargetFiltersUpdated | Step::RoutingSwitched | Step::SourcesReleased)
        );
        let for_filters = match scope.sabotage {
            Some(Sabotage::TargetFiltersLast) if is_switching => &in_step(Step::DataCopied),
            Some(Sabotage::SourceFiltersFirst) if is_switching => {
                &in_step(Step::SourceFiltersRebuilt)
            }
            _ => view,
        };
        let for_duties = match (scope.sabotage, status.step()) {
            (Some(Sabotage::RollbackReleasesSources), Some(Step::TargetsReleased)) => {
                &in_step(Step::SourcesReleased)
            }
            _ => view,
        };
        let writers = |position: usize| match scope.sabotage {
            Some(Sabotage::NoDoubleWrites) => view.readers(position as i64),
            _ => view.writers(position as i64),
        };
        let supplies = |name: &str| {
            let own = view.parts().iter().filter(|part| part.holders.iter().any(|h| **h == *name));
            own.map(|part| range(part.span)).collect()
        };
        let counted = |name| {
            let counts = |&position: &usize| view.counts(name, &Stored::FIRST.at(position), false);
            (0..POSITIONS).filter(counts).collect()
        };
        Self {
            uid,
            status,
            view,
            fences: NODES.map(|name| view.fence(name)),
            tasks: NODES.map(|name| task(for_duties.duty(name), scope)),
            keepers: NODES.map(|name| [0, 1].map(|position| keepers(view, name, position))),
            merging: (0..NODES.len()).filter(|&node| view.is_merging(NODES[node])).collect(),
            filters: NODES.map(|name| for_filters.filters(name).iter().map(only_range).collect()),
            supplies: NODES.map(supplies),
            askees: askees(view, Set::EMPTY, false),
            counted: NODES.map(counted),
            writers: [0, 1].map(|position| writers(position).ok().map(|nodes| indexes(&nodes))),
            holders: [0, 1].map(|position| indexes(&view.all_holders(position))),
        }
    }
}

/// Each set of nodes that a lookup may ask, if filters have ruled these ranges out.
pub fn askees(view: &View, ruled_out: Set, for_write: bool) -> Vec<Set> {
    if !view.placement().uses_filters() {
        return view.readers(0).into_iter().flatten().map(|name| indexes(&[name])).collect();
    }
    let mut choices = Vec::new();
    for favourite in NODES {
        let cost = |name: &str| name != favourite;
        let parts = view.parts().iter().enumerate();
        let maybe =
            parts.filter(|(_, part)| part.holders.is_empty() || !ruled_out.has(range(part.span)));
        let Ok(mut nodes) = view.askees(maybe.map(|(index, _)| index), cost) else { continue };
        if for_write {
            view.add_retiring(&mut nodes, cost);
        }
        if !choices.contains(&indexes(&nodes)) {
            choices.push(indexes(&nodes));
        }
    }
    choices
}

fn task(duty: Duty, scope: &Scope) -> Task {
    let (clear, copies) = match duty {
        Duty::Clear(spans) => (spans, Vec::new()),
        Duty::Copy(ranges) => (SpanSet::default(), ranges),
        Duty::Recover { replace, merge } => {
            let merge = if scope.sabotage == Some(Sabotage::NoMerge) { Vec::new() } else { merge };
            (replace.iter().map(|(span, _)| *span).collect(), [replace, merge].concat())
        }
        _ => Default::default(),
    };
    let mut task = Task::default();
    for position in 0..POSITIONS {
        if clear.contains(position as i64) {
            task.clear |= Set::of(position);
        }
        let covering = copies.iter().filter(|(span, _)| span.contains(position as i64));
        for (turn, (_, from)) in covering.enumerate() {
            let sources: Nodes = from.iter().map(|name| &**name).collect();
            task.copy_from[position + turn * POSITIONS] = indexes(&sources);
        }
    }
    task
}

fn keepers(view: &View, node: &str, position: i64) -> Option<Set> {
    match view.keepers(node, position).1 {
        Keepers::AnyOf(holders) => {
            Some(indexes(&holders.iter().map(|it| &**it).collect::<Nodes>()))
        }
        Keepers::Recovering => Some(Set::EMPTY),
        _ => None,
    }
}

fn indexes(names: &[&str]) -> Set {
    (0..NODES.len()).filter(|&node| names.contains(&NODES[node])).collect()
}

fn range(span: Span) -> usize {
    RANGES.iter().position(|&range| range == span).unwrap()
}

fn only_range(positions: &SpanSet) -> usize {
    range(positions.spans()[0])
}

impl fmt::Debug for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = self.status.step().map_or("settled", Step::name);
        let adopting = if self.status.adopting { ", adopting" } else { "" };
        write!(f, "{} map at {} ({step}{adopting})", UIDS[self.uid as usize], self.status.sequence)
    }
}
