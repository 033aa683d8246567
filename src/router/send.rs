//! Sends records to the nodes that must take them.

use futures::{TryFutureExt, future::try_join_all};
use tokio::time::Instant;

use super::{Error, Inner};
use crate::{
    engine::{
        protocol::{View, replication::Route},
        record::{Record, Version},
    },
    wire::{
        MAX_BATCH,
        proto::{self, Failure, Request},
    },
};

/// Why records have not reached all of their holders.
#[derive(Clone)]
pub(super) enum Unsent {
    Unroutable(Error),
    Failed(String, Box<Failure>),
}

impl From<Unsent> for Error {
    fn from(unsent: Unsent) -> Self {
        match unsent {
            Unsent::Unroutable(error) => error,
            Unsent::Failed(_, failure) if failure.outcome_unknown => {
                Self::OutcomeUnknown(failure.message)
            }
            Unsent::Failed(node, failure) => Self::Node { node, cause: failure.message },
        }
    }
}

impl Inner {
    /// Returns, once every holder has its records, the versions that they hold: one node's after
    /// another's, and none from a primary that has ordered them.
    pub(super) async fn send(
        &self,
        view: &View,
        route: Route,
        records: &[Record],
        deadline: Instant,
    ) -> Result<Vec<Version>, Unsent> {
        let mut calls = Vec::new();
        for (node, records) in
            view.recipients(records).map_err(|it| Unsent::Unroutable(it.into()))?
        {
            for batch in records.chunks(MAX_BATCH) {
                let writes = batch.iter().map(|&record| record.clone().into()).collect();
                let writers = view.all_writers(batch.iter().map(|record| record.position));
                let route = proto::Route::from(route).into();
                let request = Request { writes, writers, route, ..Request::default() };
                let call = self.pool.exchange(view, node, request, deadline);
                calls.push(
                    call.map_err(move |failure| Unsent::Failed(node.to_owned(), failure.into())),
                );
            }
        }
        let replies = tokio::select! {
            biased;
            replies = try_join_all(calls) => replies?,
            unsent = self.deposed(view, records.iter().map(position)), if view.is_replicated() => return Err(unsent),
        };
        Ok(replies.into_iter().flat_map(|reply| reply.held).map(Version::from).collect())
    }

    /// Returns once the primary of one of the positions is left out. It may be frozen, and never answer.
    pub(super) async fn deposed(
        &self,
        view: &View,
        positions: impl Iterator<Item = i64> + Clone,
    ) -> Unsent {
        let mut views = self.table.views();
        loop {
            let latest = views.borrow_and_update().clone();
            let mut primaries = positions.clone().flat_map(|position| view.primary(position));
            if let Some(node) =
                primaries.find(|node| !latest.is_in_sync(node) || latest.does_without(node))
            {
                return Unsent::Failed(
                    node.to_owned(),
                    Box::new("it was left out".to_owned().into()),
                );
            }
            _ = views.changed().await;
        }
    }
}

fn position(record: &Record) -> i64 {
    record.position
}
