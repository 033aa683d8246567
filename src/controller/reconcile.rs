//! Reconciles one map: reads it once, then writes statuses until the engine has no next one.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::Timestamp;
use kube::{Client, runtime::controller::Action};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug, warn};

use super::{
    clocks::Clocks,
    decide::{Decision, Inputs},
    events::Events,
    maps::{self, MapMetadata},
    member_cache::MemberCache,
    members::Members,
    memory::{self, Memory, NoRoom, Room},
    metrics::Metrics,
    stateful_set::Scaler,
};
use crate::api::{ShardMap, call};
use crate::engine::{migration::Stall, status::FORMAT_VERSION};
use crate::retry::Backoff;

const RETRY_AFTER_CONFLICT: Duration = Duration::from_millis(50);
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(5);
/// Timers cannot run for years, and do not follow a clock that is set.
const MAX_REQUEUE_DELAY: Duration = Duration::from_secs(60 * 60);
/// How many copies of a map the parser, or the engine, has at once.
const COPIES: usize = 6;

pub(super) struct Context {
    /// Its calls have a deadline.
    pub client: Client,
    /// For lists, which are read bit by bit and bring their own.
    pub streaming: Client,
    pub member_cache: MemberCache,
    pub memory: Memory,
    pub events: Events,
    pub metrics: Metrics,
    pub clocks: Arc<Clocks>,
    pub watching_since: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ReconcileError {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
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
    let work = reconcile_in_turn(metadata.clone(), context.clone()).in_current_span();
    let task = AbortOnDropHandle::new(tokio::spawn(work));
    let outcome = async { task.await? }.await;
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

/// A map that turns out to need more memory than is free lets go of everything, and waits for that.
async fn reconcile_in_turn(
    metadata: Arc<MapMetadata>,
    context: Arc<Context>,
) -> Result<Action, ReconcileError> {
    context.member_cache.clone().filled().await;
    let mut bytes = 0;
    loop {
        let mut room = context.memory.enter(bytes).await;
        match reconcile(&metadata, &mut room, &context).await {
            // Members are weighed page by page, so the need may go on growing.
            Err(ReconcileError::NoRoom(NoRoom::Yet(need))) => bytes = need.max(bytes * 2),
            outcome => return outcome,
        }
    }
}

async fn reconcile(
    metadata: &MapMetadata,
    room: &mut Room<'_>,
    context: &Context,
) -> Result<Action, ReconcileError> {
    let client = &context.client;
    let Some(json) = maps::read_json(client, metadata).await? else {
        return Ok(Action::await_change());
    };
    room.fit_object(COPIES * memory::weight(&json))?;
    let map: ShardMap = call::parse(json).await?;
    if !should_reconcile(&map) {
        return Ok(Action::await_change());
    }

    if map.spec.partitions.is_some() {
        context.clocks.first_reading().await;
    }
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

    let members = Members::of(&map, context);
    let selector = scaler.as_ref().and_then(Scaler::selector);
    let mut inputs = Inputs::new(map, obstacle, selector, context);
    let recheck_at = match update_status(&mut inputs, &members, room, context).await {
        Err(ReconcileError::NoRoom(NoRoom::Ever)) => return halt(inputs, context).await,
        outcome => outcome?,
    };
    let Inputs { map, roster, .. } = inputs;
    context.metrics.set_conditions(&map);
    members.sync(&map, &members.cached().unwrap_or(roster)).await?;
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

/// Leaves the map in `inputs` as it was last written, and returns when time alone may change it.
async fn update_status(
    inputs: &mut Inputs,
    members: &Members<'_>,
    room: &mut Room<'_>,
    context: &Context,
) -> Result<Option<Timestamp>, ReconcileError> {
    let mut needs_fresh_members = false;
    loop {
        // There may be no room for two.
        inputs.roster = Arc::default();
        let cached = members.cached().filter(|_| !needs_fresh_members);
        inputs.members_are_fresh = cached.is_none();
        inputs.roster = match cached {
            Some(roster) => roster,
            None => members.fresh(room).await?,
        };
        room.fit(inputs.footprint().await?)?;
        let decision = inputs.advance().await??;
        needs_fresh_members = decision.next.needs_fresh_members;
        let recheck_at = decision.next.recheck_at;
        if !needs_fresh_members && !write(inputs, decision, context).await? {
            return Ok(recheck_at);
        }
    }
}

/// Stalls a map that the engine cannot be asked about.
async fn halt(mut inputs: Inputs, context: &Context) -> Result<Action, ReconcileError> {
    let message = format!(
        "This map and its members' reports need more than the controller's budget of {}, so it is \
         left as it is. Raise the controller's --memory-budget, and its memory limit by as much.",
        ByteSize(context.memory.budget() as u64)
    );
    let decision = inputs.halt(Stall::new("OverMemoryBudget", message)).await??;
    write(&mut inputs, decision, context).await?;
    context.metrics.set_conditions(&inputs.map);
    Ok(Action::await_change())
}

/// Stores the next status if it is a new one, and says whether it was.
async fn write(inputs: &mut Inputs, decision: Decision, context: &Context) -> kube::Result<bool> {
    let Decision { next, update: Some(update) } = decision else { return Ok(false) };
    let written: MapMetadata = context.client.request(update).await?;
    let map = Arc::make_mut(&mut inputs.map);
    context.metrics.count_write(map.status.as_ref(), &next.status);
    (map.metadata, map.status) = (written.metadata, Some(next.status));
    for event in next.events {
        context.events.publish(map, event).await;
    }
    Ok(true)
}
