//! The one way in which a node deletes a range: after a node that keeps it has answered for it.
//!
//! The status alone is not enough. The holder that it names may have died with its disk.

use std::collections::HashSet;

use futures::future::pending;

use super::first_position;
use crate::{
    engine::{
        Span, SpanSet,
        protocol::{Keepers, View},
    },
    node::{Node, copy, store::Error, sweep},
};

pub(super) async fn release(node: &Node, view: &View, positions: &SpanSet) -> Result<(), Error> {
    let mut answered = HashSet::new();
    for &Span { start, end } in positions.spans() {
        let mut next = Some(start);
        while let Some(from) = next.filter(|&from| from <= end)
            && let Some(position) = first_position(node, Span::new(from, end)).await?
        {
            let (last, keepers) = view.keepers(&node.config.name, position);
            match keepers {
                Keepers::Nobody => {}
                Keepers::Recovering => pending().await,
                Keepers::AnyOf(holders) => {
                    if !holders.iter().any(|it| answered.contains(it) || has_no_port(node, it)) {
                        answered.insert(copy::await_holder(node, view, position, &holders).await);
                    }
                }
            }
            next = last.checked_add(1);
        }
    }
    sweep::clear(node, positions.spans()).await
}

/// A member that serves no gRPC cannot be asked, so its reports must do.
fn has_no_port(node: &Node, holder: &str) -> bool {
    let members = node.followed.members.borrow();
    let report = members.get(holder).and_then(|member| member.status.as_ref());
    report.is_some_and(|report| report.address.is_none())
}
