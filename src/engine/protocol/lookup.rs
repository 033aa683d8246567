//! Whom a lookup asks, and what it makes of the answers.

use super::{Nodes, Unroutable, View};
use crate::engine::{Span, layout::Layout, record::Record};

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
        for part in parts.into_iter().filter_map(|index| self.parts().get(index)) {
            choose(&mut nodes, &self.read().layout, part.span, &cost)?;
        }
        Ok(nodes)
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
            let _ = choose(nodes, &self.old.layout, span, &cost);
        }
    }

    /// Every node that may have a record at `position` which a read could find, now or later.
    pub fn all_holders(&self, position: i64) -> Nodes<'_> {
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
}

/// Makes sure that `nodes` has a holder of every position in `span`.
fn choose<'a, Cost: Ord>(
    nodes: &mut Nodes<'a>,
    layout: &'a Layout,
    span: Span,
    cost: &impl Fn(&str) -> Cost,
) -> Result<(), Unroutable> {
    for (piece, holders) in layout.within(span) {
        let holders = || holders.iter().map(|holder| &**holder);
        if !holders().any(|holder| nodes.contains(&holder)) {
            nodes.push(
                holders().min_by_key(|node| cost(node)).ok_or(Unroutable::Lost(piece.start))?,
            );
        }
    }
    Ok(())
}

/// The record that a read returns, of those found for one key at any position.
pub fn newest(found: impl IntoIterator<Item = Record>, now_ms: u64) -> Option<Record> {
    found.into_iter().max_by_key(|record| record.version).filter(|record| record.is_live(now_ms))
}
