//! The work of a migration's steps: copying ranges in, and clearing those that others now keep.

mod copy;

use std::time::Duration;

pub(super) use self::copy::{Bookmarks, copy};
use super::{
    Node,
    peers::{Peers, has_no_port},
    scan::{Pace, Scan},
    store::Error,
};
use crate::{
    engine::{
        Span, SpanSet,
        layout::{Holders, Name},
        protocol::View,
    },
    wire::{
        self,
        proto::{ScanReply, ScanRequest},
        security::Channel,
    },
};

const PAGE_TIMEOUT: Duration = Duration::from_secs(30);

/// The first of `holders` to answer for `position` from its recorded store.
pub(super) async fn await_keeper(
    node: &Node,
    view: &View,
    position: i64,
    holders: &Holders,
) -> Name {
    if let Some(holder) = holders.iter().find(|holder| has_no_port(node, holder)) {
        return holder.clone();
    }
    let span = Some(Span::new(position, position).into());
    let request = ScanRequest { fence: None, span, after: None, max_bytes: 1, measure: true };
    let complaint = "keeps its records until it hears from";
    let scan = |holder: &str, channel| scan(view, holder, channel, request.clone());
    Peers::default().ask_any(node, holders, complaint, scan).await.0
}

fn scan(
    view: &View,
    source: &str,
    channel: Channel,
    request: ScanRequest,
) -> impl Future<Output = Result<ScanReply, String>> + use<> {
    let request = ScanRequest { fence: view.fence(source).map(Into::into), ..request };
    async move { wire::within(PAGE_TIMEOUT, wire::node_client(channel).scan(request)).await }
}

/// Removes every record at `positions`.
pub(super) async fn clear(node: &Node, positions: &SpanSet) -> Result<(), Error> {
    let spans = positions.spans();
    if node.rate_limit().is_some() {
        for &span in spans {
            let mut scan = Scan::new(node, span, Pace::Gentle);
            while let Some(page) = scan.next().await? {
                node.retry_transient(|| node.purge(&page)).await?;
            }
        }
    }
    // A store may have more to do than to purge, or a quicker way.
    node.retry_transient(|| node.store.clear(spans)).await?;
    node.meter().handle_cleared(positions);
    Ok(())
}
