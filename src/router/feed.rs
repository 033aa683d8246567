//! One subscription to one node: keeps its filters in the index, and its lease alive.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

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
    atlas::Atlas,
    slots::{Slot, Slots},
};
use crate::{
    engine::{
        Span,
        filter::{Filter, KeyHash},
        migration::FILTER_LEASE,
        protocol::{Fence, Trust, View},
    },
    wire::{
        self,
        proto::{
            self, FilterEvent, Follow, SubscriberMessage, filter_event::Event,
            subscriber_message::Message,
        },
    },
};

const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
/// Taken off each lease, for a clock that runs slower than the node's.
const DRIFT_MARGIN: Duration = Duration::from_millis(100);
/// The most events that one confirmation answers.
const EVENTS_AT_ONCE: usize = 256;

/// Dropping it releases the lease.
pub(super) struct Feed {
    pub(super) supply: Arc<Supply>,
    wanted: watch::Sender<BTreeSet<Span>>,
    fence: proto::Fence,
}

/// What a feed has delivered.
pub(super) struct Supply {
    state: Mutex<State>,
    loaded: Mutex<HashMap<Span, Arc<Slot>>>,
}

struct State {
    trust: Trust<Instant>,
    was_leased: bool,
    has_ended: bool,
}

impl Feed {
    /// `changed` is notified when a filter is first loaded, and when the feed ends.
    pub(super) fn start(
        atlas: &Atlas,
        view: &View,
        node: &str,
        slots: &Arc<Slots>,
        changed: &Arc<Notify>,
        tasks: &TaskTracker,
    ) -> Option<Self> {
        // A connection of its own, so that no lookup queues behind a snapshot.
        let client = wire::client(&atlas.security, &atlas.link(node).ok()?.address).ok()?;
        let fence = proto::Fence::from(view.fence(node)?);
        let trust = Trust { lease_end: Instant::now(), announced: u64::MAX };
        let state = Mutex::new(State { trust, was_leased: false, has_ended: false });
        let supply = Arc::new(Supply { state, loaded: Mutex::default() });
        let (wanted, spans) = watch::channel(BTreeSet::new());
        let (outbox, messages) = mpsc::unbounded_channel();
        let subscription = Subscription {
            supply: supply.clone(),
            slots: slots.clone(),
            changed: changed.clone(),
            outbox,
            opened: Instant::now(),
            follows: HashMap::new(),
            last_id: 0,
            arriving: None,
        };
        subscription.send(Message::Open(fence.clone()));
        tasks.spawn(subscription.run(node.to_owned(), client, messages, spans));
        Some(Self { supply, wanted, fence })
    }

    pub(super) fn want(&self, spans: BTreeSet<Span>) {
        self.wanted.send_if_modified(|wanted| std::mem::replace(wanted, spans) != *wanted);
    }

    /// Whether it still runs, and to the store that `view` records for `node`.
    pub(super) fn serves(&self, view: &View, node: &str) -> bool {
        let own = Fence { sequence: view.sequence(), ..Some(&self.fence).into() };
        !self.supply.has_ended() && view.fence(node) == Some(own)
    }
}

impl Supply {
    pub(super) fn trust(&self) -> Trust<Instant> {
        self.state.lock().trust
    }

    pub(super) fn was_leased(&self) -> bool {
        self.state.lock().was_leased
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state.lock().has_ended
    }

    fn end(&self) {
        let mut state = self.state.lock();
        state.trust.announced = u64::MAX;
        state.has_ended = true;
    }

    pub(super) fn slot(&self, span: Span) -> Option<Arc<Slot>> {
        self.loaded.lock().get(&span).cloned()
    }
}

struct Subscription {
    supply: Arc<Supply>,
    slots: Arc<Slots>,
    changed: Arc<Notify>,
    outbox: mpsc::UnboundedSender<SubscriberMessage>,
    /// A renewal's number is the microseconds from this moment to its own.
    opened: Instant,
    follows: HashMap<u64, (Span, Arc<Slot>)>,
    last_id: u64,
    arriving: Option<Snapshot>,
}

struct Snapshot {
    id: u64,
    bytes: Vec<u8>,
    /// The keys that were inserted after it was taken.
    later: Vec<KeyHash>,
}

impl Subscription {
    async fn run(
        mut self,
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
        if let Some(status) = ended.err().filter(|_| self.supply.was_leased()) {
            tracing::warn!(?node, cause = ?wire::cause(&status), "lost a node's filters");
        }

        // Trust must end before the node hears that it may stop waiting.
        self.supply.end();
        self.changed.notify_one();
        self.send(Message::Release(true));
        if let Ok(events) = events {
            let _ = timeout(RENEWAL_INTERVAL, events.count()).await;
        }
    }

    /// Returns `Ok` once the feed is dropped.
    async fn listen(
        &mut self,
        events: &mut Streaming<FilterEvent>,
        mut spans: watch::Receiver<BTreeSet<Span>>,
    ) -> Result<(), Status> {
        let mut events = events.ready_chunks(EVENTS_AT_ONCE);
        let mut renewals = interval(RENEWAL_INTERVAL);
        renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let started = Instant::now();
        loop {
            tokio::select! {
                biased;
                _ = renewals.tick() => {
                    if self.supply.trust().lease_end.max(started + FILTER_LEASE) < Instant::now() {
                        return Err(Status::deadline_exceeded("the lease has lapsed"));
                    }
                    self.send(Message::Renew(self.opened.elapsed().as_micros() as u64));
                }
                changed = spans.changed() => match changed {
                    Ok(()) => self.follow(&spans.borrow_and_update()),
                    Err(_) => return Ok(()),
                },
                batch = events.next() => {
                    let mut applied = 0;
                    for event in batch.ok_or_else(|| Status::aborted("the node ended the stream"))? {
                        let FilterEvent { number, event } = event?;
                        self.apply(event).await?;
                        applied = applied.max(number);
                    }
                    self.send(Message::Confirm(applied));
                }
            }
        }
    }

    fn follow(&mut self, wanted: &BTreeSet<Span>) {
        let unwanted: Vec<_> =
            self.follows.extract_if(|_, (span, _)| !wanted.contains(span)).collect();
        for (id, (span, slot)) in unwanted {
            // An empty slot says maybe, so a lookup that still has it is safe without the inserts.
            self.slots.index.remove(slot.number);
            self.supply.loaded.lock().remove(&span);
            self.send(Message::Unfollow(id));
        }
        let followed: BTreeSet<Span> = self.follows.values().map(|(span, _)| *span).collect();
        for &span in wanted.difference(&followed) {
            self.last_id += 1;
            self.follows.insert(self.last_id, (span, self.slots.take()));
            self.send(Message::Follow(Follow { id: self.last_id, span: Some(span.into()) }));
        }
    }

    async fn apply(&mut self, event: Option<Event>) -> Result<(), Status> {
        // Confirming an event that it did not understand would let the node run ahead of it.
        match event.ok_or_else(|| Status::unimplemented("the node sent an unknown event"))? {
            Event::Sequence(sequence) => self.supply.state.lock().trust.announced = sequence,
            Event::Renewed(number) => {
                let asked = self.opened + Duration::from_micros(number).min(self.opened.elapsed());
                let mut state = self.supply.state.lock();
                state.trust.lease_end = asked + FILTER_LEASE - DRIFT_MARGIN;
                state.was_leased = true;
            }
            Event::Inserts(inserts) => {
                for (id, hash) in
                    inserts.ids.into_iter().zip(inserts.hashes.into_iter().map(KeyHash))
                {
                    if let Some((_, slot)) = self.follows.get(&id) {
                        self.slots.index.insert(slot.number, hash);
                    }
                    if let Some(snapshot) = self.arriving.as_mut().filter(|s| s.id == id) {
                        snapshot.later.push(hash);
                    }
                }
            }
            Event::Snapshot(id) => {
                self.arriving = Some(Snapshot { id, bytes: vec![], later: vec![] })
            }
            Event::Chunk(chunk) => {
                if let Some(snapshot) = &mut self.arriving {
                    snapshot.bytes.extend_from_slice(&chunk.data);
                }
                if let Some(snapshot) = self.arriving.take_if(|_| chunk.last) {
                    self.load(snapshot).await;
                }
            }
        }
        Ok(())
    }

    async fn load(&mut self, snapshot: Snapshot) {
        let Some((span, slot)) = self.follows.get(&snapshot.id).cloned() else { return };
        let (slots, number) = (self.slots.clone(), slot.number);
        let loading = tokio::task::spawn_blocking(move || {
            Filter::from_bytes(&snapshot.bytes).map(|mut filter| {
                snapshot.later.into_iter().for_each(|hash| _ = filter.insert(hash));
                slots.index.replace(number, &filter);
            })
        });
        match loading.await {
            Ok(Ok(())) => drop(self.supply.loaded.lock().insert(span, slot)),
            Ok(Err(error)) => tracing::warn!(%span, %error, "cannot read a filter"),
            Err(_) => {}
        }
        self.changed.notify_one();
    }

    fn send(&self, message: Message) {
        // A stream that has ended shows on the receiving side.
        let _ = self.outbox.send(SubscriberMessage { message: Some(message) });
    }
}
