//! One long-lived stream to one node, shared by every request and opened again when it breaks.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::Status;

use crate::wire::{
    self,
    proto::{CatchUp, Reply, Request},
    security::Security,
};

/// Beyond this many unsent requests, callers wait.
const QUEUED_REQUESTS: usize = 1024;

/// What a link needs to open its stream.
pub(super) struct Dialer {
    pub(super) security: Security,
    /// Takes the status that a node sends along when it refuses a request.
    pub(super) on_catch_up: OnCatchUp,
}

type OnCatchUp = Arc<dyn Fn(&CatchUp) + Send + Sync>;

pub(super) struct Link {
    pub(super) address: String,
    stream: Mutex<Option<Stream>>,
    health: Mutex<Health>,
}

/// Forgotten whenever the node answers.
#[derive(Default)]
struct Health {
    failed_at: Option<Instant>,
    /// Where another source says that the node is.
    alternative: Option<String>,
}

#[derive(Clone)]
struct Stream {
    requests: mpsc::Sender<Request>,
    calls: Arc<Mutex<Calls>>,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Reply>>,
    /// Why the stream ended.
    broken: Option<String>,
}

impl Link {
    pub(super) fn new(address: &str, alternative: Option<&str>) -> Self {
        let health = Health { failed_at: None, alternative: alternative.map(str::to_owned) };
        Self { address: address.to_owned(), stream: Mutex::default(), health: health.into() }
    }

    pub(super) fn failed_at(&self) -> Option<Instant> {
        self.health.lock().failed_at
    }

    pub(super) fn alternative(&self) -> Option<String> {
        self.health.lock().alternative.clone()
    }

    pub(super) fn note_failure(&self) {
        self.health.lock().failed_at = Some(Instant::now());
    }

    pub(super) fn note_success(&self) {
        *self.health.lock() = Health::default();
    }

    pub(super) async fn call(&self, dialer: &Dialer, request: Request) -> Result<Reply, String> {
        let Stream { requests, calls } = self.stream(dialer)?;
        let (answer, reply) = oneshot::channel();
        let id = calls.lock().add(answer);
        let mut call = Call { calls: &calls, id: Some(id) };
        // If the stream has ended, the reply's sender goes with it.
        let _ = requests.send(Request { id, ..request }).await;
        let reply = reply.await;
        call.id = None;
        reply.map_err(|_| calls.lock().broken.clone().unwrap_or_default())
    }

    fn stream(&self, dialer: &Dialer) -> Result<Stream, String> {
        let mut stream = self.stream.lock();
        if let Some(stream) = stream.as_ref().filter(|stream| stream.calls.lock().broken.is_none())
        {
            return Ok(stream.clone());
        }
        let client = wire::client(&dialer.security, &self.address).map_err(|e| e.to_string())?;
        let (requests, queue) = mpsc::channel(QUEUED_REQUESTS);
        let calls = Arc::<Mutex<Calls>>::default();
        let (shared, on_catch_up) = (calls.clone(), dialer.on_catch_up.clone());
        tokio::spawn(async move {
            let ended = deliver(client, queue, &shared, on_catch_up).await;
            let cause = ended.map_or_else(|e| wire::cause(&e), |()| "it has stopped".to_owned());
            let mut calls = shared.lock();
            calls.broken = Some(cause);
            calls.waiting.clear();
        });
        Ok(stream.insert(Stream { requests, calls }).clone())
    }
}

impl Calls {
    fn add(&mut self, answer: oneshot::Sender<Reply>) -> u64 {
        self.last_id += 1;
        if self.broken.is_none() {
            self.waiting.insert(self.last_id, answer);
        }
        self.last_id
    }
}

/// Forgets a call whose caller gave up.
struct Call<'a> {
    calls: &'a Mutex<Calls>,
    id: Option<u64>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.calls.lock().waiting.remove(&id);
        }
    }
}

async fn deliver(
    mut client: wire::Client,
    queue: mpsc::Receiver<Request>,
    calls: &Arc<Mutex<Calls>>,
    on_catch_up: OnCatchUp,
) -> Result<(), Status> {
    // A write whose caller has given up must not start now: others may have followed it.
    let wanted = calls.clone();
    let is_wanted = move |request: &Request| wanted.lock().waiting.contains_key(&request.id);
    let requests = ReceiverStream::new(queue).filter(is_wanted);
    let mut replies = client.exchange(requests).await?.into_inner();
    while let Some(mut reply) = replies.message().await? {
        // A node sends its status only once, and the caller that it goes to may have given up.
        if let Some(news) = reply.failure.as_mut().and_then(|failure| failure.catch_up.take()) {
            on_catch_up(&news);
        }
        let answer = calls.lock().waiting.remove(&reply.id);
        answer.map(|answer| answer.send(reply));
    }
    Ok(())
}
