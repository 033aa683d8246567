//! Drives the engine's [`Reconciler`]: gives it each map, and does the tasks that it sets.

mod hearsay;
mod membership;
mod opening;
mod tasks;
mod twin;

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{OptionFuture, pending},
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

pub(super) use self::hearsay::Hearsay;
use super::{Error, Node, filters, gc, replication::repair, store};
use crate::{
    api::{
        ShardMap,
        reporter::{Reporter, Rival},
    },
    engine::{
        protocol::{
            View,
            node::{Outcome, Reconciler, Task},
        },
        spec::{Handover, Mode},
        status::Status,
    },
    offload,
    retry::Backoff,
};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How long each task of a clean stop may take. Without it, the store is only harder to vouch for.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

type Maps = watch::Receiver<Option<Arc<ShardMap>>>;

/// Runs until the node is stopped, or something needs a person.
///
/// Unfolding a status, saving it and building filters may each take seconds, so none of this runs on
/// an async worker.
pub(super) async fn run(node: Arc<Node>, client: kube::Client) -> Result<(), Error> {
    offload::drive(async move { reconcile(&node, client).await }).await
}

async fn reconcile(node: &Node, client: kube::Client) -> Result<(), Error> {
    let Node { config, followed, report, .. } = node;
    let reporter = Reporter::new(client.clone(), &config.map, &config.name, followed, report);
    let Some(reporter) = node.stopped.run_until_cancelled(reporter).await else {
        return Ok(());
    };
    tokio::select! {
        stopped = keep_opening(node, &reporter) => stopped,
        Rival { address, store } = reporter.run() => {
            Err(Error::NameTaken { node: config.name.clone(), address, store })
        }
        never = membership::watch(node) => match never {},
        never = hearsay::run(node, client) => match never {},
    }
}

/// Opens the store again, under a new machine, each time that it fails.
async fn keep_opening(node: &Node, reporter: &Reporter<'_>) -> Result<(), Error> {
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(1));
    loop {
        let outcome = Driver::run(node, reporter).await;
        node.config.telemetry.set_ready(false);
        match outcome {
            Err(Error::Store(store::Error::Lost)) => {
                tracing::warn!("the store may have lost writes, so it is opened again");
                backoff.reset();
            }
            Err(Error::Store(error @ store::Error::Failed(_))) => {
                node.set_message(Some(error.to_string()));
                backoff.wait().await;
            }
            outcome => return outcome,
        }
    }
}

struct Driver<'a> {
    node: &'a Node,
    reporter: &'a Reporter<'a>,
    reconciler: Mutex<Reconciler>,
}

impl<'a> Driver<'a> {
    /// Returns `Ok` once the node is stopped.
    async fn run(node: &'a Node, reporter: &'a Reporter<'a>) -> Result<(), Error> {
        let Some(reconciler) = node.stopped.run_until_cancelled(opening::open(node)).await else {
            return Ok(());
        };
        let reconciler = reconciler?;
        if let Some(last) = reporter.predecessor() {
            twin::rule_out(node, reconciler.store_id(), last).await?;
        }
        // It may be another store now.
        *node.bookmarks.lock() = Default::default();
        let driver = Self { node, reporter, reconciler: reconciler.into() };
        let outcome = tokio::select! {
            Err(error) = driver.follow() => Err(error),
            error = probe(node) => Err(error.into()),
            () = node.stopped.cancelled() => Ok(()),
        };
        match outcome {
            Ok(()) => driver.stop().await,
            Err(Error::Store(store::Error::Lost | store::Error::Failed(_))) => {
                driver.reconciler.lock().handle_store_failure();
                driver.prepare().await?;
            }
            Err(_) => {}
        }
        outcome
    }

    async fn follow(&self) -> Result<Infallible, Error> {
        self.prepare().await?;
        self.node.config.telemetry.set_ready(true);
        let mut maps = self.node.hearsay.maps();
        loop {
            let Some(map) = maps.borrow_and_update().clone() else {
                changed(&mut maps).await;
                continue;
            };
            if map.spec.migration.mode != Mode::Acknowledged {
                return Err(Error::Immediate);
            }
            if map.spec.migration.handover == Handover::Exclusive {
                return Err(Error::Exclusive);
            }
            let (uid, status) = identify(&map);
            self.reconciler.lock().handle_map(uid, &map.spec, status);
            self.prepare().await?;
            // Dropping the work stops it, copies included, before newer work starts.
            tokio::select! {
                biased;
                () = self.outdated(&mut maps) => {}
                outcome = self.work() => outcome?,
            }
        }
    }

    /// Does the tasks that no map may interrupt.
    async fn prepare(&self) -> Result<(), store::Error> {
        let is_part_of_it =
            |task: &Task| *task != Task::ReadMap && self.reconciler.lock().is_deciding();
        while let Some(task) = self.task().filter(is_part_of_it) {
            let outcome = self.perform(task).await?;
            self.reconciler.lock().handle_outcome(outcome);
        }
        Ok(())
    }

    /// Does the rest. Returns if the machine wants to read the map again.
    async fn work(&self) -> Result<(), store::Error> {
        let mut upkeep = pending().boxed();
        let mut roll_calls = None;
        loop {
            if roll_calls.is_none() && self.reconciler.lock().answers_roll_calls() {
                roll_calls = Some(self.answer_roll_calls().boxed());
            }
            let task = match self.task() {
                Some(Task::ReadMap) => return Ok(()),
                Some(Task::StartUpkeep(view)) => {
                    upkeep = self.upkeep(view).boxed();
                    std::future::ready(Ok(Outcome::Done)).boxed()
                }
                Some(task) => self.perform(task).boxed(),
                None => pending().boxed(),
            };
            let outcome = tokio::select! {
                outcome = task => outcome?,
                Err(error) = &mut upkeep => return Err(error),
                Some(Err(error)) = OptionFuture::from(roll_calls.as_mut()) => return Err(error),
            };
            self.reconciler.lock().handle_outcome(outcome);
        }
    }

    async fn stop(&self) {
        self.reconciler.lock().handle_stop();
        while let Some(task) = self.task() {
            let outcome = timeout(STOP_TIMEOUT, self.perform(task)).await;
            let outcome = outcome.inspect_err(|_| tracing::warn!("cannot record the stop in time"));
            let outcome = outcome.ok().and_then(Result::ok).unwrap_or(Outcome::Failed);
            self.reconciler.lock().handle_outcome(outcome);
        }
    }

    async fn perform(&self, task: Task) -> Result<Outcome, store::Error> {
        tasks::perform(self.node, self.reporter, task).await
    }

    fn task(&self) -> Option<Task> {
        self.reconciler.lock().poll_task().cloned()
    }

    async fn outdated(&self, maps: &mut Maps) {
        let is_news = |map: &Arc<ShardMap>| {
            let (uid, status) = identify(map);
            self.reconciler.lock().is_outdated_by(uid, &map.spec, status)
        };
        loop {
            changed(maps).await;
            if maps.borrow_and_update().clone().as_ref().is_some_and(is_news) {
                return;
            }
        }
    }

    async fn upkeep(&self, view: Arc<View>) -> Result<Infallible, store::Error> {
        tokio::select! {
            error = gc::run(self.node, &view) => error,
            error = filters::build::keep_fresh(self.node) => error,
            never = repair::run(self.node, &view), if view.is_replicated() => match never {},
        }
    }

    /// When another node comes back with the wrong store, the controller calls the roll: it drops that
    /// node from the layouts only once this one has shown that its own copy is still there.
    async fn answer_roll_calls(&self) -> Result<Infallible, store::Error> {
        let (node, mut maps) = (self.node, self.node.followed.map.clone());
        loop {
            let loss =
                maps.borrow_and_update().as_ref().and_then(|map| identify(map).1.latest_loss());
            if loss != node.report.borrow().survived_loss_at {
                node.retry_transient(|| node.check_store()).await?;
                node.report.send_modify(|report| report.survived_loss_at = loss);
            }
            changed(&mut maps).await;
        }
    }
}

/// Returns once the store needs opening again, which a node without traffic would not notice.
async fn probe(node: &Node) -> store::Error {
    let mut said = None;
    loop {
        sleep(PROBE_INTERVAL).await;
        let failure = match node.check_store().await {
            Ok(()) => None,
            Err(error @ store::Error::Failed(_)) => Some(error.to_string()),
            Err(error) => return error,
        };
        // Any other message says more.
        let message = node.report.borrow().message.clone();
        if message.is_none() || message == said {
            node.set_message(failure.clone());
            said = failure;
        }
    }
}

async fn changed(maps: &mut Maps) {
    if maps.changed().await.is_err() {
        pending().await
    }
}

fn identify(map: &ShardMap) -> (&str, &Status) {
    static NONE: LazyLock<Status> = LazyLock::new(Status::default);
    (map.metadata.uid.as_deref().unwrap_or_default(), map.status.as_ref().unwrap_or(&NONE))
}
