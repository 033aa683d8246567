//! The work of a migration's steps: copying ranges in, and clearing those that others now keep.

mod copy;
mod peers;

pub(super) use self::copy::copy;
use self::peers::Peers;
use super::{
    Node,
    scan::{Pace, Scan},
    store::Error,
};
use crate::{
    engine::{
        Span,
        layout::{Holders, Name},
        protocol::View,
    },
    wire::proto::ScanRequest,
};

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
    Peers::new(node, view).ask_any(holders, request, complaint).await.0
}

/// A member that serves no gRPC cannot be asked, so its reports must do.
fn has_no_port(node: &Node, holder: &str) -> bool {
    let members = node.followed.members.borrow();
    let report = members.get(holder).and_then(|member| member.status.as_ref());
    report.is_some_and(|report| report.address.is_none())
}

/// Removes every record in `spans`.
pub(super) async fn clear(node: &Node, spans: &[Span]) -> Result<(), Error> {
    if node.rate_limit().is_some() {
        for &span in spans {
            let mut scan = Scan::new(node, span, Pace::Gentle);
            while let Some(page) = scan.next().await? {
                node.retry_transient(|| node.store.purge(page.clone())).await?;
            }
        }
    }
    // A store may have more to do than to purge, or a quicker way.
    node.retry_transient(|| node.store.clear(spans)).await
}
