//! `/v1/owners` and `/v1/assignment`, each with a long poll. `proto/agent.openapi.yaml` has the contract.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{
    Json,
    extract::{Query, State, rejection::QueryRejection},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep_until},
};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    directory::{Directory, address_of},
    hooks::Peer,
    range::ranges,
};
use crate::{
    api::follow::Members,
    engine::protocol::{Unroutable, agent::Assignment},
};

/// Fewer than there are connections, so that they cannot keep other requests out.
const MAX_LONG_POLLS: usize = 512;
const DEFAULT_WAIT_SECONDS: u64 = 30;
const MAX_WAIT_SECONDS: u64 = 300;

pub(super) struct Lookups {
    pub(super) directory: watch::Sender<Option<Arc<Directory>>>,
    members: watch::Receiver<Members>,
    node: Option<String>,
    assignment: watch::Sender<Option<(Arc<Assignment>, Reply)>>,
    was_read: AtomicBool,
    long_polls: Semaphore,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    key: Option<String>,
    position: Option<i64>,
    version: Option<String>,
    wait: Option<u64>,
}

/// JSON that names its own version.
#[derive(Clone)]
struct Reply {
    version: String,
    json: Bytes,
}

struct Refusal(StatusCode, String);

type Asked = Result<Query<Question>, QueryRejection>;

impl Lookups {
    pub(super) fn new(members: watch::Receiver<Members>, node: Option<String>) -> Self {
        let (directory, assignment, was_read) = Default::default();
        let long_polls = Semaphore::new(MAX_LONG_POLLS);
        Self { directory, members, node, assignment, was_read, long_polls }
    }

    pub(super) fn routes(self: Arc<Self>) -> axum::Router {
        let unknown = async || refuse(StatusCode::NOT_FOUND, "ask /v1/owners or /v1/assignment");
        axum::Router::new()
            .route("/v1/owners", get(owners))
            .route("/v1/assignment", get(assignment))
            .fallback(unknown)
            .with_state(self)
    }

    pub(super) fn publish(&self, new: Option<&Arc<Assignment>>) {
        let old = self.assignment.borrow().as_ref().map(|(old, _)| old.clone());
        if let Some(new) = new.filter(|&new| old.as_ref() != Some(new)) {
            let Assignment { sequence, ranges: positions, shards } = &**new;
            let json = json!({
                "node": self.node,
                "sequence": sequence,
                "ranges": ranges(positions),
                "shards": shards,
            });
            self.assignment.send_replace(Some((new.clone(), Reply::of(json))));
        }
    }

    /// Whether the assignment was read as a service does at its start, since this was last asked.
    pub(super) fn take_was_read(&self) -> bool {
        self.was_read.swap(false, Ordering::SeqCst)
    }

    fn owners(&self, question: &Question) -> Result<Reply, Refusal> {
        let directory = self.directory.borrow().clone();
        let Directory { map, view } = &*directory.ok_or_else(not_yet)?;
        let position = match (&question.key, question.position) {
            (None, Some(position)) => position,
            (Some(key), None) if key.contains(char::REPLACEMENT_CHARACTER) => {
                return Err(bad("key: it is not UTF-8, so give its position"));
            }
            (Some(key), None) => (view.placement().position_of(key.as_bytes()))
                .map_err(|error| bad(format!("key: {error}")))?
                .ok_or_else(|| {
                    bad("key: in this map a key does not tell its position; give that")
                })?,
            _ => return Err(bad("give either key or position")),
        };
        let shards: Vec<_> = view.shards_at(position).collect();
        let owners = match view.readers(position) {
            Ok(owners) => owners,
            Err(Unroutable::Empty | Unroutable::Uncovered(_)) if !shards.is_empty() => {
                [][..].into()
            }
            Err(error @ Unroutable::Uncovered(_)) => {
                return Err(refuse(StatusCode::NOT_FOUND, error));
            }
            Err(error) => return Err(refuse(StatusCode::SERVICE_UNAVAILABLE, error)),
        };
        let members = self.members.borrow();
        let owner =
            |&name: &&str| Peer { name: name.into(), address: address_of(map, &members, name) };
        Ok(Reply::of(json!({
            "sequence": view.sequence(),
            "position": position.to_string(),
            "shards": shards,
            "owners": owners.iter().map(owner).collect::<Vec<_>>(),
        })))
    }

    /// Answers once the reply's version is not the one in the question, or its time is up.
    async fn poll(
        &self,
        Question { version, wait, .. }: &Question,
        reply: impl Fn() -> Result<Reply, Refusal>,
    ) -> Result<Reply, Refusal> {
        let wait = match (version, *wait) {
            (None, None) => return reply(),
            (None, Some(_)) => return Err(bad("wait: it needs the version of an earlier answer")),
            (_, Some(seconds)) if seconds > MAX_WAIT_SECONDS => {
                return Err(bad(format!("wait: the limit is {MAX_WAIT_SECONDS} seconds")));
            }
            (_, seconds) => Duration::from_secs(seconds.unwrap_or(DEFAULT_WAIT_SECONDS)),
        };
        let _turn = self.long_polls.try_acquire().map_err(|_| {
            refuse(StatusCode::TOO_MANY_REQUESTS, format!("{MAX_LONG_POLLS} long polls are open"))
        })?;
        let (mut directory, mut assignment) =
            (self.directory.subscribe(), self.assignment.subscribe());
        let (mut members, end) = (self.members.clone(), Instant::now() + wait);
        loop {
            let reply = reply()?;
            if Some(&reply.version) != version.as_ref() {
                return Ok(reply);
            }
            tokio::select! {
                () = sleep_until(end) => return Ok(reply),
                Ok(()) = directory.changed() => {}
                Ok(()) = assignment.changed() => {}
                Ok(()) = members.changed() => {}
            }
        }
    }
}

async fn owners(State(lookups): State<Arc<Lookups>>, asked: Asked) -> Result<Reply, Refusal> {
    let Query(question) = asked?;
    lookups.poll(&question, || lookups.owners(&question)).await
}

async fn assignment(State(lookups): State<Arc<Lookups>>, asked: Asked) -> Result<Reply, Refusal> {
    let Query(question) = asked?;
    if lookups.node.is_none() {
        return Err(refuse(StatusCode::NOT_FOUND, "this agent has no --name, so no assignment"));
    }
    if question.key.is_some() || question.position.is_some() {
        return Err(bad("key and position are for /v1/owners"));
    }
    lookups.was_read.fetch_or(question.version.is_none(), Ordering::SeqCst);
    let reply = || lookups.assignment.borrow().clone().map(|(_, reply)| reply).ok_or_else(not_yet);
    lookups.poll(&question, reply).await
}

impl Reply {
    fn of(mut json: Value) -> Self {
        let version = format!("{:016x}", xxh3_64(json.to_string().as_bytes()));
        json["version"] = version.clone().into();
        Self { version, json: json.to_string().into() }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let headers =
            [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")];
        (headers, self.json).into_response()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        bad(rejection.body_text())
    }
}

fn refuse(status: StatusCode, why: impl ToString) -> Refusal {
    Refusal(status, why.to_string())
}

fn bad(why: impl ToString) -> Refusal {
    refuse(StatusCode::BAD_REQUEST, why)
}

fn not_yet() -> Refusal {
    let why = "the agent has yet to read a layout: see shardmap status, and that the controller is \
               of this release";
    refuse(StatusCode::SERVICE_UNAVAILABLE, why)
}
