//! Follows the map's status: store it, fence, do its duty, and only then report it.

mod act;
mod opening;
mod quarantine;
mod release;

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock, atomic::AtomicBool},
    time::Duration,
};

use futures::future::pending;
use parking_lot::Mutex;

use super::{Error, Node, reporter::Reporter, store, upkeep};
use crate::{
    api::ShardMap,
    engine::{
        Span,
        custody::{Custody, Stance},
        protocol::{Standing, State},
        spec::Mode,
        status::{FORMAT_VERSION, Held, Report, Status},
    },
};

const RETRY: Duration = Duration::from_millis(500);

/// Runs until the node is stopped, or something needs a person.
pub(super) async fn run(node: &Node, client: kube::Client) -> Result<(), Error> {
    let Some(reporter) = node.stopped.run_until_cancelled(Reporter::new(node, client)).await else {
        return Ok(());
    };
    tokio::select! {
        stopped = run_sessions(node, &reporter) => stopped,
        () = reporter.run() => Ok(()),
    }
}

/// Runs one session each time that the store is opened.
async fn run_sessions(node: &Node, reporter: &Reporter<'_>) -> Result<(), Error> {
    loop {
        let outcome = Session::run(node, reporter).await;
        node.config.telemetry.set_ready(false);
        match outcome {
            Err(Error::Store(store::Error::Lost)) => {
                tracing::warn!("the store may have lost writes, so it is opened again");
            }
            Err(Error::Store(error @ store::Error::Failed(_))) => {
                node.say(Some(error.to_string()));
                tokio::time::sleep(RETRY).await;
            }
            outcome => return outcome,
        }
    }
}

/// Calls `attempt` until it works, or fails in a way that trying again cannot mend.
pub(super) async fn persist<T, Attempt>(
    node: &Node,
    mut attempt: impl FnMut() -> Attempt,
) -> Result<T, store::Error>
where
    Attempt: Future<Output = Result<T, store::Error>>,
{
    let mut has_failed = false;
    loop {
        match attempt().await {
            Err(error @ store::Error::Failed(_)) => node.say(Some(error.to_string())),
            outcome if has_failed => return outcome.inspect(|_| node.say(None)),
            outcome => return outcome,
        }
        has_failed = true;
        tokio::time::sleep(RETRY).await;
    }
}

struct Session<'a> {
    node: &'a Node,
    reporter: &'a Reporter<'a>,
    custody: Mutex<Custody>,
    /// Whether the member has a watermark of this session's, so that the store may take writes.
    has_begun: AtomicBool,
}

impl<'a> Session<'a> {
    /// Returns `Ok` once the node is stopped.
    async fn run(node: &'a Node, reporter: &'a Reporter<'a>) -> Result<(), Error> {
        let Some(custody) = node.stopped.run_until_cancelled(opening::open(node)).await else {
            return Ok(());
        };
        let session = Self { node, reporter, custody: custody?.into(), has_begun: false.into() };
        node.config.telemetry.set_ready(true);
        let error = tokio::select! {
            Err(error) = session.follow() => error,
            error = upkeep::probe(node) => error.into(),
            () = node.stopped.cancelled() => {
                session.stop().await;
                return Ok(());
            }
        };
        if matches!(error, Error::Store(store::Error::Lost | store::Error::Failed(_))) {
            session.close().await;
            session.note_changes();
        }
        Err(error)
    }

    /// Nothing is served before the map has been read: another may have taken the data over.
    async fn follow(&self) -> Result<Infallible, Error> {
        let mut maps = self.node.followed.map.clone();
        loop {
            let Some(map) = maps.borrow_and_update().clone() else {
                changed(&mut maps).await;
                continue;
            };
            if map.spec.migration.mode != Mode::Acknowledged {
                return Err(Error::Immediate);
            }
            let (stance, has_records) = self.take_stance(&map).await?;
            let is_same = |now: &Arc<ShardMap>| {
                let ((uid, status), (was_uid, was)) = (identify(now), identify(&map));
                // Only a quarantine depends on the spec, for what it discards.
                let is_edited = now.metadata.generation != map.metadata.generation;
                Arc::ptr_eq(now, &map)
                    || ((uid, status.sequence) == (was_uid, was.sequence)
                        && !(is_edited && stance == Stance::Quarantined)
                        && self.custody.lock().stance(uid, status, has_records) == stance)
            };
            let outdated = async {
                while maps.borrow_and_update().as_ref().is_none_or(is_same) {
                    changed(&mut maps).await;
                }
            };
            // Dropping the work stops it, copies included, before newer work starts.
            tokio::select! {
                biased;
                () = outdated => {}
                outcome = self.work(&map, stance, has_records) => outcome?,
            }
        }
    }

    /// Saves the status if the node is to act on it. Also says whether it has unrecorded records.
    async fn take_stance(&self, map: &ShardMap) -> Result<(Stance, bool), store::Error> {
        let (node, (uid, status)) = (self.node, identify(map));
        self.custody.lock().see(status);
        let is_recorded = self.custody.lock().is_recorded(status);
        let has_records = !is_recorded && first_position(node, Span::ALL).await?.is_some();
        loop {
            let stance = self.custody.lock().stance(uid, status, has_records);
            match stance {
                Stance::Accepted => {
                    if self.custody.lock().is_anothers() {
                        persist(node, || node.store.take_over()).await?;
                    }
                    self.custody.lock().accept();
                    self.begin_again();
                    tracing::info!("a person has accepted the store as it is");
                }
                Stance::Trusted(Standing::Behind) => {
                    let state = self.custody.lock().state_for(uid, map.spec.placement, status);
                    self.save(state).await?;
                }
                stance => return Ok((stance, has_records)),
            }
        }
    }

    /// Returns if the node's stance may have changed by its own doing.
    async fn work(
        &self,
        map: &ShardMap,
        stance: Stance,
        has_records: bool,
    ) -> Result<(), store::Error> {
        let (uid, status) = identify(map);
        let state = self.custody.lock().state().cloned();
        let held = || state.as_ref().map_or_else(|| Held::new(uid, 0, ""), State::held);
        let (held, message) = match (stance, &state) {
            (Stance::Trusted(Standing::Current), Some(state)) => {
                return self.act(state).await.map(|never| match never {});
            }
            (Stance::Quarantined, _) => return self.quarantine(map, has_records).await,
            (Stance::Trusted(Standing::Estranged), _) => (Some(held()), ESTRANGED.into()),
            (Stance::Trusted(Standing::Witness), _) => {
                (Some(Held { agrees: true, ..held() }), WITNESS.into())
            }
            (Stance::Unusable(cause), _) => (None, cause.to_string()),
            _ => (None, WRONG_STORE.into()),
        };
        // If the map does not adopt another map's data, a person may still want it.
        let is_other_maps = held.is_some() && state.is_some_and(|state| state.uid != uid);
        let quarantine =
            is_other_maps.then(|| self.custody.lock().quarantine(uid, status, has_records));
        self.stop_serving(map).await;
        self.report(uid, |report| {
            (report.sequence, report.held, report.quarantine) = (0, held, quarantine);
        });
        self.node.say(Some(message));
        pending().await
    }

    /// Returns once no request is under way, and no router trusts the node's filters.
    async fn stop_serving(&self, map: &ShardMap) {
        self.close().await;
        self.node.filters.outlast_leases(map.spec.placement).await;
    }

    async fn close(&self) {
        self.node.gate.replace(None).await;
        self.node.filters.close();
    }

    async fn save(&self, state: State) -> Result<(), store::Error> {
        let (node, bytes) = (self.node, json(&state));
        persist(node, || node.store.save_state(bytes.clone())).await?;
        self.custody.lock().saved(state);
        Ok(())
    }

    fn report(&self, uid: &str, change: impl FnOnce(&mut Report)) {
        let store_id = self.custody.lock().store_id().to_owned();
        self.node.report.send_modify(|report| {
            if report.shard_map_uid != uid || report.store_id != store_id {
                // Another store must not make the member forget how far the last one had come.
                let is_another = report.store_id != store_id;
                let watermark =
                    if is_another { report.last_watermark() } else { report.watermark.take() };
                let address = report.address.take();
                *report = Report { address, watermark, ..Report::new(uid, &store_id, 0) };
            }
            report.format_version = FORMAT_VERSION;
            change(report);
        });
    }
}

const ESTRANGED: &str = "its store holds data that this ShardMap's status does not describe";
const WITNESS: &str = "it has stopped serving while the ShardMap adopts what its nodes hold";
const WRONG_STORE: &str = "its store is not the one that the ShardMap expects";

/// The position of the store's first record in `span`.
async fn first_position(node: &Node, span: Span) -> Result<Option<i64>, store::Error> {
    let page = persist(node, || node.store.scan(span, None, 1)).await?;
    Ok(page.first().map(|record| record.position))
}

async fn changed<T>(receiver: &mut tokio::sync::watch::Receiver<T>) {
    if receiver.changed().await.is_err() {
        pending().await
    }
}

fn identify(map: &ShardMap) -> (&str, &Status) {
    static NONE: LazyLock<Status> = LazyLock::new(Status::default);
    (map.metadata.uid.as_deref().unwrap_or_default(), map.status.as_ref().unwrap_or(&NONE))
}

fn json(value: &impl serde::Serialize) -> bytes::Bytes {
    serde_json::to_vec(value).expect("a status has only strings, numbers and lists").into()
}
