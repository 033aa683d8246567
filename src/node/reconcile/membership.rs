//! Tells operators when the map cannot count on this node: it is not named, its store is lost, or it
//! is out of sync.

use std::{convert::Infallible, sync::Arc};

use tokio::sync::watch;

use super::{Maps, changed};
use crate::{
    api::follow::Members,
    engine::{prose, status::Report},
    node::{Node, serve::Serving},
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

/// With replication, keeps the node unready while the next one could not be spared for it. Rolling
/// updates and evictions go by that.
struct InSync {
    name: String,
    maps: Maps,
    serving: watch::Receiver<Option<Arc<Serving>>>,
}

impl Check for InSync {
    fn unready(&self) -> Option<String> {
        let (name, map) = (&self.name, self.maps.borrow().clone()?);
        let status = map.status.as_ref().filter(|status| status.replication.is_some())?;
        let is_refilling = status.node(name).is_some_and(|node| node.lost_store_id.is_some())
            || status.migration.as_ref().is_some_and(|it| it.target_digest == status.digest)
                && status.store_id(name).is_some()
                && !status.arrangement().nodes().contains(&**name);
        let cause = if status.is_out_of_sync(name) {
            "it is out of sync"
        } else if is_refilling || status.is_merging(name) {
            "its store is being filled again"
        } else if status.store_id(name).is_some() && self.serving.borrow().is_none() {
            "it is not serving"
        } else {
            return None;
        };
        Some(cause.to_owned())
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
    let serving = node.admission.subscribe();
    let _in_sync =
        node.config.telemetry.add_check(InSync { name: name.clone(), maps: maps.clone(), serving });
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
