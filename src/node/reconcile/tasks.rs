//! The I/O behind each task of the engine's reconciler.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::opening::parse;
use crate::{
    api::reporter::Reporter,
    engine::{
        SpanSet,
        protocol::node::{Admission, FilterTask, Outcome, Task, Waiter},
        status::Report,
    },
    node::{
        Node, filters, migrate,
        replication::{catch_up, probes},
        scan::Pace,
        serve::Serving,
        store::Error,
    },
    offload,
};

const PAUSE: Duration = Duration::from_secs(5);
const LEASE_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(super) async fn perform(
    node: &Node,
    reporter: &Reporter<'_>,
    task: Task,
) -> Result<Outcome, Error> {
    match task {
        // These change what the driver waits for, so they are its own.
        Task::ReadMap | Task::StartUpkeep(_) => {}
        Task::Log(message) => tracing::info!("{message}"),
        Task::FindRecord(positions) => {
            return first_position(node, &positions).await.map(Outcome::Found);
        }
        Task::ListUnusedStores => return unused_stores(node).await,
        Task::CountChanges => return Ok(Outcome::Changes(node.store.changes())),
        Task::TakeOver => node.retry_transient(|| node.store.take_over()).await?,
        Task::Save(state) => {
            let state = json(&state);
            node.retry_transient(|| node.store.save_state(state.clone())).await?;
        }
        Task::TrySave(state) => {
            if let Err(error) = node.store.save_state(json(&state)).await {
                tracing::warn!(%error, "cannot record a start or a stop in the store");
                return Ok(Outcome::Failed);
            }
        }
        Task::Pause => tokio::time::sleep(PAUSE).await,
        Task::Report(report) => set_report(node, report),
        Task::FlushReport => reporter.flush().await,
        Task::Admit(None) => {
            admit(node, None).await;
            node.forget_usage();
        }
        Task::Admit(Some(admission)) => serve(node, admission).await,
        Task::Filters(task) => change_filters(node, task).await?,
        Task::AwaitSubscribers => node.filters.await_subscribers(Waiter::Report).await,
        Task::HandBackLeases => probes::hand_back(node).await,
        Task::AwaitPeerLeases => node.replication.await_peer_leases().await,
        Task::AskKeeper { view, position, holders } => {
            return Ok(Outcome::Answered(
                migrate::await_keeper(node, &view, position, &holders).await,
            ));
        }
        Task::Clear(positions) => migrate::clear(node, &positions).await?,
        Task::Copy(view, ranges) => migrate::copy(node, &view, &ranges).await?,
        Task::MakeRoom(view, ranges) => catch_up::make_room(node, &view, &ranges).await?,
        Task::CatchUp(view, ranges) => catch_up::run(node, &view, &ranges).await?,
    }
    Ok(Outcome::Done)
}

async fn serve(node: &Node, admission: Admission) {
    let (view, status) = (admission.view().clone(), admission.status());
    node.meter().handle_status(view.placement(), status, Instant::now());
    let (step, status) = (status.step(), json(status));
    offload::free_last(view.clone());
    let was_serving = admit(node, Some(Serving::new(admission, status))).await;
    if !was_serving {
        node.collector.rescan();
    }
    node.metrics.sequence.set(view.sequence().cast_signed());
    tracing::info!(sequence = view.sequence(), ?step, "acting");
}

/// True if the node was serving before.
async fn admit(node: &Node, serving: Option<Serving>) -> bool {
    let view = serving.as_ref().map(|serving| serving.view().clone());
    let is_in_sync = view.as_ref().is_some_and(|view| view.is_in_sync(&node.config.name));
    node.metrics.in_sync.set(is_in_sync.into());
    node.admission.replace(serving, || node.replication.handle_view(view.as_ref())).await
}

async fn change_filters(node: &Node, task: FilterTask) -> Result<(), Error> {
    let filters = &node.filters;
    match task {
        FilterTask::WaitOutEarlierLeases => {
            filters.update(|it, now| it.subscribers.wait_out_earlier_leases(now));
        }
        FilterTask::OutlastLeases => {
            while filters.update(|it, now| it.subscribers.outlast(node.replication.right(now), now))
            {
                tokio::time::sleep(LEASE_CHECK_INTERVAL).await;
            }
        }
        FilterTask::Announce(sequence) => {
            filters.update(|it, now| it.subscribers.announce(sequence, now));
        }
        FilterTask::Build { wanted, is_urgent } => {
            let pace = if is_urgent { Pace::Full } else { Pace::Gentle };
            filters::build::missing(node, &wanted, pace).await?;
        }
        FilterTask::KeepOnly(wanted) => filters.keep_only(&wanted),
        FilterTask::Close => {
            filters.keep_only(&[]);
            filters.update(|publisher, now| publisher.close(now));
        }
    }
    Ok(())
}

/// Progress and the answer to a roll call hold for one map and one store.
fn set_report(node: &Node, mut new: Report) {
    let message = new.message.take();
    node.report.send_modify(|old| {
        let is_same = (&old.shard_map_uid, &old.store_id) == (&new.shard_map_uid, &new.store_id);
        new.progress = old.progress.take().filter(|_| is_same);
        new.usage = old.usage.take();
        new.survived_loss_at = old.survived_loss_at.filter(|_| is_same);
        (new.address, new.message) = (old.address.take(), old.message.take());
        (new.failure, new.suspects) = (old.failure.take(), old.suspects.take());
        *old = new;
    });
    node.set_message(message);
}

async fn first_position(node: &Node, positions: &SpanSet) -> Result<Option<i64>, Error> {
    for &span in positions.spans() {
        if let Some(first) = node.retry_transient(|| node.store.scan(span, None, 1)).await?.first()
        {
            return Ok(Some(first.position));
        }
    }
    Ok(None)
}

async fn unused_stores(node: &Node) -> Result<Outcome, Error> {
    let unused = node.retry_transient(|| node.store.unused_stores()).await?;
    let state = match &unused[..] {
        [only] => only.state.as_deref().and_then(|state| parse(state).ok()),
        _ => None,
    };
    let owners = unused.into_iter().map(|store| store.owner).collect();
    Ok(Outcome::UnusedStores(owners, state.map(Box::new)))
}

fn json(value: &impl serde::Serialize) -> Bytes {
    serde_json::to_vec(value).expect("a status has only strings, numbers and lists").into()
}
