//! Lists a map's keys in the order of their positions, and then of their bytes.
//!
//! That order is the same on every holder and in every layout. So a place in it means the same to any
//! router, whatever has moved or failed over meanwhile, and no key that stays is passed over.

use std::collections::HashMap;

use bytes::Bytes;
use itertools::Itertools;
use num_bigint::BigUint;

use crate::engine::{
    Span,
    protocol::{Unroutable, View},
    record::{MAX_KEY_BYTES, Record},
};

/// The most nodes that one round asks.
const MAX_NODES: usize = 16;

/// How far a scan has come. It goes from 0 up and then through the negative positions, so that
/// cursors are small numbers in most maps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// The first position that is not done.
    pub position: i64,
    /// The last key of that position that is, if any.
    pub after: Option<Bytes>,
}

/// One request to each of a few nodes, which between them hold the next positions.
#[derive(Debug)]
pub struct Round<'a> {
    view: &'a View,
    /// Who answers for each range, in order.
    ranges: Vec<(Span, &'a str)>,
    /// The last position that it covers.
    end: i64,
}

/// What a node has from the cursor on.
#[derive(Debug, Default)]
pub struct Page {
    /// In order. Their values do not matter.
    pub records: Vec<Record>,
    /// Where it has stopped, unless that is the end of what it was asked for.
    pub last: Option<(i64, Bytes)>,
}

impl Cursor {
    /// Reads the number that a client has sent back.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let is_number = text.len() <= 3 * MAX_KEY_BYTES && text.iter().all(u8::is_ascii_digit);
        let number = BigUint::parse_bytes(is_number.then_some(text)?, 10)?;
        if let Ok(position) = u64::try_from(&number) {
            // Clients that cut a longer number to 64 bits send this, which would end their scan early.
            return (position != u64::MAX).then(|| Self::at(position.cast_signed()));
        }
        let bytes = number.to_bytes_be();
        let (position, key) = bytes[1..].split_first_chunk()?;
        let after = match (bytes[0], key.len()) {
            (1, 0) => None,
            (2, ..=MAX_KEY_BYTES) => Some(Bytes::copy_from_slice(key)),
            _ => return None,
        };
        Some(Self { position: i64::from_be_bytes(*position), after })
    }

    /// The start of a position.
    pub fn at(position: i64) -> Self {
        Self { position, after: None }
    }

    /// As a decimal number, which fits 64 bits if it is at the start of a position other than -1.
    pub fn to_number(&self) -> String {
        if self.after.is_none() && self.position != -1 {
            return self.position.cast_unsigned().to_string();
        }
        let (marker, key) = self.after.as_ref().map_or((1, &[][..]), |key| (2, key));
        BigUint::from_bytes_be(&[&[marker], &self.position.to_be_bytes()[..], key].concat())
            .to_string()
    }
}

impl<'a> Round<'a> {
    /// Covers up to `width` ranges from `cursor` on. Of a range's holders, one that is asked anyway
    /// answers, or else the one with the lowest `rank`.
    pub fn new<Cost: Ord>(
        view: &'a View,
        cursor: &Cursor,
        width: usize,
        rank: impl Fn(&str) -> Cost,
    ) -> Result<Self, Unroutable> {
        let layout = &view.read().layout;
        if layout.segments().is_empty() {
            return Err(Unroutable::Empty);
        }
        let half = half_from(cursor.position);
        let (mut round, mut nodes) = (Self { view, ranges: Vec::new(), end: half.end }, Vec::new());
        for (span, holders) in layout.within(half) {
            let in_sync = holders.iter().map(|it| &**it).filter(|it| view.is_in_sync(it));
            let node = in_sync.min_by_key(|node| (!nodes.contains(node), rank(node)));
            let is_new = node.is_none_or(|node| !nodes.contains(&node));
            if round.ranges.len() >= width.max(1) || is_new && nodes.len() == MAX_NODES {
                round.end = span.start - 1;
                break;
            }
            let node = node.ok_or(Unroutable::Lost(span.start))?;
            nodes.extend(is_new.then_some(node));
            round.ranges.push((span, node));
        }
        Ok(round)
    }

    /// The nodes to ask, each with the positions to list.
    pub fn requests(&self) -> HashMap<&'a str, Span> {
        let mut requests = HashMap::new();
        for &(span, node) in &self.ranges {
            requests.entry(node).or_insert(span).end = span.end;
        }
        requests
    }

    /// Takes every node's page. Returns the keys that are live, each with its position, and where
    /// to go on unless the scan is over.
    pub fn finish(
        self,
        pages: Vec<(&str, Page)>,
        now_ms: u64,
    ) -> (Vec<(i64, Bytes)>, Option<Cursor>) {
        let stop = pages.iter().filter_map(|(_, page)| page.last.clone()).min();
        let found = pages.into_iter().flat_map(|(node, page)| {
            let counts = |it: &Record| it.is_live(now_ms) && self.view.counts(node, it, false);
            let live = page.records.into_iter().filter(counts);
            live.map(|record| (record.position, record.key)).collect_vec()
        });
        let found = found.filter(|key| stop.as_ref().is_none_or(|stop| key <= stop));
        let keys = found.sorted().dedup().collect();
        let next = match stop {
            Some((position, key)) => Some(Cursor { position, after: Some(key) }),
            None => self.next_position().map(Cursor::at),
        };
        (keys, next)
    }

    /// The first that the map covers after this round's.
    fn next_position(&self) -> Option<i64> {
        let start = (self.end != -1).then(|| self.end.wrapping_add(1))?;
        let halves = [Some(half_from(start)), (start >= 0).then(|| half_from(i64::MIN))];
        let mut covered =
            halves.into_iter().flatten().flat_map(|it| self.view.read().layout.within(it));
        covered.next().map(|(span, _)| span.start)
    }
}

/// The positions from `start` on that have its sign.
fn half_from(start: i64) -> Span {
    Span::new(start, if start < 0 { -1 } else { i64::MAX })
}
