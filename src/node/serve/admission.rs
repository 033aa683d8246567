//! Holds the terms of admission still while a request runs, so that new terms wait for it.

use bytes::Bytes;
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::{
    engine::protocol::{
        Fence,
        node::{Admission, Caller, Rejected},
    },
    wire::proto::Request,
};

pub(in crate::node) struct Serving {
    pub(in crate::node) admission: Admission,
    /// The status as JSON, for routers that are behind.
    pub(in crate::node) status: Bytes,
}

/// Closed until the node has a status that describes its store.
#[derive(Default)]
pub(in crate::node) struct AdmissionControl(RwLock<Option<Serving>>);

pub(super) struct Permit<'a>(RwLockReadGuard<'a, Option<Serving>>);

impl AdmissionControl {
    /// Waits until every permit is returned. True if the node was serving before.
    pub(in crate::node) async fn replace(&self, serving: Option<Serving>) -> bool {
        std::mem::replace(&mut *self.0.write().await, serving).is_some()
    }

    pub(super) async fn permit(&self) -> Permit<'_> {
        Permit(self.0.read().await)
    }
}

impl Permit<'_> {
    pub(super) fn serving(&self) -> Option<&Serving> {
        self.0.as_ref()
    }

    pub(super) fn admit(&self, caller: Caller, fence: Fence) -> Result<(), Rejected> {
        self.serving().ok_or(Rejected::Closed)?.admission.admit(caller, fence)
    }

    pub(super) fn admit_request(&self, request: &Request) -> Result<(), Rejected> {
        let admission = &self.serving().ok_or(Rejected::Closed)?.admission;
        let fence = Fence::from(request.fence.as_ref());
        admission.admit(Caller::Router, fence)?;
        let positions = request.writes.iter().map(|record| record.position);
        Ok(admission.view().admit_write(fence.sequence, positions, &request.writers)?)
    }
}

impl From<Rejected> for tonic::Status {
    fn from(rejected: Rejected) -> Self {
        Self::failed_precondition(rejected.to_string())
    }
}
