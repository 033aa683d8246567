//! Goes through a node's own records a page at a time, to build a filter, or to find or
//! delete some.
//!
//! Lookups wait behind each page. So when a migration has a rate limit, its steps take small pages
//! and rest between them. The limit itself is not charged: it is on what is copied, and a node
//! may scan far more than that.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{
    Node,
    store::{Entry, Error, PAGE_BYTES},
};
use crate::engine::{Span, record::Record};

/// Under a rate limit, a page has what the limit allows in this part of a second. With smaller ones a
/// copy falls far short of the limit.
const PAGES_PER_SECOND: u64 = 125;
const BACKGROUND_PAGE_BYTES: usize = 64 << 10;
/// However low the limit, a scan ends in reasonable time.
const SMALLEST_PAGE_BYTES: usize = 8 << 10;
const FEWEST_RECORDS: usize = 64;
/// A page may have waited out a failure, which is no reason to rest for as long again.
const LONGEST_REST: Duration = Duration::from_millis(100);

/// The size of a page under this rate limit, or none.
pub(super) fn page_bytes(rate_limit: Option<u64>) -> usize {
    rate_limit.map_or(u64::MAX, |rate| rate / PAGES_PER_SECOND).min(PAGE_BYTES as u64) as usize
}

/// When a scan goes gently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// Always, since nothing waits for it.
    Background,
    /// While the map has a rate limit.
    Gentle,
    /// Never.
    Full,
}

pub(super) struct Scan<'a> {
    node: &'a Node,
    span: Span,
    pace: Pace,
    after: Option<Entry>,
    /// When the last page was asked for, and the mean size of its records.
    last_page: Option<(Instant, usize)>,
}

impl<'a> Scan<'a> {
    pub(super) fn new(node: &'a Node, span: Span, pace: Pace) -> Self {
        Self { node, span, pace, after: None, last_page: None }
    }

    /// The next page.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<Record>>, Error> {
        let max_bytes = self.rest().await;
        let (Self { node, span, after, last_page, .. }, asked_at) = (self, Instant::now());
        let page =
            node.retry_transient(|| node.store.scan(*span, after.clone(), max_bytes)).await?;
        let Some(last) = page.last() else { return Ok(None) };
        // Whatever the scan is for, it spares the meter one of its own.
        node.meter().handle_stored(&page);
        *after = Some((last.position, last.key.clone()));
        *last_page = Some((asked_at, page.iter().map(Record::size).sum::<usize>() / page.len()));
        Ok(Some(page))
    }

    /// The same without values, which a store need not read.
    pub(super) async fn next_keys(&mut self) -> Result<Option<Vec<Entry>>, Error> {
        self.rest().await;
        let (Self { node, span, after, last_page, .. }, asked_at) = (self, Instant::now());
        let page = node.retry_transient(|| node.store.scan_keys(*span, after.clone())).await?;
        let Some(last) = page.last() else { return Ok(None) };
        (*after, *last_page) = (Some(last.clone()), Some((asked_at, 0)));
        Ok(Some(page))
    }

    /// A gentle scan rests for as long as the last page and its use took. Returns the size of the next.
    async fn rest(&self) -> usize {
        let max_bytes = match (self.pace, self.node.rate_limit()) {
            (Pace::Background, _) => BACKGROUND_PAGE_BYTES,
            (Pace::Gentle, limit @ Some(_)) => page_bytes(limit).max(SMALLEST_PAGE_BYTES),
            _ => return PAGE_BYTES,
        };
        let Some((asked_at, record_bytes)) = self.last_page else { return max_bytes };
        sleep(asked_at.elapsed().min(LONGEST_REST)).await;
        max_bytes.max(FEWEST_RECORDS * record_bytes).min(PAGE_BYTES)
    }
}
