//! Tells operators when the map has no use for this node: it is not named, or its store is lost.

use std::convert::Infallible;

use tokio::sync::watch;

use super::{Maps, changed};
use crate::{
    api::follow::Members,
    engine::{prose, status::Report},
    node::Node,
    telemetry::Check,
};

/// Keeps the node unready while its store is one that the map has given up.
struct NotLost {
    name: String,
    maps: Maps,
    members: watch::Receiver<Members>,
    report: watch::Receiver<Report>,
}

impl Check for NotLost {
    fn unready(&self) -> Option<String> {
        let (name, map) = (&self.name, self.maps.borrow().clone());
        let declared = self.members.borrow().get(name).and_then(|it| it.spec.lost_store_id.clone());
        let struck = map.and_then(|map| map.status.as_ref()?.node(name)?.lost_store_id.clone());
        let own = self.report.borrow().store_id.clone();
        let mut lost = declared.iter().chain(&struck);
        if own.is_empty() {
            return lost.next().map(|_| "it has yet to work out which store it has".to_owned());
        }
        lost.any(|lost| own == *lost).then(|| "its store was declared lost".to_owned())
    }
}

pub(super) async fn watch(node: &Node) -> Infallible {
    let (name, mut maps) = (&node.config.name, node.followed.map.clone());
    let _check = node.config.telemetry.add_check(NotLost {
        name: name.clone(),
        maps: maps.clone(),
        members: node.followed.members.clone(),
        report: node.report.subscribe(),
    });
    let mut has_warned = false;
    loop {
        let map = maps.borrow_and_update().clone();
        if let Some(map) = map
            && let Some(status) = &map.status
            && Some(status.observed_generation) == map.metadata.generation
        {
            let is_stranger = status.node(name).is_none();
            if is_stranger && !has_warned {
                tracing::warn!(
                    node = ?name,
                    nodes = ?prose::listed(status.nodes.iter().map(|node| &node.name)),
                    "the ShardMap has no node of this name; check --name, or add it to the spec"
                );
            }
            has_warned = is_stranger;
        }
        changed(&mut maps).await;
    }
}
