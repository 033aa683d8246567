//! Drives the engine's [`Subscription`] over a stream to one node.

use std::{collections::BTreeSet, sync::Arc};

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, MissedTickBehavior, interval, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::TaskTracker;
use tonic::{Status, Streaming};

use super::{
    copies::{Copies, Loaded},
    slots::{Slot, Slots},
};
use crate::{
    engine::{
        Span,
        migration::FILTER_LEASE,
        protocol::{
            Fence,
            router::{RENEWAL_INTERVAL, Subscription},
        },
    },
    offload,
    wire::{
        self,
        proto::{FilterEvent, SubscriberMessage, filter_event::Event, subscriber_message::Message},
    },
};

/// The most events that one confirmation answers.
const EVENTS_AT_ONCE: usize = 256;

/// Dropping it releases the lease.
pub(super) struct Handle {
    pub(super) source: Arc<Source>,
    wanted: watch::Sender<BTreeSet<Span>>,
}

/// What lookups need of one node's subscription.
pub(super) struct Source {
    pub(super) subscription: Mutex<Subscription>,
    loaded: Loaded,
}

/// What all streams of a router share.
#[derive(Clone)]
pub(super) struct Streams {
    pub(super) slots: Arc<Slots>,
    /// Notified when a filter is loaded, and when a stream ends.
    pub(super) changed: Arc<Notify>,
    pub(super) tasks: TaskTracker,
}

impl Streams {
    pub(super) fn open(&self, node: &str, client: wire::Client, fence: Fence) -> Handle {
        let subscription = Subscription::new(fence, now()).into();
        let source = Arc::new(Source { subscription, loaded: Loaded::default() });
        let (wanted, spans) = watch::channel(BTreeSet::new());
        let (outbox, messages) = mpsc::unbounded_channel();
        let copies = Copies::new(self.slots.clone(), source.loaded.clone()).into();
        let stream = Arc::new(Stream {
            source: source.clone(),
            copies,
            changed: self.changed.clone(),
            outbox,
        });
        stream.send(Message::Open(fence.into()));
        self.tasks.spawn(stream.run(node.to_owned(), client, messages, spans));
        Handle { source, wanted }
    }
}

impl Handle {
    pub(super) fn want(&self, spans: BTreeSet<Span>) {
        self.wanted.send_if_modified(|wanted| std::mem::replace(wanted, spans) != *wanted);
    }
}

impl Source {
    pub(super) fn slot(&self, span: Span) -> Option<Arc<Slot>> {
        self.loaded.lock().get(&span).cloned()
    }
}

struct Stream {
    source: Arc<Source>,
    copies: Mutex<Copies>,
    changed: Arc<Notify>,
    outbox: mpsc::UnboundedSender<SubscriberMessage>,
}

impl Stream {
    async fn run(
        self: Arc<Self>,
        node: String,
        mut client: wire::Client,
        messages: mpsc::UnboundedReceiver<SubscriberMessage>,
        spans: watch::Receiver<BTreeSet<Span>>,
    ) {
        let opened =
            timeout(FILTER_LEASE, client.subscribe(UnboundedReceiverStream::new(messages)));
        let opened = opened.await.unwrap_or_else(|_| Err(Status::deadline_exceeded("timed out")));
        let mut events = opened.map(tonic::Response::into_inner);
        let ended = match &mut events {
            Ok(events) => self.listen(events, spans).await,
            Err(status) => Err(status.clone()),
        };
        if let Some(status) = ended.err().filter(|_| self.source.subscription.lock().was_leased()) {
            tracing::warn!(?node, cause = ?wire::cause(&status), "lost a node's filters");
        }

        self.source.subscription.lock().end();
        self.flush();
        self.offload(|stream| stream.copies.lock().unload_all()).await;
        self.changed.notify_one();
        if let Ok(events) = events {
            let _ = timeout(RENEWAL_INTERVAL, events.count()).await;
        }
    }

    /// Returns `Ok` once the handle is dropped.
    async fn listen(
        self: &Arc<Self>,
        events: &mut Streaming<FilterEvent>,
        mut spans: watch::Receiver<BTreeSet<Span>>,
    ) -> Result<(), Status> {
        let subscription = &self.source.subscription;
        let mut events = events.ready_chunks(EVENTS_AT_ONCE);
        let mut renewals = interval(RENEWAL_INTERVAL);
        renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = renewals.tick() => {
                    let renewed = subscription.lock().handle_tick(now());
                    renewed.map_err(|lapsed| Status::deadline_exceeded(lapsed.to_string()))?;
                    if self.copies.lock().has_declined() {
                        self.offload(|stream| stream.resume(&mut stream.copies.lock())).await;
                    }
                }
                changed = spans.changed() => {
                    let Ok(()) = changed else { return Ok(()) };
                    let update = subscription.lock().handle_wanted(&spans.borrow_and_update());
                    self.offload(|stream| stream.copies.lock().apply(update)).await;
                }
                batch = events.next() => {
                    let batch = batch.ok_or_else(|| Status::aborted("the node ended the stream"))?;
                    // Writes wait for inserts, so those alone are spared the hand-over.
                    if batch.iter().any(is_snapshot) || self.copies.lock().is_loading() {
                        self.offload(|stream| stream.receive(batch)).await?;
                    } else {
                        self.receive(batch)?;
                    }
                }
            }
            self.flush();
        }
    }

    /// A filter is loaded chunk by chunk, so no batch keeps a renewal or an insert waiting for long.
    fn receive(&self, batch: Vec<Result<FilterEvent, Status>>) -> Result<(), Status> {
        let (mut copies, mut applied) = (self.copies.lock(), 0);
        for event in batch {
            let FilterEvent { number, event } = event?;
            // Confirming an event that it did not understand would let the node run ahead of it.
            let event =
                event.ok_or_else(|| Status::unimplemented("the node sent an unknown event"))?;
            let update = self.source.subscription.lock().handle_event(event.into(), now());
            if let Some(update) = update {
                copies.apply(update);
            }
            applied = applied.max(number);
        }
        self.send(Message::Confirm(applied));
        if copies.install() {
            self.resume(&mut copies);
        }
        Ok(())
    }

    /// Has the index published and merged, and asks for a declined filter if there is room.
    fn resume(&self, copies: &mut Copies) {
        self.changed.notify_one();
        if let Some(span) = copies.next_wanted() {
            self.source.subscription.lock().ask_again(span);
        }
    }

    async fn offload<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let stream = self.clone();
        offload::run(move || work(&stream)).await
    }

    fn flush(&self) {
        let mut subscription = self.source.subscription.lock();
        while let Some(message) = subscription.poll_message() {
            self.send(message.into());
        }
    }

    fn send(&self, message: Message) {
        // A stream that has ended shows on the receiving side.
        let _ = self.outbox.send(SubscriberMessage { message: Some(message) });
    }
}

fn is_snapshot(event: &Result<FilterEvent, Status>) -> bool {
    matches!(event, Ok(FilterEvent { event: Some(Event::Snapshot(_)), .. }))
}

pub(super) fn now() -> std::time::Instant {
    Instant::now().into_std()
}
