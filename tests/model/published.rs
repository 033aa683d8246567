//! A status that the controller has stored, with what the engine decides under it.
//!
//! Millions of states share a few hundred statuses, so the engine is asked once for each.

use std::fmt;

use shardmap::engine::{
    Span, SpanSet,
    protocol::{Fence, View},
    status::{Status, Step},
};

use crate::{
    machines::lookup,
    scope::{NODES, POSITIONS, Sabotage, Scope},
    set::Set,
    store::Stored,
};

/// Every range that a filter can be over. A [`Set`] of ranges has indexes into this.
pub const RANGES: [Span; 3] = [Span::new(0, 0), Span::new(1, 1), Span::new(0, 1)];
/// A map has the next of these each time that it is made again.
pub const UIDS: [&str; 4] = ["first", "second", "third", "fourth"];

/// What a request to each node carries.
pub type Fences = [Option<Fence<'static>>; 3];

pub struct Published {
    pub uid: u8,
    pub status: &'static Status,
    pub view: &'static View,
    pub fences: Fences,
    /// Whether a store is about to be struck.
    pub has_loss: bool,
    /// The ranges that each node answers reads for, and so may supply a filter of.
    pub supplies: [Set; 3],
    /// Each set of nodes that a read without filters may ask.
    pub read_targets: Vec<Set>,
    /// The positions at which a node's records count for a read.
    pub counted: [Set; 3],
    /// By position, the nodes that a router sends a write to, and all that must get it.
    pub writers: [Option<Set>; POSITIONS],
    pub holders: [Set; POSITIONS],
}

impl Published {
    pub fn new(scope: &Scope, uid: u8, status: Status) -> Self {
        let status: &Status = Box::leak(Box::new(status));
        let view: &View =
            Box::leak(Box::new(View::new(UIDS[uid as usize], scope.placement, status)));
        let writers = |position: usize| match scope.sabotage {
            Some(Sabotage::NoDoubleWrites) => view.readers(position as i64).ok().map(indexes),
            _ => Some(indexes(view.recipients(&[Stored::FIRST.at(position)]).ok()?.into_keys())),
        };
        let holders = |position| {
            let mut nodes = view.writers(position).unwrap_or_default();
            nodes.retain(|it| {
                view.is_in_sync(it) || scope.sabotage != Some(Sabotage::NoWritesToReturning)
            });
            indexes(nodes)
        };
        let supplies = |name: &str| {
            let parts = view
                .parts()
                .iter()
                .filter(|_| scope.placement.uses_filters() && view.is_in_sync(name));
            let own = parts.filter(|part| part.holders.iter().any(|h| **h == *name));
            own.map(|part| range(part.span)).collect()
        };
        Self {
            uid,
            status,
            view,
            fences: fences(view),
            has_loss: status.latest_loss().is_some(),
            supplies: NODES.map(supplies),
            read_targets: lookup::targets(view, Set::EMPTY, None),
            counted: [0, 1, 2].map(|node| lookup::counted(view, node)),
            writers: [0, 1].map(writers),
            holders: [0, 1].map(holders),
        }
    }
}

pub fn fences(view: &View) -> Fences {
    let keep = |text: &str| &*text.to_owned().leak();
    NODES.map(|name| {
        let fence = view.fence(name)?;
        Some(Fence {
            uid: keep(fence.uid),
            store_id: keep(fence.store_id),
            sequence: fence.sequence,
        })
    })
}

pub fn indexes<'a>(names: impl IntoIterator<Item = &'a str>) -> Set {
    names.into_iter().map(|name| NODES.iter().position(|&node| node == name).unwrap()).collect()
}

pub fn range(span: Span) -> usize {
    RANGES.iter().position(|&range| range == span).unwrap()
}

pub fn ranges<'a>(filters: impl IntoIterator<Item = &'a SpanSet>) -> Set {
    filters.into_iter().map(|positions| range(positions.spans()[0])).collect()
}

impl fmt::Debug for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = self.status.step().map_or("settled", Step::name);
        let adopting = if self.status.adopting { ", adopting" } else { "" };
        write!(f, "{} map at {} ({step}{adopting}", UIDS[self.uid as usize], self.status.sequence)?;
        for listed in &self.status.out_of_sync {
            let state = if listed.returning_sequence.is_some() { "returning" } else { "left out" };
            write!(f, ", {} {state}", listed.node)?;
        }
        write!(f, ")")
    }
}
