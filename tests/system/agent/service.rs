//! Services that keep no data. They note each call, and whether two ever serve one position.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use axum::extract::Path;
use axum::routing::{get, post};
use axum::{Json, http::StatusCode};
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::{Value, json};
use shardmap::engine::{Span, SpanSet};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::free_port;

#[derive(Clone, Default)]
pub struct Services(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    states: BTreeMap<&'static str, State>,
    calls: Vec<Call>,
    served_twice: Vec<SpanSet>,
}

#[derive(Default)]
struct State {
    sequence: Option<u64>,
    serving: SpanSet,
    /// By hook: what to answer instead of doing it.
    answers: HashMap<String, (StatusCode, String)>,
    takes_late_calls: bool,
}

/// One that was carried out.
pub struct Call {
    pub node: &'static str,
    pub hook: String,
    pub body: Value,
    pub at: Instant,
}

impl Call {
    pub fn ranges(&self) -> SpanSet {
        let bound = |bound: &Value| bound.as_str().unwrap().parse().unwrap();
        let ranges = self.body["ranges"].as_array().unwrap().iter();
        ranges.map(|range| Span::new(bound(&range["start"]), bound(&range["end"]))).collect()
    }
}

pub struct Service {
    pub name: &'static str,
    pub port: u16,
    all: Services,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Services {
    pub fn start(&self, name: &'static str) -> Service {
        self.0.lock().states.insert(name, State::default());
        let (for_hooks, for_probes) = (self.clone(), self.clone());
        let hook = async move |Path(hook), Json(body)| {
            for_hooks.0.lock().answer(Call { node: name, hook, body, at: Instant::now() })
        };
        let probe = async move |Path(position)| match for_probes.0.lock().states[name]
            .serving
            .contains(position)
        {
            true => StatusCode::OK,
            false => StatusCode::MISDIRECTED_REQUEST,
        };
        let routes =
            axum::Router::new().route("/{hook}", post(hook)).route("/at/{position}", get(probe));
        let port = free_port();
        let listener = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let served = axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes);
        let _server = AbortOnDropHandle::new(tokio::spawn(served.into_future()));
        Service { name, port, all: self.clone(), _server }
    }

    pub fn server_of(&self, position: i64) -> Option<&'static str> {
        let shared = self.0.lock();
        assert_eq!(shared.served_twice, []);
        shared
            .states
            .iter()
            .find(|(_, state)| state.serving.contains(position))
            .map(|(name, _)| *name)
    }

    pub fn take_calls(&self) -> Vec<Call> {
        let mut shared = self.0.lock();
        assert_eq!(shared.served_twice, []);
        std::mem::take(&mut shared.calls)
    }

    /// The calls since the last were taken, as in `b copy 0..9 a`.
    pub fn take_story(&self) -> Vec<String> {
        let line = |call: &Call| {
            let peer = call.body["peer"]["name"].as_str().unwrap_or("-");
            format!("{} {} {} {peer}", call.node, call.hook, call.ranges())
        };
        self.take_calls().iter().map(line).collect()
    }
}

impl Shared {
    fn answer(&mut self, call: Call) -> (StatusCode, String) {
        let (state, sequence) =
            (self.states.get_mut(call.node).unwrap(), call.body["sequence"].as_u64());
        if sequence < state.sequence && !state.takes_late_calls {
            return (StatusCode::CONFLICT, json!({"sequence": state.sequence}).to_string());
        }
        state.sequence = sequence;
        if let Some(answer) = state.answers.get(&call.hook) {
            return answer.clone();
        }
        match &*call.hook {
            "freeze" => state.serving = state.serving.difference(&call.ranges()),
            "activate" => state.serving = state.serving.union(&call.ranges()),
            _ => {}
        }
        let pairs = self.states.values().array_combinations();
        let shared = pairs.map(|[one, other]| one.serving.intersection(&other.serving));
        self.served_twice.extend(shared.filter(|positions| !positions.is_empty()));
        self.calls.push(call);
        (StatusCode::OK, String::new())
    }
}

impl Service {
    pub fn answer(&self, hook: &str, status: u16, body: &str) {
        let answer = (StatusCode::from_u16(status).unwrap(), body.to_owned());
        self.with(|state| state.answers.insert(hook.to_owned(), answer));
    }

    pub fn mend(&self) {
        self.with(|state| state.answers.clear());
    }

    pub fn take_late_calls(&self) {
        self.with(|state| state.takes_late_calls = true);
    }

    pub fn die(&self) {
        self.with(|state| *state = State::default());
    }

    pub fn was_called(&self) -> bool {
        self.with(|state| state.sequence.is_some())
    }

    fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(self.all.0.lock().states.get_mut(self.name).unwrap())
    }
}
