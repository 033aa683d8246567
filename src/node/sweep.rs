//! Goes through a node's own records a page at a time, to build a filter or to delete them.
//!
//! Lookups wait behind each page. So while a migration has a rate limit, pages are small and the
//! store rests between them. The limit itself is not charged: it is on what is copied, and a node
//! may sweep far more than that.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::{
    Node,
    session::persist,
    store::{Error, PAGE_BYTES},
};
use crate::engine::{Span, protocol::View, record::Record};

/// Under a rate limit, a page has what the limit allows in this part of a second.
const PAGES_PER_SECOND: u64 = 125;
/// However low the limit, a sweep ends in reasonable time.
pub(super) const SMALLEST_PAGE_BYTES: usize = 8 << 10;
/// A page may have waited out a failure, which is no reason to rest for as long again.
const LONGEST_REST: Duration = Duration::from_millis(100);

/// The size of a page under this rate limit, or none.
pub(super) fn page_bytes(rate_limit: Option<u64>) -> usize {
    rate_limit.map_or(u64::MAX, |rate| rate / PAGES_PER_SECOND).min(PAGE_BYTES as u64) as usize
}

pub(super) struct Sweep<'a> {
    node: &'a Node,
    view: &'a View,
    span: Span,
    after: Option<(i64, Bytes)>,
    /// When the last page was asked for.
    asked_at: Option<Instant>,
}

impl<'a> Sweep<'a> {
    pub(super) fn new(node: &'a Node, view: &'a View, span: Span) -> Self {
        Self { node, view, span, after: None, asked_at: None }
    }

    /// The next page, after a rest as long as the last one and its caller's work on it took.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<Record>>, Error> {
        let Self { node, view, span, after, asked_at } = self;
        let limit = node.rate_limit().filter(|_| view.is_migrating());
        if let Some(asked_at) = asked_at.filter(|_| limit.is_some()) {
            sleep(asked_at.elapsed().min(LONGEST_REST)).await;
        }
        *asked_at = Some(Instant::now());
        let max_bytes = page_bytes(limit).max(SMALLEST_PAGE_BYTES);
        let page = persist(node, || node.store.scan(*span, after.clone(), max_bytes)).await?;
        let Some(last) = page.last() else { return Ok(None) };
        *after = Some((last.position, last.key.clone()));
        Ok(Some(page))
    }
}

/// Removes every record in `spans`.
pub(super) async fn clear(node: &Node, view: &View, spans: &[Span]) -> Result<(), Error> {
    if node.rate_limit().is_some() {
        for &span in spans {
            let mut sweep = Sweep::new(node, view, span);
            while let Some(page) = sweep.next().await? {
                persist(node, || node.store.purge(page.clone())).await?;
            }
        }
    }
    // A store may have more to do than to purge, or a quicker way.
    persist(node, || node.store.clear(spans)).await
}
