//! Goes through a node's own records a page at a time, to build a filter, or to find or
//! delete some.
//!
//! Lookups wait behind each page. So when a migration has a rate limit, its steps take small pages
//! and rest between them. The limit itself is not charged: it is on what is copied, and a node
//! may sweep far more than that.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::{
    Node,
    session::persist,
    store::{Error, PAGE_BYTES},
};
use crate::engine::{Span, record::Record};

/// Under a rate limit, a page has what the limit allows in this part of a second.
const PAGES_PER_SECOND: u64 = 125;
/// The limit that sizes the pages of a sweep in the background.
const BACKGROUND_RATE: u64 = 8 << 20;
/// However low the limit, a sweep ends in reasonable time.
pub(super) const SMALLEST_PAGE_BYTES: usize = 8 << 10;
const FEWEST_RECORDS: usize = 64;
/// A page may have waited out a failure, which is no reason to rest for as long again.
const LONGEST_REST: Duration = Duration::from_millis(100);

/// The size of a page under this rate limit, or none.
pub(super) fn page_bytes(rate_limit: Option<u64>) -> usize {
    rate_limit.map_or(u64::MAX, |rate| rate / PAGES_PER_SECOND).min(PAGE_BYTES as u64) as usize
}

/// When a sweep goes gently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// Always, since nothing waits for it.
    Background,
    /// While the map has a rate limit.
    Gentle,
    /// Never.
    Full,
}

pub(super) struct Sweep<'a> {
    node: &'a Node,
    span: Span,
    pace: Pace,
    after: Option<(i64, Bytes)>,
    /// When the last page was asked for, and the mean size of its records.
    last_page: Option<(Instant, usize)>,
}

impl<'a> Sweep<'a> {
    pub(super) fn new(node: &'a Node, span: Span, pace: Pace) -> Self {
        Self { node, span, pace, after: None, last_page: None }
    }

    /// The next page. A gentle sweep first rests for as long as the last page and its use took.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<Record>>, Error> {
        let Self { node, span, pace, after, last_page } = self;
        let limit = match pace {
            Pace::Background => Some(BACKGROUND_RATE),
            Pace::Gentle => node.rate_limit(),
            Pace::Full => None,
        };
        let mut max_bytes = page_bytes(limit).max(SMALLEST_PAGE_BYTES);
        if let Some((asked_at, record_bytes)) = last_page.filter(|_| limit.is_some()) {
            sleep(asked_at.elapsed().min(LONGEST_REST)).await;
            max_bytes = max_bytes.max(FEWEST_RECORDS * record_bytes).min(PAGE_BYTES);
        }
        let asked_at = Instant::now();
        let page = persist(node, || node.store.scan(*span, after.clone(), max_bytes)).await?;
        let Some(last) = page.last() else { return Ok(None) };
        *after = Some((last.position, last.key.clone()));
        *last_page = Some((asked_at, page.iter().map(Record::size).sum::<usize>() / page.len()));
        Ok(Some(page))
    }
}

/// Removes every record in `spans`.
pub(super) async fn clear(node: &Node, spans: &[Span]) -> Result<(), Error> {
    if node.rate_limit().is_some() {
        for &span in spans {
            let mut sweep = Sweep::new(node, span, Pace::Gentle);
            while let Some(page) = sweep.next().await? {
                persist(node, || node.store.purge(page.clone())).await?;
            }
        }
    }
    // A store may have more to do than to purge, or a quicker way.
    persist(node, || node.store.clear(spans)).await
}
