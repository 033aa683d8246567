//! Chooses the node that each filter comes from, and another when that one fails.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    feed::{Feed, Supply},
    metrics::Metrics,
    slots::Slot,
};
use crate::engine::{Span, protocol::View};

/// How long after a node's feed has failed it is tried again.
pub(super) const RETRY: Duration = Duration::from_millis(250);

/// The parts that need a filter, by index.
pub(super) fn filtered_parts(view: &View) -> impl Iterator<Item = (usize, Span)> {
    let parts = view.parts().iter().enumerate().filter(|_| view.placement().uses_filters());
    parts.filter(|(_, part)| !part.holders.is_empty()).map(|(index, part)| (index, part.span))
}

#[derive(Default)]
pub(super) struct Suppliers {
    feeds: HashMap<String, Feed>,
    /// The node that each filter comes from.
    chosen: HashMap<Span, String>,
    failed_at: HashMap<String, Instant>,
    /// Whether some filter has no feed, so that it is worth trying again.
    pub(super) is_short: bool,
}

impl Suppliers {
    /// The node that supplies the filter over `span`, and the slot that it is in, once it is loaded.
    pub(super) fn loaded(&self, span: Span) -> Option<(&str, &Arc<Supply>, Arc<Slot>)> {
        let node = self.chosen.get(&span)?;
        let supply = &self.feeds.get(node)?.supply;
        Some((node, supply, supply.slot(span)?))
    }

    pub(super) fn assign(
        &mut self,
        view: &View,
        metrics: &Metrics,
        start: impl Fn(&str) -> Option<Feed>,
    ) {
        for (node, feed) in self.feeds.extract_if(|node, feed| !feed.serves(view, node)) {
            if feed.supply.has_ended() {
                metrics.lapsed_leases.inc_by(feed.supply.was_leased().into());
                self.failed_at.insert(node, Instant::now());
            }
        }
        let mut wanted = HashMap::<&str, BTreeSet<Span>>::new();
        let mut chosen = HashMap::new();
        for (index, span) in filtered_parts(view) {
            // A filter is large, so it stays with the node that supplies it for as long as it can.
            let is_supplier = |node: &str| {
                self.feeds.contains_key(node) && self.chosen.get(&span).is_some_and(|n| n == node)
            };
            let failure =
                |node| self.failed_at.get(node).filter(|_| !self.feeds.contains_key(node));
            let holders = view.parts()[index].holders.iter().map(|holder| &**holder);
            if let Some(node) = holders.min_by_key(|&node| (!is_supplier(node), failure(node))) {
                wanted.entry(node).or_default().insert(span);
                chosen.insert(span, node.to_owned());
            }
        }
        self.chosen = chosen;
        self.feeds.retain(|node, _| wanted.contains_key(&**node));

        self.is_short = false;
        for (node, spans) in wanted {
            let may_start = self.failed_at.get(node).is_none_or(|at| at.elapsed() >= RETRY);
            if !self.feeds.contains_key(node) && may_start {
                match start(node) {
                    Some(feed) => drop(self.feeds.insert(node.to_owned(), feed)),
                    None => drop(self.failed_at.insert(node.to_owned(), Instant::now())),
                }
            }
            match self.feeds.get(node) {
                Some(feed) => feed.want(spans),
                None => self.is_short = true,
            }
        }
    }
}
