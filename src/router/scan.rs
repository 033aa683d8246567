//! Drives the engine's scan: asks the nodes of each round for their pages, and tries again.

use bytes::Bytes;
use futures::future::try_join_all;

use super::{Error, Inner, read::Try};
use crate::{
    engine::{
        Span,
        protocol::router::scan::{Cursor, Page, Round},
    },
    wire::proto::{self, Request, ScanRequest},
};

/// The most ranges of one round.
const MAX_WIDTH: usize = 4096;

/// Live keys in order, each with its position.
pub(super) type Keys = Vec<(i64, Bytes)>;

/// A walk through a map's keys.
pub(super) struct Scan {
    /// None once it is over.
    pub(super) cursor: Option<Cursor>,
    /// How many ranges the next round covers. It is wide where there are few keys.
    width: usize,
}

impl Scan {
    pub(super) fn from(cursor: Cursor) -> Self {
        Self { cursor: Some(cursor), width: 1 }
    }

    /// The keys among about the next `max_bytes` of records. Each round has a deadline of its own.
    pub(super) async fn next(&mut self, router: &Inner, max_bytes: usize) -> Result<Keys, Error> {
        let Some(cursor) = &self.cursor else { return Ok(Keys::new()) };
        let errand = router.begin();
        let mut tries = router.tries(&errand);
        let (keys, next) = loop {
            match self.round(router, cursor, max_bytes, tries.current()).await {
                Ok(outcome) => break outcome,
                Err(error) => tries.after(error, false).await?,
            }
        };
        let has_filled_a_page = next.as_ref().is_some_and(|next| next.after.is_some());
        let width = if has_filled_a_page { self.width / 4 } else { self.width * 4 };
        (self.cursor, self.width) = (next, width.clamp(1, MAX_WIDTH));
        Ok(keys)
    }

    async fn round(
        &self,
        router: &Inner,
        cursor: &Cursor,
        max_bytes: usize,
        Try { view, deadline, .. }: Try<'_>,
    ) -> Result<(Keys, Option<Cursor>), Error> {
        let round = Round::new(view, cursor, self.width, |node| router.pool.rank(node))?;
        let requests = round.requests();
        let (max_bytes, mut calls) = (max_bytes / requests.len().max(1), Vec::new());
        for (node, span) in requests {
            calls.push(async move {
                let reply =
                    router.pool.call(view, node, listing(span, cursor, max_bytes), deadline);
                let page = reply.await?.page;
                let page =
                    page.ok_or_else(|| Error::node(node, "it cannot list keys; upgrade it"))?;
                let records = page.records.into_iter().map(Into::into).collect();
                Ok::<_, Error>((
                    node,
                    Page { records, last: page.last.map(|it| (it.position, it.key)) },
                ))
            });
        }
        let pages = tokio::select! {
            biased;
            pages = try_join_all(calls) => pages?,
            // A node that is frozen would hold the round up until its deadline.
            node = left_out(router, &round) => return Err(Error::node(node, "it was left out")),
        };
        Ok(round.finish(pages, router.clock.now().earliest))
    }
}

async fn left_out<'a>(router: &Inner, round: &Round<'a>) -> &'a str {
    let mut views = router.table.views();
    loop {
        let view = views.borrow_and_update().clone();
        if let Some(node) = round.requests().into_keys().find(|node| !view.is_in_sync(node)) {
            return node;
        }
        _ = views.changed().await;
    }
}

fn listing(span: Span, Cursor { position, after }: &Cursor, max_bytes: usize) -> Request {
    let listing = ScanRequest {
        span: Some(span.into()),
        after: after.clone().map(|key| proto::Cursor { position: *position, key }),
        max_bytes: max_bytes as u32,
        ..ScanRequest::default()
    };
    Request { listing: Some(Box::new(listing)), ..Request::default() }
}
