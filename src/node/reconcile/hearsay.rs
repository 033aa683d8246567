//! Lets a node take a status from a peer or a router, when its own watch is late or cut.
//!
//! With replication, requests pass only between equal sequences. Without this, an outage of the API
//! server could leave a node one behind the others, and its positions without service.

use std::{convert::Infallible, sync::Arc, time::Duration};

use kube::Api;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Maps, changed, identify};
use crate::{api::ShardMap, engine::status::Status, node::Node, wire::proto::CatchUp};

/// How often to ask the API server whether it has the status that was taken on hearsay.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(in crate::node) struct Hearsay {
    /// The watch's map, or the same with a later status.
    maps: watch::Sender<Option<Arc<ShardMap>>>,
    offered: watch::Sender<CatchUp>,
}

impl Hearsay {
    pub(in crate::node) fn offer(&self, news: CatchUp) {
        self.offered.send_replace(news);
    }

    pub(super) fn maps(&self) -> Maps {
        self.maps.subscribe()
    }
}

pub(super) async fn run(node: &Node, client: kube::Client) -> Infallible {
    let (hearsay, api) = (&node.hearsay, Api::<ShardMap>::default_namespaced(client));
    let (mut watched, mut offered) = (node.followed.map.clone(), hearsay.offered.subscribe());
    watched.mark_changed();
    // The map while it is ahead of the watch, and whether the API server has vouched for it.
    let (mut ahead, mut is_checked) = (None::<Arc<ShardMap>>, false);
    loop {
        let map = tokio::select! {
            () = changed(&mut watched) => {
                let map = watched.borrow_and_update().clone();
                ahead.take_if(|ahead| !map.as_ref().is_some_and(|map| is_before(map, ahead)));
                is_checked = false;
                ahead.clone().or(map)
            }
            Ok(()) = offered.changed() => {
                let news = offered.borrow_and_update().clone();
                let Some(map) = believe(node, &news) else { continue };
                (ahead, is_checked) = (Some(map), false);
                ahead.clone()
            }
            stored = read(&api, &node.config.map), if ahead.is_some() && !is_checked => {
                is_checked = true;
                // The API server has gone back. The node must see that, and say what it holds.
                if ahead.take_if(|ahead| is_before(&stored, ahead)).is_none() {
                    continue;
                }
                Some(Arc::new(stored))
            }
        };
        hearsay.maps.send_replace(map);
    }
}

/// The map with the offered status, if that follows the one that the node serves under.
fn believe(node: &Node, news: &CatchUp) -> Option<Arc<ShardMap>> {
    let (serving, known) = (node.admission.current()?, node.hearsay.maps.borrow().clone()?);
    let status: Status = serde_json::from_slice(&news.status).ok()?;
    let ((uid, own), view) = (identify(&known), serving.view());
    let is_next = uid == news.shard_map_uid
        && uid == view.uid()
        && !own.adopting
        && (view.sequence()..status.sequence).contains(&own.sequence)
        && (view.is_replicated() || status.replication.is_some())
        && status.check().is_ok();
    is_next.then(|| {
        tracing::info!(sequence = status.sequence, "took a status from a peer or a router");
        Arc::new(ShardMap { status: Some(status), ..ShardMap::clone(&known) })
    })
}

fn is_before(map: &ShardMap, other: &ShardMap) -> bool {
    let ((uid, status), (other_uid, other)) = (identify(map), identify(other));
    uid == other_uid && status.sequence < other.sequence && !status.adopting
}

async fn read(api: &Api<ShardMap>, name: &str) -> ShardMap {
    loop {
        sleep(CHECK_INTERVAL).await;
        if let Ok(Ok(map)) = timeout(5 * CHECK_INTERVAL, api.get(name)).await {
            return map;
        }
    }
}
