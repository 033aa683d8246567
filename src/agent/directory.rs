//! Who owns each position, from the last status that could be trusted.

use std::{convert::Infallible, future::pending, sync::Arc};

use kube::ResourceExt;
use tokio::sync::watch;

use crate::{
    api::{ShardMap, follow::Members},
    engine::{protocol::View, status::Status},
    offload,
    telemetry::Telemetry,
};

pub(super) struct Directory {
    pub(super) map: Arc<ShardMap>,
    pub(super) view: View,
}

impl Directory {
    /// A map that was made again says nothing of the data until it has adopted it.
    fn of(map: Arc<ShardMap>, earlier: Option<&Self>) -> Option<Self> {
        let is_usable = |it: &&Status| it.sequence > 0 && !it.adopting && it.check().is_ok();
        let status = map.status.as_ref().filter(is_usable)?;
        let view = View::after(earlier.map(|it| &it.view), &map.uid()?, map.spec.placement, status);
        Some(Self { map, view })
    }
}

pub(super) async fn keep(
    mut maps: watch::Receiver<Option<Arc<ShardMap>>>,
    directory: &watch::Sender<Option<Arc<Directory>>>,
    telemetry: &Telemetry,
) -> Infallible {
    loop {
        let (map, earlier) = (maps.borrow_and_update().clone(), directory.borrow().clone());
        if let Some(next) = offload::run(move || Directory::of(map?, earlier.as_deref())).await {
            directory.send_replace(Some(Arc::new(next)));
            telemetry.set_ready(true);
        }
        if maps.changed().await.is_err() {
            pending().await
        }
    }
}

/// Where `node` serves, unless it runs on another store than the one that has its data.
pub(super) fn address_of(map: &ShardMap, members: &Members, node: &str) -> Option<String> {
    let report = members.get(node)?.status.as_ref()?;
    let recorded = map.status.as_ref()?.store_id(node);
    report.address.clone().filter(|_| recorded.is_none_or(|store| store == report.store_id))
}
