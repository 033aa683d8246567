//! Carries one subscriber's stream: its messages to the publisher, and the events back.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use tokio::sync::{mpsc, watch};
use tonic::{Status, Streaming};

use crate::{
    engine::{
        filter::Checksum,
        migration::FILTER_LEASE,
        protocol::{
            lease::{Event, Message},
            node::Caller,
        },
    },
    node::{Node, filters::Subscriber},
    wire::proto::{FilterEvent, SubscriberMessage, subscriber_message::Message as Wire},
};

type Inbox = Streaming<SubscriberMessage>;
type Outbox = mpsc::Sender<Result<FilterEvent, Status>>;

pub(super) async fn run(node: Arc<Node>, mut inbox: Inbox, outbox: Outbox) {
    let subscriber = match open(&node, &mut inbox).await {
        Ok(subscriber) => subscriber,
        Err(refusal) => return drop(outbox.send(Err(refusal)).await),
    };
    // The number of the last event sent.
    let sent = AtomicU64::new(0);
    let (renewals, asked) = watch::channel(0);
    tokio::select! {
        _ = receive(&subscriber, &mut inbox, &sent, renewals) => {}
        _ = renew(&node, &subscriber, asked) => {}
        _ = send(&subscriber, &outbox, &sent) => {}
        () = subscriber.closed() => {}
        () = node.stopped.cancelled() => {}
    }
}

async fn open<'a>(node: &'a Node, inbox: &mut Inbox) -> Result<Subscriber<'a>, Status> {
    let Some(Wire::Open(fence)) = next(inbox).await else {
        return Err(Status::invalid_argument("a subscription must start with `open`"));
    };
    let permit = node.admission.permit().await;
    permit.admit(Caller::Subscriber, Some(&fence).into())?;
    node.check_store().await?;
    node.filters
        .subscribe()
        .ok_or_else(|| Status::resource_exhausted("it takes no more subscribers"))
}

/// Silence for a whole lease is the end.
async fn next(inbox: &mut Inbox) -> Option<Wire> {
    tokio::time::timeout(FILTER_LEASE, inbox.message()).await.ok()?.ok()??.message
}

async fn receive(
    subscriber: &Subscriber<'_>,
    inbox: &mut Inbox,
    sent: &AtomicU64,
    renewals: watch::Sender<u64>,
) -> Option<()> {
    let mut confirmed = 0;
    loop {
        match next(inbox).await? {
            Wire::Confirm(number) => {
                let count = number.min(sent.load(Relaxed)).saturating_sub(confirmed);
                confirmed += count;
                subscriber.confirm(count as usize);
            }
            Wire::Renew(number) => renewals.send(number).ok()?,
            Wire::Follow(it) => subscriber.handle(Message::Follow(it.id, it.span?.into())),
            Wire::Unfollow(id) => subscriber.handle(Message::Unfollow(id)),
            Wire::Release(_) => subscriber.handle(Message::Release),
            Wire::Open(_) => return None,
        }
    }
}

/// A renewal waits for the store, which must not hold up confirmations.
async fn renew(
    node: &Node,
    subscriber: &Subscriber<'_>,
    mut asked: watch::Receiver<u64>,
) -> Option<()> {
    loop {
        asked.changed().await.ok()?;
        let number = *asked.borrow_and_update();
        if node.check_store().await.is_ok() {
            subscriber.renew(number, |now| node.replication.right(now));
        }
    }
}

async fn send(subscriber: &Subscriber<'_>, outbox: &Outbox, sent: &AtomicU64) -> Option<()> {
    // It is worked out here, where no write waits for it.
    let mut checksum = Checksum::default();
    loop {
        let slot = outbox.reserve().await.ok()?;
        let mut event = subscriber.next_event().await;
        match &mut event {
            Event::Snapshot(_) => checksum = Checksum::default(),
            Event::Chunk { data, last } => {
                checksum.update(data);
                if *last {
                    *data = [data, &checksum.to_bytes()[..]].concat().into();
                }
            }
            _ => {}
        }
        let number = sent.fetch_add(1, Relaxed) + 1;
        slot.send(Ok(FilterEvent { number, event: Some(event.into()) }));
    }
}
