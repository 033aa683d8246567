//! Asks the engine about one map, on a blocking thread: a large ring takes seconds.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::task::{JoinHandle, spawn_blocking};

use super::{clocks::Clocks, maps, reconcile::Context, roster::Roster};
use crate::api::ShardMap;
use crate::engine::migration::{self, Next, Observation, RecoveryRequest, Stall};

/// Cheap to clone, so that it can cross to that thread.
#[derive(Clone)]
pub(super) struct Inputs {
    pub map: Arc<ShardMap>,
    pub roster: Arc<Roster>,
    pub members_are_fresh: bool,
    obstacle: Option<Stall>,
    selector: Option<String>,
    watching_since: Timestamp,
    clocks: Arc<Clocks>,
}

pub(super) struct Decision {
    pub next: Next,
    /// What stores the next status, if it differs.
    pub update: Option<http::Request<Vec<u8>>>,
}

impl Inputs {
    /// With no members yet.
    pub fn new(
        map: ShardMap,
        obstacle: Option<Stall>,
        selector: Option<String>,
        context: &Context,
    ) -> Self {
        let (watching_since, clocks) = (context.watching_since, context.clocks.clone());
        let (map, roster) = (Arc::new(map), Arc::default());
        Self { map, roster, members_are_fresh: false, obstacle, selector, watching_since, clocks }
    }

    /// The bytes that [`advance`](Self::advance) may need beside the map.
    pub fn footprint(&self) -> JoinHandle<usize> {
        self.ask(|inputs, seen| inputs.roster.bytes.saturating_add(migration::footprint(&seen)))
    }

    pub fn advance(&self) -> JoinHandle<kube::Result<Decision>> {
        self.ask(|inputs, mut seen| {
            seen.overhead_bytes = maps::size_without_status(&inputs.map);
            inputs.decision(migration::advance(&seen))
        })
    }

    pub fn halt(&self, stall: Stall) -> JoinHandle<kube::Result<Decision>> {
        self.ask(|inputs, seen| inputs.decision(migration::halt(&seen, stall)))
    }

    fn decision(&self, mut next: Next) -> kube::Result<Decision> {
        next.status.selector.clone_from(&self.selector);
        let is_new = self.map.status.as_ref() != Some(&next.status);
        let update = is_new.then(|| maps::status_update(&self.map.metadata, &next.status));
        Ok(Decision { update: update.transpose()?, next })
    }

    fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Self, Observation) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let inputs = self.clone();
        spawn_blocking(move || {
            let (map, unseen) = (&inputs.map, Default::default());
            let status = map.status.as_ref().unwrap_or(&unseen);
            let mut seen = Observation::new(&map.spec, status, Timestamp::now());
            seen.other_clocks = inputs.clocks.beside(seen.now);
            seen.uid = map.metadata.uid.as_deref().unwrap_or_default();
            seen.generation = map.metadata.generation.unwrap_or_default();
            seen.members = &inputs.roster.members;
            seen.members_are_fresh = inputs.members_are_fresh;
            seen.watching_since = inputs.watching_since;
            seen.obstacle.clone_from(&inputs.obstacle);
            let request = map.annotations().get(RecoveryRequest::ANNOTATION);
            seen.recovery_request = request.and_then(|json| serde_json::from_str(json).ok());
            question(&inputs, seen)
        })
    }
}
