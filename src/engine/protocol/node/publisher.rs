//! A node's filters, in step with its store and with the routers that have copies of them.
//!
//! A record goes into the store first and into the filters after. So a filter always has every key
//! that the store has acknowledged at its positions, whatever step the map is at.

use std::{collections::BTreeMap, mem, time::Instant};

use bytes::Bytes;

use super::{Stored, Subscribers, Waiter};
use crate::engine::{Span, SpanSet, filter::KeyHash, protocol::lease::Event};

/// 4 MiB. A build that lets more keys pile up is given up.
const MAX_STORED_SINCE: usize = 1 << 19;

/// A set of keys that may say yes to others too.
pub trait KeyFilter {
    /// Adds a key.
    fn insert(&mut self, key: KeyHash);
    /// At most `limit` bytes of a copy for a router, from `offset` on, and whether they are the last.
    fn read(&self, offset: usize, limit: usize) -> (Bytes, bool);
}

/// Where a stored record comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// A router's write, with a number that no other write under way has.
    Write(u64),
    /// A copy from another node.
    Copy,
    /// The tombstone of an expired value.
    Expiry,
}

/// The node's end of every filter lease.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Publisher<F> {
    /// By the positions that they cover.
    filters: BTreeMap<SpanSet, F>,
    draft: Option<Draft>,
    /// The routers that follow the filters.
    pub subscribers: Subscribers,
}

/// A filter that is being built from a scan, and the keys that the scan may have missed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Draft {
    positions: SpanSet,
    stored_since: Vec<KeyHash>,
}

impl<F> Default for Publisher<F> {
    fn default() -> Self {
        Self { filters: BTreeMap::new(), draft: None, subscribers: Subscribers::default() }
    }
}

impl<F: KeyFilter> Publisher<F> {
    /// Takes records that the store has just taken. A put that failed may have taken effect too.
    ///
    /// Its acknowledgement must wait while the returned waiter [is held](Subscribers::is_held).
    pub fn handle_stored(
        &mut self,
        origin: Origin,
        records: &[Stored],
        now: Instant,
    ) -> Option<Waiter> {
        match origin {
            Origin::Write(number) => self.insert(records, Some(Waiter::Write(number)), now),
            // A router may still follow this range from when the node last held it. Nobody need
            // wait for it: it confirms these keys before it confirms the next step's sequence.
            Origin::Copy => self.insert(records, None, now),
            // The value has put the key there already.
            Origin::Expiry => None,
        }
    }

    fn insert(
        &mut self,
        records: &[Stored],
        waiter: Option<Waiter>,
        now: Instant,
    ) -> Option<Waiter> {
        // There may be thousands of filters, and each need then not look at every record.
        let mut sorted = records.to_vec();
        sorted.sort_by_key(|record| record.position);
        for (positions, filter) in &mut self.filters {
            keys_in(positions, &sorted).for_each(|key| filter.insert(key));
        }
        if let Some(draft) = &mut self.draft {
            draft.stored_since.extend(keys_in(&draft.positions, &sorted));
        }
        self.draft.take_if(|draft| draft.stored_since.len() >= MAX_STORED_SINCE);
        self.subscribers.send_inserts(&sorted, waiter, now);
        waiter
    }

    /// Call this before scanning `positions` for a filter. One is built at a time.
    pub fn begin_build(&mut self, positions: SpanSet) {
        self.draft = Some(Draft { positions, stored_since: Vec::new() });
    }

    /// Whether that build is still under way. If not, begin again.
    pub fn is_building(&self) -> bool {
        self.draft.is_some()
    }

    /// Hands over the keys that the scan may have missed so far. They must go into its filter.
    pub fn take_stored_since(&mut self) -> Vec<KeyHash> {
        self.draft.as_mut().map(|draft| mem::take(&mut draft.stored_since)).unwrap_or_default()
    }

    /// Puts the filter from that scan in use, and returns the one that it replaces.
    pub fn finish_build(&mut self, mut filter: F) -> Option<F> {
        let Draft { positions, stored_since } = self.draft.take()?;
        stored_since.into_iter().for_each(|key| filter.insert(key));
        self.subscribers.offer(&positions);
        self.filters.insert(positions, filter)
    }

    /// Gives the build up, if one is under way.
    pub fn cancel_build(&mut self) {
        self.draft = None;
    }

    /// Takes out every filter but those over `wanted`.
    pub fn keep_only(&mut self, wanted: &[SpanSet]) -> BTreeMap<SpanSet, F> {
        let kept = wanted.iter().filter_map(|positions| self.filters.remove_entry(positions));
        let kept = kept.collect();
        mem::replace(&mut self.filters, kept)
    }

    /// Drops the filters and ends every stream. The node's report is held while any lease runs.
    pub fn close(&mut self, now: Instant) {
        self.filters.clear();
        self.subscribers.close_all(now);
    }

    /// The filters in use, by their positions.
    pub fn filters(&self) -> &BTreeMap<SpanSet, F> {
        &self.filters
    }

    /// The tightest filter that covers `span`.
    pub fn covering(&self, span: Span) -> Option<&F> {
        covering(&self.filters, span).map(|(_, filter)| filter)
    }

    /// The next event for a subscriber's stream. If there is none and it still
    /// [has news](Subscribers::has_news), let others in and ask again.
    pub fn poll_event(&mut self, subscriber: u64) -> Option<Event> {
        self.subscribers.poll_event(subscriber, &self.filters)
    }
}

fn keys_in(positions: &SpanSet, sorted: &[Stored]) -> impl Iterator<Item = KeyHash> {
    positions.spans().iter().flat_map(|&span| Stored::keys_in(sorted, span))
}

pub(super) fn covering<F>(filters: &BTreeMap<SpanSet, F>, span: Span) -> Option<(&SpanSet, &F)> {
    filters.get_key_value(&span.into()).or_else(|| {
        let all = filters.iter().filter(|(positions, _)| positions.covers_span(span));
        all.min_by_key(|(positions, _)| positions.size())
    })
}
