//! One connection to one node, for one kind of request. It is opened again when it breaks.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};
use tonic::Status;

use crate::{
    budget::{Reservation, Share},
    wire::{
        self, SMALL_BYTES, STOPPED,
        proto::{CatchUp, Reply, Request},
        security::Security,
    },
};

/// How many bytes a node may owe or be owed at once. The rest waits here, where it can be dropped.
const WINDOW_BYTES: usize = 4 << 20;
/// Small lookups count at their limit, of which they use little.
const LOOKUP_WINDOW_BYTES: usize = 2048 * SMALL_BYTES;
/// A larger transfer gets a stream of its own. Smaller ones then pass it, it ends as soon as its
/// caller gives up, and its buffers go with it.
const SHARED_BYTES: usize = 128 << 10;

/// Each has its own lane, so that no read waits behind a write, and no small one behind a large.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::router) enum Kind {
    Lookup,
    Value,
    Write,
}

impl Kind {
    pub(in crate::router) const ALL: [Self; 3] = [Self::Lookup, Self::Value, Self::Write];

    pub(super) fn of(request: &Request) -> Self {
        if !request.writes.is_empty() || request.transaction.is_some() {
            Self::Write
        } else if request.max_bytes > SMALL_BYTES as u64 || request.listing.is_some() {
            Self::Value
        } else {
            Self::Lookup
        }
    }

    pub(in crate::router) fn name(self) -> &'static str {
        match self {
            Self::Lookup => "lookup",
            Self::Value => "value",
            Self::Write => "write",
        }
    }
}

/// What a lane needs to open its stream.
pub(super) struct Dialer {
    pub(super) security: Security,
    /// Takes the status that a node sends along when it refuses a request.
    pub(super) on_catch_up: OnCatchUp,
}

type OnCatchUp = Arc<dyn Fn(CatchUp) + Send + Sync>;

pub(super) struct Lane {
    kind: Kind,
    stream: Mutex<Option<Arc<Stream>>>,
    shared_window: Share,
    large_window: Share,
}

/// The stream that small requests share.
struct Stream {
    client: wire::Client,
    /// Bounded by the window.
    requests: mpsc::UnboundedSender<Request>,
    calls: Arc<Mutex<Calls>>,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    /// A call that has left keeps its place in the window until it is answered, wanted or not.
    waiting: HashMap<u64, (oneshot::Sender<Reply>, Reservation)>,
    /// Why the stream ended.
    broken: Option<String>,
}

impl Lane {
    pub(super) fn new(kind: Kind) -> Self {
        let window = if kind == Kind::Lookup { LOOKUP_WINDOW_BYTES } else { WINDOW_BYTES };
        let (shared_window, large_window) = (Share::new(window), Share::new(WINDOW_BYTES));
        Self { kind, stream: Mutex::default(), shared_window, large_window }
    }

    pub(super) async fn call(
        &self,
        dialer: &Dialer,
        address: &str,
        request: Request,
    ) -> Result<Reply, String> {
        let bytes = wire::write_bytes(&request) + wire::reply_bytes(&request);
        if bytes > SHARED_BYTES && self.kind != Kind::Lookup {
            let _reserved = self.large_window.reserve(bytes).await;
            let client = self.stream(dialer, address)?.client.clone();
            // Boxed, so that it does not enlarge the future of every call.
            return Box::pin(call_alone(client, request, &dialer.on_catch_up)).await;
        }
        let reserved = self.shared_window.reserve(bytes).await;
        let stream = self.stream(dialer, address)?;
        let (answer, reply) = oneshot::channel();
        let id = stream.calls.lock().add(answer, reserved);
        // If the stream has ended, the reply's sender goes with it.
        let _ = stream.requests.send(Request { id, ..request });
        reply.await.map_err(|_| stream.calls.lock().broken.clone().unwrap_or_default())
    }

    fn stream(&self, dialer: &Dialer, address: &str) -> Result<Arc<Stream>, String> {
        let mut stream = self.stream.lock();
        if let Some(stream) = stream.as_ref().filter(|stream| stream.calls.lock().broken.is_none())
        {
            return Ok(stream.clone());
        }
        let client = wire::client(&dialer.security, address).map_err(|e| e.to_string())?;
        let (requests, queue) = mpsc::unbounded_channel();
        let calls = Arc::<Mutex<Calls>>::default();
        let delivery = deliver(client.clone(), queue, calls.clone(), dialer.on_catch_up.clone());
        let shared = calls.clone();
        tokio::spawn(async move {
            let cause = delivery.await.map_or_else(|e| wire::cause(&e), |()| STOPPED.to_owned());
            let mut calls = shared.lock();
            calls.broken = Some(cause);
            calls.waiting.clear();
        });
        Ok(stream.insert(Arc::new(Stream { client, requests, calls })).clone())
    }
}

impl Calls {
    fn add(&mut self, answer: oneshot::Sender<Reply>, reserved: Reservation) -> u64 {
        self.last_id += 1;
        if self.broken.is_none() {
            self.waiting.insert(self.last_id, (answer, reserved));
        }
        self.last_id
    }

    /// Forgets the call if its caller has given up.
    fn is_wanted(&mut self, id: u64) -> bool {
        let is_wanted = self.waiting.get(&id).is_some_and(|(answer, _)| !answer.is_closed());
        if !is_wanted {
            self.waiting.remove(&id);
        }
        is_wanted
    }
}

async fn deliver(
    mut client: wire::Client,
    queue: mpsc::UnboundedReceiver<Request>,
    calls: Arc<Mutex<Calls>>,
    on_catch_up: OnCatchUp,
) -> Result<(), Status> {
    // A write whose caller has given up must not start now: others may have followed it.
    let wanted = calls.clone();
    let is_wanted = move |request: &Request| wanted.lock().is_wanted(request.id);
    let requests = UnboundedReceiverStream::new(queue).filter(is_wanted);
    let mut replies = client.exchange(requests).await?.into_inner();
    while let Some(mut reply) = replies.message().await? {
        // A node sends its status only once, and the caller that it goes to may have given up.
        catch_up(&mut reply, &on_catch_up);
        let waiting = calls.lock().waiting.remove(&reply.id);
        waiting.map(|(answer, _)| answer.send(reply));
    }
    Ok(())
}

async fn call_alone(
    client: wire::Client,
    request: Request,
    on_catch_up: &OnCatchUp,
) -> Result<Reply, String> {
    let reply = wire::exchange_once(client, request).await;
    let mut reply = reply.map_err(|status| wire::cause(&status))?.into_inner();
    catch_up(&mut reply, on_catch_up);
    Ok(reply)
}

fn catch_up(reply: &mut Reply, on_catch_up: &OnCatchUp) {
    if let Some(news) = reply.failure.as_mut().and_then(|failure| failure.catch_up.take()) {
        on_catch_up(news);
    }
}
