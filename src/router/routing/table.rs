//! The latest view of the map, from the API server or from a node that has refused a request.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::{
    api::ShardMap,
    engine::{
        protocol::View,
        record::MAX_KEY_BYTES,
        spec::{Mode, Placement},
        status::Status,
    },
    retry::Backoff,
    router::Error,
};

pub(in crate::router) struct RoutingTable(watch::Sender<Arc<View>>);

impl RoutingTable {
    pub(in crate::router) fn new(map: &ShardMap) -> Result<Self, Error> {
        if map.spec.migration.mode != Mode::Acknowledged {
            return Err(Error::Immediate);
        }
        let empty = View::new("", map.spec.placement, &Status::default());
        let table = Self(watch::Sender::new(Arc::new(empty)));
        table.see_map(map);
        Ok(table)
    }

    pub(in crate::router) fn view(&self) -> Arc<View> {
        self.0.borrow().clone()
    }

    pub(in crate::router) fn views(&self) -> watch::Receiver<Arc<View>> {
        self.0.subscribe()
    }

    /// The pauses between the tries of one request.
    pub(in crate::router) fn backoff() -> Backoff {
        Backoff::new(Duration::from_millis(2), Duration::from_millis(200))
    }

    /// Waits before another try, but no longer than `view` is the latest. False if it is too late.
    pub(in crate::router) async fn pause(
        &self,
        view: &Arc<View>,
        pause: Duration,
        deadline: Instant,
    ) -> bool {
        let end = Instant::now() + pause;
        // A try needs time of its own, or its time-out would hide the real cause.
        if end + pause >= deadline {
            return false;
        }
        let _ = timeout_at(end, self.views().wait_for(|now| !Arc::ptr_eq(now, view))).await;
        true
    }

    pub(super) fn see_map(&self, map: &ShardMap) {
        let uid = map.metadata.uid.as_deref().unwrap_or_default();
        self.see(uid, map.spec.placement, map.status.as_ref().unwrap_or(&Status::default()), true);
    }

    /// Takes a status that a node has sent, and returns whether it is of this map. Only the API
    /// server can say that the map is another one now.
    pub(super) fn catch_up(&self, uid: &str, status: &[u8]) -> bool {
        let view = self.view();
        if uid == view.uid() {
            match serde_json::from_slice(status) {
                Ok(status) => self.see(uid, view.placement(), &status, false),
                Err(error) => tracing::warn!(%error, "cannot read the status in a refusal"),
            }
        }
        uid == view.uid()
    }

    fn see(&self, uid: &str, placement: Placement, status: &Status, may_change_map: bool) {
        let is_news = |view: &View| {
            if view.uid() == uid { view.sequence() < status.sequence } else { may_change_map }
        };
        if let Err(error) = status.check() {
            tracing::warn!(%error, "ignoring a status");
        } else if is_news(&self.view()) {
            let unfolded = Arc::new(View::new(uid, placement, status));
            self.0.send_if_modified(|view| is_news(view).then(|| *view = unfolded).is_some());
            tracing::debug!(sequence = status.sequence, "caught up");
        }
    }
}

/// The position of a key that is within the limit, where the key tells it.
pub(in crate::router) fn position_of(view: &View, key: &[u8]) -> Result<Option<i64>, Error> {
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::KeyTooLong(key.len()));
    }
    Ok(view.placement().position_of(key)?)
}
