//! Drives the engine's [`Subscription`] over a stream to one node, and keeps its filters in the index.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, MissedTickBehavior, interval, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::TaskTracker;
use tonic::{Status, Streaming};

use super::slots::{Slot, Slots};
use crate::{
    engine::{
        Span,
        filter::{Filter, KeyHash},
        migration::FILTER_LEASE,
        protocol::{
            Fence,
            router::{RENEWAL_INTERVAL, Subscription, Update},
        },
    },
    wire::{
        self,
        proto::{FilterEvent, SubscriberMessage, subscriber_message::Message},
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
    loaded: Mutex<HashMap<Span, Arc<Slot>>>,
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
        let source = Arc::new(Source { subscription, loaded: Mutex::default() });
        let (wanted, spans) = watch::channel(BTreeSet::new());
        let (outbox, messages) = mpsc::unbounded_channel();
        let stream = Stream { source: source.clone(), shared: self.clone(), outbox };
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
    shared: Streams,
    outbox: mpsc::UnboundedSender<SubscriberMessage>,
}

impl Stream {
    async fn run(
        self,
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
        self.shared.changed.notify_one();
        if let Ok(events) = events {
            let _ = timeout(RENEWAL_INTERVAL, events.count()).await;
        }
    }

    /// Returns `Ok` once the handle is dropped.
    async fn listen(
        &self,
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
                }
                changed = spans.changed() => {
                    let Ok(()) = changed else { return Ok(()) };
                    let update = subscription.lock().handle_wanted(&spans.borrow_and_update());
                    self.apply(update).await;
                }
                batch = events.next() => {
                    self.receive(batch.ok_or_else(|| Status::aborted("the node ended the stream"))?).await?;
                }
            }
            self.flush();
        }
    }

    async fn receive(&self, batch: Vec<Result<FilterEvent, Status>>) -> Result<(), Status> {
        let mut applied = 0;
        for event in batch {
            let FilterEvent { number, event } = event?;
            // Confirming an event that it did not understand would let the node run ahead of it.
            let event =
                event.ok_or_else(|| Status::unimplemented("the node sent an unknown event"))?;
            let update = self.source.subscription.lock().handle_event(event.into(), now());
            if let Some(update) = update {
                self.apply(update).await;
            }
            applied = applied.max(number);
        }
        self.send(Message::Confirm(applied));
        Ok(())
    }

    async fn apply(&self, update: Update) {
        let index = &self.shared.slots.index;
        match update {
            Update::Insert(keys) => {
                let loaded = self.source.loaded.lock();
                for (span, key) in keys {
                    loaded.get(&span).inspect(|slot| index.insert(slot.number, key));
                }
            }
            Update::Load { span, chunks, later } => self.load(span, chunks, later).await,
            // An empty slot says maybe, so a lookup that still has it is safe without the inserts.
            Update::Unload(spans) => {
                let slots = spans.iter().filter_map(|span| self.source.loaded.lock().remove(span));
                slots.for_each(|slot| index.remove(slot.number));
            }
        }
    }

    async fn load(&self, span: Span, chunks: Vec<Bytes>, later: Vec<KeyHash>) {
        let slots = self.shared.slots.clone();
        let slot = self.source.slot(span).unwrap_or_else(|| slots.take());
        let loading = tokio::task::spawn_blocking(move || {
            let bytes = chunks.concat();
            drop(chunks);
            Filter::from_bytes(&bytes).map(|mut filter| {
                later.into_iter().for_each(|key| _ = filter.insert(key));
                slots.index.replace(slot.number, &filter);
                slot
            })
        });
        match loading.await {
            Ok(Ok(slot)) => drop(self.source.loaded.lock().insert(span, slot)),
            Ok(Err(error)) => tracing::warn!(%span, %error, "cannot read a filter"),
            Err(_) => {}
        }
        self.shared.changed.notify_one();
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

pub(super) fn now() -> std::time::Instant {
    Instant::now().into_std()
}
