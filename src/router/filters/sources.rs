//! Chooses the node that each filter comes from, and another when that one fails.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    slots::Slot,
    subscription::{Handle, Source},
};
use crate::{
    engine::{Span, protocol::View},
    retry::Backoff,
    router::metrics::Metrics,
};

/// The parts that need a filter, by index.
pub(super) fn filtered_parts(view: &View) -> impl Iterator<Item = (usize, Span)> {
    let parts = view.parts().iter().enumerate().filter(|_| view.placement().uses_filters());
    parts.filter(|(_, part)| !part.holders.is_empty()).map(|(index, part)| (index, part.span))
}

#[derive(Default)]
pub(super) struct FilterSources {
    /// By node.
    streams: HashMap<String, Handle>,
    /// The node that each filter comes from.
    chosen: HashMap<Span, String>,
    failures: HashMap<String, Failure>,
}

struct Failure {
    at: Instant,
    retry_at: Instant,
    backoff: Backoff,
}

impl FilterSources {
    /// The node that the filter over `span` comes from, and the slot that it is in, once it is loaded.
    pub(super) fn loaded(&self, span: Span) -> Option<(&str, &Arc<Source>, Arc<Slot>)> {
        let node = self.chosen.get(&span)?;
        let source = &self.streams.get(node)?.source;
        Some((node, source, source.slot(span)?))
    }

    /// Returns when to try again, if some filter is left without a stream.
    pub(super) fn assign(
        &mut self,
        view: &View,
        metrics: &Metrics,
        open: impl Fn(&str) -> Option<Handle>,
    ) -> Option<Instant> {
        self.drop_useless(view, metrics);
        let wanted = self.choose(view);
        self.streams.retain(|node, _| wanted.contains_key(&**node));

        let mut retries = Vec::new();
        for (node, spans) in wanted {
            let is_due = self.failures.get(node).is_none_or(|it| it.retry_at <= Instant::now());
            if !self.streams.contains_key(node) && is_due {
                match open(node) {
                    Some(stream) => drop(self.streams.insert(node.to_owned(), stream)),
                    None => self.note_failure(node.to_owned(), false),
                }
            }
            match self.streams.get(node) {
                Some(stream) => stream.want(spans),
                None => retries.extend(self.failures.get(node).map(|failure| failure.retry_at)),
            }
        }
        retries.into_iter().min()
    }

    fn drop_useless(&mut self, view: &View, metrics: &Metrics) {
        let is_useless =
            |node: &String, it: &mut Handle| !it.source.subscription.lock().serves(view, node);
        for (node, stream) in self.streams.extract_if(is_useless).collect::<Vec<_>>() {
            let subscription = stream.source.subscription.lock();
            if subscription.has_ended() {
                metrics.lapsed_leases.inc_by(subscription.was_leased().into());
                self.note_failure(node, subscription.was_leased());
            }
        }
    }

    /// The filters to get from each node.
    fn choose<'a>(&mut self, view: &'a View) -> HashMap<&'a str, BTreeSet<Span>> {
        let (mut wanted, mut chosen) = (HashMap::<_, BTreeSet<_>>::new(), HashMap::new());
        for (index, span) in filtered_parts(view) {
            // A filter is large, so it stays with its source for as long as it can.
            let is_source = |node: &str| {
                self.streams.contains_key(node) && self.chosen.get(&span).is_some_and(|n| n == node)
            };
            let failed_at = |node| {
                self.failures.get(node).filter(|_| !self.streams.contains_key(node)).map(|it| it.at)
            };
            let holders = view.parts()[index].holders.iter().map(|holder| &**holder);
            let holders = holders.filter(|holder| view.is_in_sync(holder));
            if let Some(node) = holders.min_by_key(|&node| (!is_source(node), failed_at(node))) {
                wanted.entry(node).or_default().insert(span);
                chosen.insert(span, node.to_owned());
            }
        }
        self.chosen = chosen;
        wanted
    }

    fn note_failure(&mut self, node: String, has_worked: bool) {
        let first = || Backoff::new(Duration::from_millis(100), Duration::from_millis(500));
        let earlier = self.failures.remove(&node).filter(|_| !has_worked);
        let (at, mut backoff) = (Instant::now(), earlier.map_or_else(first, |it| it.backoff));
        self.failures.insert(node, Failure { at, retry_at: at + backoff.next_pause(), backoff });
    }
}
