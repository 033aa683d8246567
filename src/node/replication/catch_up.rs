//! Makes the store of a returning node equal to its primaries', while new writes arrive.

use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;

use super::window::{self, WINDOW_BYTES};
use crate::{
    engine::{
        Span,
        layout::Holders,
        protocol::{View, node::Origin, replication::compare::Difference},
        record::Record,
    },
    node::{Node, peers::Peers, store::Error},
    wire::{
        self,
        compare::{Compared, DEADLINE, Window},
        proto::{CompareReply, CompareRequest},
    },
};

const RANGES_AT_ONCE: usize = 2;

/// What to purge and what to store, given how a window differs from the primary's.
type Mend = fn(Difference) -> (Vec<Record>, Vec<Record>);

pub(in crate::node) async fn run(
    node: &Node,
    view: &View,
    ranges: &[(Span, Holders)],
) -> Result<(), Error> {
    pass(node, view, ranges, |difference| (difference.stale(), difference.first)).await
}

/// A node that is left out gets no deletes, and its collector rests. If its store is full, it would
/// be left out again before catching up had freed anything.
pub(in crate::node) async fn make_room(
    node: &Node,
    view: &View,
    ranges: &[(Span, Holders)],
) -> Result<(), Error> {
    if node.health.has_refused_a_write() {
        pass(node, view, ranges, |difference| (difference.gone(), Vec::new())).await?;
    }
    Ok(())
}

async fn pass(
    node: &Node,
    view: &View,
    ranges: &[(Span, Holders)],
    mend: Mend,
) -> Result<(), Error> {
    let peers = Peers::default();
    let each = (0..ranges.len()).map(|at| follow(node, view, &peers, &ranges[at], mend));
    stream::iter(each).buffer_unordered(RANGES_AT_ONCE).try_collect().await
}

async fn follow(
    node: &Node,
    view: &View,
    peers: &Peers,
    (span, primary): &(Span, Holders),
    mend: Mend,
) -> Result<(), Error> {
    let _reserved = node.budget.copies.reserve(2 * WINDOW_BYTES).await;
    let theirs = |request| async { Ok(ask(node, view, peers, primary, request).await) };
    let own = |request: CompareRequest| {
        node.retry_transient(move || window::answer(node, request.clone()))
    };
    let mut next = Some(Window::of(*span));
    while let Some(window) = next {
        let Compared { window, difference, .. } = window.compare(theirs, own).await?;
        let (stale, missed) = mend(difference);
        next = if stale.is_empty() { window.next() } else { Some(window) };
        if !stale.is_empty() {
            node.retry_transient(|| node.purge(&stale)).await?;
        }
        if !missed.is_empty() {
            node.retry_transient(|| node.put(Origin::Copy, missed.clone())).await?;
        }
        node.metrics.caught_up_records.inc_by((stale.len() + missed.len()) as u64);
    }
    Ok(())
}

async fn ask(
    node: &Node,
    view: &View,
    peers: &Peers,
    primary: &Holders,
    request: CompareRequest,
) -> CompareReply {
    let call = |source: &str, channel| {
        let request =
            CompareRequest { fence: view.fence(source).map(Into::into), ..request.clone() };
        node.metrics.caught_up_bytes.inc_by(request.encoded_len() as u64);
        async move { wire::within(DEADLINE, wire::replica_client(channel).compare(request)).await }
    };
    let (_, reply) = peers.ask_any(node, primary, "cannot catch up with", call).await;
    node.metrics.caught_up_bytes.inc_by(reply.encoded_len() as u64);
    reply
}
