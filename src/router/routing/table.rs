//! The latest view of the map, from the API server or from a node that has refused a request.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::{
    api::ShardMap,
    engine::{
        protocol::View,
        record::MAX_KEY_BYTES,
        spec::{Handover, Mode, Placement},
        status::Status,
    },
    offload,
    retry::Backoff,
    router::Error,
    wire::proto::CatchUp,
};

pub(in crate::router) struct RoutingTable {
    view: watch::Sender<Arc<View>>,
    /// Held while a view is made, so that a status that comes from several sides is unfolded once.
    unfolding: Mutex<()>,
    /// The latest status from a node that is yet to be unfolded.
    offered: Mutex<Option<Offer>>,
    /// The view's status, for nodes that are behind. Only those of a map with replication need it.
    status: Mutex<Option<CatchUp>>,
}

struct Offer {
    uid: String,
    sequence: u64,
    status: Bytes,
}

/// All that is read of a status on an async worker.
#[derive(Deserialize)]
struct Sequenced {
    #[serde(default)]
    sequence: u64,
}

impl RoutingTable {
    pub(in crate::router) async fn new(map: Arc<ShardMap>) -> Result<Arc<Self>, Error> {
        if map.spec.migration.mode != Mode::Acknowledged {
            return Err(Error::Immediate);
        }
        if map.spec.migration.handover == Handover::Exclusive {
            return Err(Error::Exclusive);
        }
        let empty = View::new("", map.spec.placement, &Status::default());
        let (unfolding, offered, status) = Default::default();
        let view = watch::Sender::new(Arc::new(empty));
        let table = Arc::new(Self { view, unfolding, offered, status });
        table.see_map(map).await;
        Ok(table)
    }

    pub(in crate::router) fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    pub(in crate::router) fn views(&self) -> watch::Receiver<Arc<View>> {
        self.view.subscribe()
    }

    pub(super) fn status(&self) -> Option<CatchUp> {
        self.status.lock().clone()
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

    pub(super) async fn see_map(self: &Arc<Self>, map: Arc<ShardMap>) {
        let table = self.clone();
        offload::run(move || {
            let _one_at_a_time = table.unfolding.lock();
            let uid = map.metadata.uid.as_deref().unwrap_or_default();
            table.see(uid, map.spec.placement, map.status.as_ref().unwrap_or(&Status::default()));
        })
        .await;
    }

    /// Takes a status that a node has sent, and returns whether it is of this map. Only the API
    /// server can say that the map is another one now. The view follows a little later.
    pub(super) fn catch_up(self: &Arc<Self>, uid: &str, status: &Bytes) -> bool {
        let view = self.view();
        if uid == view.uid()
            && let Some(Sequenced { sequence }) = parse(status)
            && view.sequence() < sequence
        {
            let mut offered = self.offered.lock();
            if offered.is_none() {
                let table = self.clone();
                tokio::task::spawn_blocking(move || table.take_offer());
            }
            offered.take_if(|offer| offer.uid != uid || offer.sequence < sequence);
            offered.get_or_insert(Offer { uid: uid.to_owned(), sequence, status: status.clone() });
        }
        uid == view.uid()
    }

    fn take_offer(&self) {
        let _one_at_a_time = self.unfolding.lock();
        let (view, offer) = (self.view(), self.offered.lock().take());
        let offer = offer.filter(|it| it.uid == view.uid() && view.sequence() < it.sequence);
        if let Some(status) = offer.and_then(|offer| parse(&offer.status)) {
            self.see(view.uid(), view.placement(), &status);
        }
    }

    /// This may take seconds. Requests go on under the last view meanwhile.
    fn see(&self, uid: &str, placement: Placement, status: &Status) {
        let last = self.view();
        if let Err(error) = status.check() {
            tracing::warn!(%error, "ignoring a status");
        } else if last.uid() != uid || last.sequence() < status.sequence {
            let is_needed = last.is_replicated() || status.replication.is_some();
            let json = is_needed.then(|| serde_json::to_vec(status).unwrap_or_default());
            *self.status.lock() = json.map(|json| CatchUp {
                shard_map_uid: uid.to_owned(),
                status: json.into(),
                ..CatchUp::default()
            });
            self.view.send_replace(Arc::new(View::after(Some(&last), uid, placement, status)));
            offload::free_last(last);
            tracing::debug!(sequence = status.sequence, "caught up");
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(status: &'a [u8]) -> Option<T> {
    let parsed = serde_json::from_slice(status);
    parsed.inspect_err(|error| tracing::warn!(%error, "cannot read the status in a refusal")).ok()
}

/// The position of a key that is within the limit, where the key tells it.
pub(in crate::router) fn position_of(view: &View, key: &[u8]) -> Result<Option<i64>, Error> {
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::KeyTooLong(key.len()));
    }
    Ok(view.placement().position_of(key)?)
}
