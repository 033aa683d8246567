//! One subscriber's stream: its messages in, and events and snapshots out.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, watch};
use tonic::{Status, Streaming};

use super::{Node, subscribers::Handle};
use crate::{
    engine::{migration::FILTER_LEASE, protocol::Fence},
    wire::proto::{
        Chunk, FilterEvent, SubscriberMessage, filter_event::Event, subscriber_message::Message,
    },
};

/// Small enough that inserts, which writes wait for, are never stuck behind much of a snapshot.
const CHUNK_BYTES: usize = 256 << 10;

type Outbox = mpsc::Sender<Result<FilterEvent, Status>>;

pub(super) async fn run(node: Arc<Node>, mut inbox: Streaming<SubscriberMessage>, outbox: Outbox) {
    let handle = match open(&node, &mut inbox).await {
        Ok(handle) => handle,
        Err(refusal) => return drop(outbox.send(Err(refusal)).await),
    };
    let (id, closed) = (handle.id, handle.closed.clone());
    let (renewals, asked) = watch::channel(0);
    tokio::select! {
        _ = receive(&node, id, &mut inbox, renewals) => {}
        _ = renew(&node, id, asked) => {}
        _ = send(&node, handle, &outbox) => {}
        () = closed.cancelled() => {}
        () = node.stopped.cancelled() => {}
    }
    closed.cancel();
    node.filters.lock().subscribers.forget_lapsed();
}

async fn open(node: &Node, inbox: &mut Streaming<SubscriberMessage>) -> Result<Handle, Status> {
    let Some(Message::Open(fence)) = next(inbox).await else {
        return Err(Status::invalid_argument("a subscription must start with `open`"));
    };
    let pass = node.gate.enter().await;
    // A router that is behind learns so from the first event.
    pass.admit(Fence { sequence: u64::MAX, ..Some(&fence).into() })?;
    node.check_store().await?;
    let handle = node.filters.lock().subscribers.open();
    handle.ok_or_else(|| Status::resource_exhausted("it takes no more subscribers"))
}

/// Silence for a whole lease is the end.
async fn next(inbox: &mut Streaming<SubscriberMessage>) -> Option<Message> {
    tokio::time::timeout(FILTER_LEASE, inbox.message()).await.ok()?.ok()??.message
}

async fn receive(
    node: &Node,
    id: u64,
    inbox: &mut Streaming<SubscriberMessage>,
    renewals: watch::Sender<u64>,
) -> Option<()> {
    loop {
        let message = next(inbox).await?;
        let subscribers = &mut node.filters.lock().subscribers;
        match message {
            Message::Follow(follow) => subscribers.live(id)?.follow(follow.id, follow.span?.into()),
            Message::Unfollow(filter) => subscribers.live(id)?.unfollow(filter),
            Message::Confirm(number) => subscribers.live(id)?.confirm(number),
            Message::Renew(nonce) => renewals.send(nonce).ok()?,
            Message::Release(_) => subscribers.release(id),
            Message::Open(_) => return None,
        }
    }
}

/// Grants a lease only if the store answers after it was asked for. Otherwise another process may
/// have taken the store over, and be acknowledging keys that these filters lack.
async fn renew(node: &Node, id: u64, mut asked: watch::Receiver<u64>) -> Option<()> {
    loop {
        asked.changed().await.ok()?;
        let nonce = *asked.borrow_and_update();
        if node.check_store().await.is_ok() {
            node.filters.lock().subscribers.live(id)?.renew(nonce);
        }
    }
}

/// Events go first, so a snapshot's chunks follow the event that begins it. One snapshot is held in
/// memory at a time.
async fn send(node: &Node, mut handle: Handle, outbox: &Outbox) -> Option<()> {
    let mut snapshot = Bytes::new();
    loop {
        let slot = outbox.reserve().await.ok()?;
        if snapshot.is_empty() && handle.events.is_empty() {
            snapshot = take_snapshot(node, handle.id).unwrap_or_default();
        }
        if let Ok(event) = handle.events.try_recv() {
            slot.send(Ok(event));
        } else if !snapshot.is_empty() {
            let data = snapshot.split_to(CHUNK_BYTES.min(snapshot.len()));
            let chunk = Chunk { data, last: snapshot.is_empty() };
            slot.send(Ok(FilterEvent { number: 0, event: Some(Event::Chunk(chunk)) }));
        } else {
            tokio::select! {
                event = handle.events.recv() => slot.send(Ok(event?)),
                () = handle.snapshot_due.notified() => {}
            }
        }
    }
}

fn take_snapshot(node: &Node, subscriber: u64) -> Option<Bytes> {
    let mut inner = node.filters.lock();
    loop {
        let (id, span) = inner.subscribers.live(subscriber)?.next_due()?;
        if let Some(snapshot) = inner.snapshot(span) {
            inner.subscribers.live(subscriber)?.begin_snapshot(id);
            return Some(snapshot);
        }
    }
}
