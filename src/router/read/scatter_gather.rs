//! One try of a batch of lookups: one message to each node, for all the keys that it may have.
//!
//! Slow is not dead, so a message is never given up for being late. Its keys are *hedged* instead:
//! asked of another holder as well, and the first answer counts.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};

use super::{
    gathering::{Gathering, Query},
    linger::{Linger, Load},
};
use crate::{
    engine::protocol::View,
    router::{
        filters::FilterCache,
        metrics::Metrics,
        routing::{Pool, RoutingTable},
    },
    wire::SMALL_BYTES,
};

/// How long a small lookup waits before it is hedged, and how often a batch looks for such.
const HEDGE_AFTER: Duration = Duration::from_millis(50);
/// The same for a large value, which costs far more to fetch twice.
const HEDGE_LARGE_AFTER: Duration = Duration::from_secs(1);
/// After this long, a later view is the better hope: it may have other holders.
const PATIENCE: Duration = Duration::from_secs(2);

pub(in crate::router) struct ScatterGather {
    pub(in crate::router) table: Arc<RoutingTable>,
    pub(in crate::router) pool: Arc<Pool>,
    pub(in crate::router) filters: Arc<FilterCache>,
    pub(in crate::router) linger: Linger,
    pub(in crate::router) metrics: Metrics,
}

impl ScatterGather {
    /// Answers each query once its own nodes have replied, whatever the others still wait for. It
    /// ends, and drops its messages, once nobody waits.
    pub(super) async fn run(&self, view: &Arc<View>, queries: Vec<Query>, deadline: Instant) {
        let (began, callers) = (Instant::now(), queries.len());
        let is_large = queries.iter().any(|query| query.want.max_bytes > SMALL_BYTES);
        let hedge_after = if is_large { HEDGE_LARGE_AFTER } else { HEDGE_AFTER };
        let mut gathering = Gathering::new(view, &self.filters, &self.metrics, queries);
        let send = |(id, node, request)| async move {
            (id, self.pool.call(view, node, request, deadline).await)
        };
        let rank = |node: &str| self.pool.rank(node);

        let messages = gathering.scatter(rank);
        let questions = messages.iter().map(|(.., request)| request.keys.len()).sum();
        let load = Load { callers, questions, messages: messages.len() };
        let mut flight = self.linger.depart(load, view.nodes().len());
        let mut replies: FuturesUnordered<_> = messages.into_iter().map(send).collect();
        let mut tick = pin!(sleep(HEDGE_AFTER));
        while gathering.answer(|| flight.count_answer()) {
            tokio::select! {
                biased;
                Some((id, reply)) = replies.next() => {
                    let questions = gathering.handle_reply(id, reply);
                    if id < load.messages {
                        flight.count_reply(questions);
                    }
                }
                () = &mut tick => {
                    tick.as_mut().reset(Instant::now() + HEDGE_AFTER);
                    gathering.forget_abandoned();
                    let waited = began.elapsed();
                    if waited >= PATIENCE && !Arc::ptr_eq(view, &self.table.view()) {
                        gathering.give_up();
                    } else if waited >= hedge_after {
                        let note = |node: &str, keys| self.pool.note_hedged(node, keys, waited);
                        replies.extend(gathering.hedge(rank, note).into_iter().map(send));
                    }
                }
            }
        }
    }
}
