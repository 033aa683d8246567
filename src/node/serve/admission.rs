//! Holds the terms of admission still while a request runs, so that new terms wait for it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use tokio::{
    sync::{RwLock, RwLockReadGuard, watch},
    time::timeout,
};

use crate::{
    engine::protocol::{
        Fence, Refusal, View,
        node::{Admission, Caller, Rejected},
    },
    node::Node,
    wire::proto::{CatchUp, Failure, Request},
};

/// With replication, how long a request waits for the node to hear of its sequence, or to get its
/// first leases. Either takes a few milliseconds, and a refusal would count against the node.
const GRACE: Duration = Duration::from_millis(250);

pub(in crate::node) struct Serving {
    pub(in crate::node) admission: Admission,
    /// The status as JSON, for those that are behind.
    status: Bytes,
    since: Instant,
}

impl Serving {
    pub(in crate::node) fn new(admission: Admission, status: Bytes) -> Self {
        Self { admission, status, since: Instant::now() }
    }

    pub(in crate::node) fn view(&self) -> &Arc<View> {
        self.admission.view()
    }

    pub(in crate::node) fn catch_up(&self, addresses: HashMap<String, String>) -> CatchUp {
        CatchUp {
            shard_map_uid: self.view().uid().to_owned(),
            status: self.status.clone(),
            addresses,
        }
    }
}

/// Closed until the node has a status that describes its store.
#[derive(Default)]
pub(in crate::node) struct AdmissionControl {
    held: RwLock<Option<Arc<Serving>>>,
    /// The same, for those that do not touch the store.
    current: watch::Sender<Option<Arc<Serving>>>,
}

pub(in crate::node) struct Permit<'a>(RwLockReadGuard<'a, Option<Arc<Serving>>>);

impl AdmissionControl {
    /// Waits until every permit is returned, and calls `meanwhile` before it gives out another. True
    /// if the node was serving before.
    pub(in crate::node) async fn replace(
        &self,
        serving: Option<Serving>,
        meanwhile: impl FnOnce(),
    ) -> bool {
        let mut held = self.held.write().await;
        meanwhile();
        *held = serving.map(Arc::new);
        self.current.send_replace(held.clone()).is_some()
    }

    pub(in crate::node) async fn permit(&self) -> Permit<'_> {
        Permit(self.held.read().await)
    }

    pub(in crate::node) fn current(&self) -> Option<Arc<Serving>> {
        self.current.borrow().clone()
    }

    pub(in crate::node) fn subscribe(&self) -> watch::Receiver<Option<Arc<Serving>>> {
        self.current.subscribe()
    }

    /// Returns once the node serves under a view that `is_wanted`, or not at all.
    pub(in crate::node) async fn until(&self, is_wanted: impl Fn(&View) -> bool) {
        _ = self.subscribe().wait_for(|it| it.as_ref().is_none_or(|it| is_wanted(it.view()))).await;
    }

    /// Gives a node that would refuse `sequence` for being ahead a moment to hear of it.
    pub(in crate::node) async fn reach(&self, sequence: u64) {
        let is_there = |view: &View| view.sequence() >= sequence || !view.is_replicated();
        if self.current.borrow().as_ref().is_some_and(|serving| !is_there(serving.view())) {
            _ = timeout(GRACE, self.until(is_there)).await;
        }
    }
}

impl Node {
    /// A permit for routers' requests, once what they need has had a moment to arrive.
    pub(super) async fn permit_for(&self, requests: &[Request]) -> Permit<'_> {
        let fences = requests.iter().filter_map(|request| request.fence.as_ref());
        self.admission.reach(fences.map(|fence| fence.sequence).max().unwrap_or(0)).await;
        if self.replication.right(Instant::now()) == Some(Duration::ZERO)
            && let Some(serving) = self.admission.current()
            && serving.view().is_in_sync(&self.config.name)
        {
            self.replication.await_right(serving.since + GRACE).await;
        }
        // The lookups of a write ask for no values.
        if requests.iter().any(|request| request.without_values) {
            return self.permit_to_write().await;
        }
        self.admission.permit().await
    }
}

impl Permit<'_> {
    pub(in crate::node) fn serving(&self) -> Option<&Serving> {
        self.0.as_deref()
    }

    pub(super) fn admit(&self, caller: Caller, fence: Fence) -> Result<(), Rejected> {
        self.serving().ok_or(Rejected::Closed)?.admission.admit(caller, fence)
    }

    pub(super) fn admit_request(&self, node: &Node, request: &Request) -> Result<(), Rejected> {
        let admission = &self.serving().ok_or(Rejected::Closed)?.admission;
        let fence = Fence::from(request.fence.as_ref());
        if !request.writes.is_empty() || request.transaction.is_some() {
            let positions = request.writes.iter().map(|record| record.position);
            let positions = positions.chain(request.transaction.as_ref().map(|it| it.position));
            return admission.admit_write(
                fence,
                request.route().into(),
                positions,
                &request.writers,
            );
        }
        admission.admit(Caller::Router, fence)?;
        let may_answer = match request.listing {
            Some(_) => node.replication.right(Instant::now()) != Some(Duration::ZERO),
            None => node.replication.may_answer(admission.view(), &request.keys),
        };
        if may_answer { Ok(()) } else { Err(Rejected::Unleased) }
    }
}

impl From<Rejected> for tonic::Status {
    fn from(rejected: Rejected) -> Self {
        Self::failed_precondition(rejected.to_string())
    }
}

impl From<Rejected> for Failure {
    fn from(rejected: Rejected) -> Self {
        let [stale, behind] = [Refusal::Stale, Refusal::Behind].map(|it| rejected == it.into());
        Self { stale, behind, untouched: true, ..rejected.to_string().into() }
    }
}
