//! Whom a lookup asks, and what it makes of the answers.

use smallvec::SmallVec;

use crate::engine::{
    Span,
    layout::Layout,
    protocol::{Nodes, Unroutable, View},
    record::Record,
};

/// The records of one key that count, at any position, tombstones included.
pub type Found = SmallVec<[Record; 1]>;

/// Why a key is looked up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// For its value.
    Read,
    /// For a round of a [`Write`](super::Write), which needs every holder of these positions asked.
    Write(Vec<i64>),
}

/// Picks the nodes that lookups ask, under one view and one state of the filters.
pub struct ReplicaSelector<'a, Rank> {
    view: &'a View,
    rank: Rank,
    /// A holder of each part that no believed filter speaks for. Any key may be there.
    unfiltered: Result<Nodes<'a>, Unroutable>,
}

impl<'a, Cost: Ord, Rank: Fn(&str) -> Cost> ReplicaSelector<'a, Rank> {
    /// `unfiltered` are indexes into [`View::parts`]. Of a range's holders, the first with the lowest
    /// `rank` is asked.
    pub fn new(view: &'a View, unfiltered: impl IntoIterator<Item = usize>, rank: Rank) -> Self {
        Self { view, unfiltered: view.askees(unfiltered, &rank), rank }
    }

    /// The nodes to ask for a key, each once: for its `position` if it tells that, or else for the
    /// parts whose filters have `matched` it.
    pub fn targets(
        &self,
        position: Option<i64>,
        matched: impl IntoIterator<Item = usize>,
        purpose: &Purpose,
    ) -> Result<Nodes<'a>, Unroutable> {
        let Self { view, rank, unfiltered } = self;
        if let Some(position) = position {
            let mut readers = view.readers(position)?;
            if readers.len() > 1 {
                readers = readers.into_iter().min_by_key(|node| rank(node)).into_iter().collect();
            }
            return Ok(readers);
        }
        let mut nodes = unfiltered.clone()?;
        view.add_holders(&mut nodes, matched, rank)?;
        if let Purpose::Write(survey) = purpose {
            view.add_retiring(&mut nodes, rank);
            for holder in survey.iter().flat_map(|&position| view.all_holders(position)) {
                if !nodes.contains(&holder) {
                    nodes.push(holder);
                }
            }
        }
        Ok(nodes)
    }
}

/// One try to find one key. It has an answer only once every node that it asks has replied.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lookup<Error> {
    for_write: bool,
    awaited: usize,
    found: Result<Found, Error>,
}

impl<Error> Lookup<Error> {
    /// A lookup that asks `targets`, or that has none for this reason.
    pub fn new(targets: Result<&[&str], Error>, purpose: &Purpose) -> Self {
        let awaited = targets.as_ref().map_or(0, |nodes| nodes.len());
        Self { for_write: *purpose != Purpose::Read, awaited, found: targets.map(|_| Found::new()) }
    }

    /// Takes a record from `node`'s reply.
    pub fn handle_record(&mut self, view: &View, node: &str, record: Record) {
        if let Ok(found) = &mut self.found
            && view.counts(node, &record, self.for_write)
        {
            found.push(record);
        }
    }

    /// A node's reply is complete, or has failed. One failure fails the try: the key may be there.
    pub fn handle_reply(&mut self, reply: Result<(), Error>) {
        self.awaited = self.awaited.saturating_sub(1);
        if let Err(error) = reply {
            self.found = Err(error);
        }
    }

    /// Whether no reply is outstanding.
    pub fn is_done(&self) -> bool {
        self.awaited == 0
    }

    /// What it has found, once it is done. A read returns the [`newest`] of that.
    pub fn finish(self) -> Option<Result<Found, Error>> {
        self.is_done().then_some(self.found)
    }
}

impl View {
    /// The nodes that between them can answer for these of its [`parts`](Self::parts). Each is
    /// asked once, however many of the parts it holds.
    ///
    /// `cost` ranks a range's holders: the lowest is asked, and the first of equals.
    pub fn askees<Cost: Ord>(
        &self,
        parts: impl IntoIterator<Item = usize>,
        cost: impl Fn(&str) -> Cost,
    ) -> Result<Nodes<'_>, Unroutable> {
        if self.parts().is_empty() {
            return Err(Unroutable::Empty);
        }
        let mut nodes = Nodes::new();
        self.add_holders(&mut nodes, parts, cost).map(|()| nodes)
    }

    fn add_holders<'a, Cost: Ord>(
        &'a self,
        nodes: &mut Nodes<'a>,
        parts: impl IntoIterator<Item = usize>,
        cost: impl Fn(&str) -> Cost,
    ) -> Result<(), Unroutable> {
        let mut parts = parts.into_iter().filter_map(|index| self.parts().get(index));
        parts.try_for_each(|part| self.choose(nodes, &self.read().layout, part.span, &cost))
    }

    /// Adds the nodes that a lookup before a write must also ask: a rollback would bring their
    /// ranges back into use, and the write must not have missed a record there.
    pub fn add_retiring<'a, Cost: Ord>(
        &'a self,
        nodes: &mut Nodes<'a>,
        cost: impl Fn(&str) -> Cost,
    ) {
        for &span in self.retiring().spans() {
            // Only held ranges retire, so each has a holder.
            let _ = self.choose(nodes, &self.old.layout, span, &cost);
        }
    }

    /// Every node in sync that may have a record at `position` which a read could find, now or later.
    pub fn all_holders(&self, position: i64) -> Nodes<'_> {
        let mut nodes = self.keeping(position);
        nodes.retain(|node| self.is_in_sync(node));
        nodes
    }

    /// The same, with those that are returning.
    pub(super) fn keeping(&self, position: i64) -> Nodes<'_> {
        match self.writers(position) {
            Err(Unroutable::InTransit(_)) => {
                let holders = self.old.layout.at(position).into_iter().flat_map(|at| &at.holders);
                holders.map(|holder| &**holder).collect()
            }
            writers => writers.unwrap_or_default(),
        }
    }

    /// Whether a record that `node` returns counts. Anything else is a leftover or, to a read, half
    /// a copy.
    pub fn counts(&self, node: &str, record: &Record, for_write: bool) -> bool {
        self.read().layout.at(record.position).is_some_and(|at| at.is_held_by(node))
            || for_write && self.all_holders(record.position).contains(&node)
    }

    /// Makes sure that `nodes` has a holder of every position in `span`.
    fn choose<'a, Cost: Ord>(
        &self,
        nodes: &mut Nodes<'a>,
        layout: &'a Layout,
        span: Span,
        cost: &impl Fn(&str) -> Cost,
    ) -> Result<(), Unroutable> {
        for (piece, holders) in layout.within(span) {
            let holders = || holders.iter().map(|it| &**it).filter(|it| self.is_in_sync(it));
            if !holders().any(|holder| nodes.contains(&holder)) {
                let cheapest = holders().min_by_key(|node| cost(node));
                nodes.push(cheapest.ok_or(Unroutable::Lost(piece.start))?);
            }
        }
        Ok(())
    }
}

/// The record that a read returns, of those found for one key at any position.
pub fn newest(found: impl IntoIterator<Item = Record>, now_ms: u64) -> Option<Record> {
    found.into_iter().max_by_key(|record| record.version).filter(|record| record.is_live(now_ms))
}
