//! Reconciles one map: reads it once, then writes statuses until the engine has no next one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::runtime::{controller::Action, reflector::Store};
use kube::{Client, ResourceExt};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::{error::Elapsed, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug, warn};

use super::members::{self, Members};
use super::{
    events::Events,
    maps::{self, MapMetadata},
    metrics::Metrics,
    stateful_set::Scaler,
};
use crate::api::ShardMap;
use crate::engine::migration::{self, Member, Next, Observation, RecoveryRequest, Stall};
use crate::engine::status::FORMAT_VERSION;
use crate::retry::Backoff;

/// A dead connection must not hold a map for ever. The next reconcile picks up from there.
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_AFTER_CONFLICT: Duration = Duration::from_millis(50);
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(5);
/// Timers cannot run for years, and do not follow a clock that is set.
const MAX_REQUEUE_DELAY: Duration = Duration::from_secs(60 * 60);

pub(super) struct Context {
    pub client: Client,
    pub member_cache: Store<members::Stored>,
    pub events: Events,
    pub metrics: Metrics,
    pub watching_since: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ReconcileError {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("no answer from the API server within {RECONCILE_TIMEOUT:?}")]
    TimedOut(#[from] Elapsed),
    #[error(transparent)]
    Crashed(#[from] JoinError),
}

impl ReconcileError {
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Api(kube::Error::Api(status)) if status.is_conflict())
    }
}

/// Each reconcile is a task of its own, so that neither the size of one map nor a panic over it
/// touches the others.
pub(super) async fn run(
    metadata: Arc<MapMetadata>,
    context: Arc<Context>,
) -> Result<Action, ReconcileError> {
    let work = reconcile(metadata.clone(), context.clone()).in_current_span();
    let task = AbortOnDropHandle::new(tokio::spawn(work));
    let outcome = async { timeout(RECONCILE_TIMEOUT, task).await?? }.await;
    match &outcome {
        Ok(_) => context.metrics.count_reconcile("ok"),
        Err(failure) if failure.is_conflict() => {
            debug!("somebody else wrote first");
            context.metrics.count_reconcile("conflict");
        }
        Err(failure) => {
            warn!(error = failure.to_string(), "cannot reconcile");
            context.metrics.count_reconcile("error");
            context.events.publish_failure(&metadata, failure.to_string()).await;
        }
    }
    outcome
}

pub(super) fn error_policy(
    _: Arc<MapMetadata>,
    failure: &ReconcileError,
    _: Arc<Context>,
) -> Action {
    let pause = if failure.is_conflict() { RETRY_AFTER_CONFLICT } else { RETRY_AFTER_ERROR };
    // Nothing is remembered of a map, so the pause does not grow. Jitter spreads the maps out.
    Action::requeue(Backoff::new(pause, pause).next_pause())
}

async fn reconcile(
    metadata: Arc<MapMetadata>,
    context: Arc<Context>,
) -> Result<Action, ReconcileError> {
    let client = &context.client;
    let map = maps::api(client, &*metadata).get_opt(&metadata.name_any()).await?;
    let Some(map) = map.filter(should_reconcile) else { return Ok(Action::await_change()) };

    let found = match map.spec.stateful_set() {
        Some(wanted) => Some(Scaler::find(client, &map, wanted).await?),
        None => None,
    };
    let (mut scaler, obstacle) = match found.transpose() {
        Ok(scaler) => (scaler, None),
        Err(advice) => (None, Some(Stall::new("StatefulSetUnusable", advice))),
    };
    if let Some(scaler) = &mut scaler {
        scaler.grow(&map).await?;
    }

    let members = Members::of(&map, client, &context.member_cache).await;
    let (map, recheck_at) = update_status(map, obstacle, &members, &context).await?;
    context.metrics.set_conditions(&map);
    members.sync(&map).await?;
    if let Some(scaler) = &mut scaler {
        scaler.shrink(&map).await?;
    }

    Ok(recheck_at.map_or_else(Action::await_change, |time| {
        let wait = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
        Action::requeue(wait.min(MAX_REQUEUE_DELAY))
    }))
}

/// A map that is being deleted must not get its members back, and a later release's status may
/// need members and pods that this one cannot see.
fn should_reconcile(map: &ShardMap) -> bool {
    let is_later = map.status.as_ref().is_some_and(|status| status.format_version > FORMAT_VERSION);
    if is_later {
        warn!("a later release wrote this map's status, so it is left alone");
    }
    !is_later && map.metadata.deletion_timestamp.is_none()
}

/// Returns the map as last written, and when time alone may change it.
async fn update_status(
    mut map: ShardMap,
    obstacle: Option<Stall>,
    members: &Members<'_>,
    context: &Context,
) -> Result<(ShardMap, Option<Timestamp>), ReconcileError> {
    let mut members_are_fresh = false;
    loop {
        let inputs = Inputs {
            members: if members_are_fresh { members.fresh().await? } else { members.cached() },
            members_are_fresh,
            obstacle: obstacle.clone(),
            watching_since: context.watching_since,
        };
        let next;
        (next, map) = spawn_blocking(move || (inputs.advance(&map), map)).await?;
        members_are_fresh = next.needs_fresh_members;
        if next.needs_fresh_members {
            continue;
        }
        if map.status.as_ref() == Some(&next.status) {
            return Ok((map, next.recheck_at));
        }

        map.metadata = maps::write_status(&context.client, &map.metadata, &next.status).await?;
        context.metrics.count_write(map.status.as_ref(), &next.status);
        map.status = Some(next.status);
        for event in next.events {
            context.events.publish(&map, event).await;
        }
    }
}

/// What the engine needs beside the map, owned so that it can cross to a blocking thread.
struct Inputs {
    members: BTreeMap<String, Member>,
    members_are_fresh: bool,
    obstacle: Option<Stall>,
    watching_since: Timestamp,
}

impl Inputs {
    fn advance(self, map: &ShardMap) -> Next {
        let unseen = Default::default();
        let status = map.status.as_ref().unwrap_or(&unseen);
        let mut seen = Observation::new(&map.spec, status, Timestamp::now());
        seen.uid = map.metadata.uid.as_deref().unwrap_or_default();
        seen.generation = map.metadata.generation.unwrap_or_default();
        seen.members = &self.members;
        seen.members_are_fresh = self.members_are_fresh;
        seen.watching_since = self.watching_since;
        seen.overhead_bytes = maps::size_without_status(map);
        seen.obstacle = self.obstacle;
        let request = map.annotations().get(RecoveryRequest::ANNOTATION);
        seen.recovery_request = request.and_then(|json| serde_json::from_str(json).ok());
        migration::advance(&seen)
    }
}
