//! Follows the map's status: store it, fence, do its duty, and only then report it.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, future::pending};

use super::{Error, Node, copy, gate::Serving, store, sweep, upkeep};
use crate::{
    api::ShardMap,
    engine::{
        protocol::{Duty, STATE_FORMAT_VERSION, Standing, State, View},
        spec::Mode,
        status::{FORMAT_VERSION, Held, Report, Status},
    },
};

const RETRY: Duration = Duration::from_millis(500);

/// Runs one session for each id that the store has, until something needs a person.
pub(super) async fn run(node: &Node, client: kube::Client) -> Result<(), Error> {
    tokio::select! {
        error = sessions(node) => Err(error),
        () = super::reporter::run(node, client) => Ok(()),
        () = node.stopped.cancelled() => Ok(()),
    }
}

async fn sessions(node: &Node) -> Error {
    loop {
        let Err(error) = Session::run(node).await;
        node.config.telemetry.set_ready(false);
        match error {
            Error::Store(store::Error::Lost) => {
                tracing::warn!("the store may have lost writes, so it counts as a new one");
            }
            Error::Store(error @ store::Error::Failed(_)) => {
                node.say(Some(error.to_string()));
                tokio::time::sleep(RETRY).await;
            }
            error => return error,
        }
        close(node).await;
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

async fn close(node: &Node) {
    node.gate.replace(None).await;
    node.filters.close();
}

struct Session<'a> {
    node: &'a Node,
    store_id: String,
    /// What the store has.
    state: Option<State>,
}

impl<'a> Session<'a> {
    async fn run(node: &'a Node) -> Result<Infallible, Error> {
        let opened = node.store.open().await?;
        let state = opened.state.map(|json| parse(&json, &node.config.name)).transpose()?;
        tracing::info!(store = ?opened.store_id, is_new = state.is_none(), "opened the store");
        node.config.telemetry.set_ready(true);
        if state.is_some() {
            node.filters.assume_earlier_leases();
        }
        let mut session = Self { node, store_id: opened.store_id, state };
        tokio::select! {
            error = session.follow() => error,
            error = upkeep::probe(node) => Err(error.into()),
        }
    }

    /// Nothing is served before the map has been read: another may have taken the data over.
    async fn follow(&mut self) -> Result<Infallible, Error> {
        let mut maps = self.node.followed.map.clone();
        loop {
            let Some(map) = maps.borrow_and_update().clone() else {
                changed(&mut maps).await;
                continue;
            };
            if map.spec.migration.mode != Mode::Acknowledged {
                return Err(Error::Immediate);
            }
            let standing = self.standing(&map);
            if standing == Some(Standing::Behind) {
                let (uid, status) = identify(&map);
                self.save(State::new(&self.node.config.name, uid, map.spec.placement, status))
                    .await?;
            }
            let standing = self.standing(&map);

            // Dropping the work stops it, copies included, before newer work starts.
            let mut finished = false;
            let mut work = Box::pin(self.work(&map, standing, &mut finished));
            while maps.borrow_and_update().as_ref().is_none_or(|now| self.is_same(&map, now)) {
                tokio::select! {
                    outcome = &mut work => return outcome.map_err(Error::from),
                    () = changed(&mut maps) => {}
                }
            }
            drop(work);
            if let Some(state) = &mut self.state {
                state.finished |= finished;
            }
        }
    }

    /// `None` for a status in a format that this release does not know.
    fn standing(&self, map: &ShardMap) -> Option<Standing> {
        let ((uid, status), name) = (identify(map), &self.node.config.name);
        (status.format_version <= FORMAT_VERSION)
            .then(|| Standing::of(name, &self.store_id, self.state.as_ref(), uid, status))
    }

    /// Whether the work begun for `was` is also the work for `now`.
    fn is_same(&self, was: &Arc<ShardMap>, now: &Arc<ShardMap>) -> bool {
        Arc::ptr_eq(was, now)
            || was.metadata.uid == now.metadata.uid && self.standing(was) == self.standing(now)
    }

    async fn work(
        &self,
        map: &ShardMap,
        standing: Option<Standing>,
        finished: &mut bool,
    ) -> Result<Infallible, store::Error> {
        let (uid, _) = identify(map);
        let held = || self.state.as_ref().map_or_else(|| Held::new(uid, 0, ""), State::held);
        let (held, message) = match (standing, &self.state) {
            (Some(Standing::Current), Some(state)) => return self.act(map, state, finished).await,
            (Some(Standing::Estranged), _) => (Some(held()), ESTRANGED),
            (Some(Standing::Witness), _) => (Some(Held { agrees: true, ..held() }), WITNESS),
            (Some(_), _) => (None, WRONG_STORE),
            (None, _) => (None, TOO_NEW),
        };
        close(self.node).await;
        self.node.filters.outlast_leases(map.spec.placement).await;
        self.report(uid, |report| (report.sequence, report.held) = (0, held));
        self.node.say(Some(message.to_owned()));
        pending().await
    }

    async fn act(
        &self,
        map: &ShardMap,
        state: &State,
        finished: &mut bool,
    ) -> Result<Infallible, store::Error> {
        let (node, name) = (self.node, &self.node.config.name);
        let view = Arc::new(View::new(&state.uid, map.spec.placement, &state.status));
        let (store_id, status) = (self.store_id.clone(), json(&state.status).into());
        node.gate.replace(Some(Serving { view: view.clone(), store_id, status })).await;
        node.metrics.sequence.set(view.sequence().cast_signed());
        let announced = node.filters.announce(view.sequence());
        self.report(&state.uid, |report| report.held = None);
        node.say(None);
        tracing::info!(sequence = view.sequence(), step = ?state.status.step(), "acting");

        upkeep::match_filters(node, &view, state.status.step()).await?;
        let duty = async {
            let duty = if state.finished { Duty::Nothing } else { view.duty(name) };
            if duty != Duty::Nothing {
                match duty {
                    Duty::Clear(spans) => sweep::clear(node, spans.spans()).await?,
                    Duty::Copy(ranges) => copy::run(node, &view, &ranges).await?,
                    Duty::Nothing => {}
                }
                let done = json(&State { finished: true, ..state.clone() });
                persist(node, || node.store.save_state(done.clone().into())).await?;
            }
            *finished = true;
            announced.settle(view.placement()).await;
            self.report(&state.uid, |report| report.sequence = view.sequence());
            pending().await
        };
        let (duty, upkeep) = (pin!(duty), upkeep::run(node, &view).boxed());
        futures::future::select(duty, upkeep).await.factor_first().0
    }

    async fn save(&mut self, state: State) -> Result<(), store::Error> {
        let (node, bytes) = (self.node, json(&state));
        persist(node, || node.store.save_state(bytes.clone().into())).await?;
        self.state = Some(state);
        Ok(())
    }

    fn report(&self, uid: &str, change: impl FnOnce(&mut Report)) {
        self.node.report.send_modify(|report| {
            if report.shard_map_uid != uid || report.store_id != self.store_id {
                let address = report.address.take();
                *report = Report { address, ..Report::new(uid, &self.store_id, 0) };
            }
            change(report);
        });
    }
}

const ESTRANGED: &str = "its store holds data that this ShardMap's status does not describe";
const WITNESS: &str = "it has stopped serving while the ShardMap adopts what its nodes hold";
const WRONG_STORE: &str = "its store is not the one that the ShardMap expects";
const TOO_NEW: &str = "the ShardMap's status is in a later format: upgrade this node";

async fn changed<T>(receiver: &mut tokio::sync::watch::Receiver<T>) {
    if receiver.changed().await.is_err() {
        pending().await
    }
}

fn identify(map: &ShardMap) -> (&str, &Status) {
    static NONE: std::sync::LazyLock<Status> = std::sync::LazyLock::new(Status::default);
    (map.metadata.uid.as_deref().unwrap_or_default(), map.status.as_ref().unwrap_or(&NONE))
}

fn json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a status has only strings, numbers and lists")
}

fn parse(json: &[u8], name: &str) -> Result<State, Error> {
    let unreadable = |cause| store::Error::Unreadable(format!("the node's state: {cause}"));
    let state: State = serde_json::from_slice(json).map_err(|e| unreadable(e.to_string()))?;
    if state.format_version > STATE_FORMAT_VERSION {
        return Err(
            unreadable(format!("format {} is a later release's", state.format_version)).into()
        );
    }
    if state.node == name { Ok(state) } else { Err(Error::OtherNode(state.node)) }
}
