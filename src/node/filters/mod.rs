//! Shares the engine's [`Publisher`] between the writes, streams and builds of a node, and wakes
//! each when the publisher has something for it.

pub(super) mod build;
mod builder;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, oneshot},
    time::timeout_at,
};
use tokio_util::sync::CancellationToken;

use self::{build::Purged, builder::Built};
use super::metrics::Metrics;
use crate::engine::{
    filter::KeyHash,
    protocol::{
        lease::{Event, Message},
        node::{Origin, Publisher, Stored, Subscribers, Waiter},
    },
    record::Record,
};

pub(super) struct Filters {
    shared: Mutex<Shared>,
    purged: Purged,
    last_number: AtomicU64,
    metrics: Metrics,
}

#[derive(Default)]
struct Shared {
    publisher: Publisher<Built>,
    /// Dropping a sender wakes its waiter.
    asleep: HashMap<Waiter, oneshot::Sender<()>>,
    /// By subscriber.
    streams: HashMap<u64, Arc<Signals>>,
    /// Until then no lease can end, so writes need not look at each.
    timeout: Option<Instant>,
}

#[derive(Default)]
struct Signals {
    news: Notify,
    closed: CancellationToken,
}

impl Filters {
    pub(super) fn new(metrics: Metrics) -> Self {
        let (shared, purged, last_number) = Default::default();
        Self { shared, purged, last_number, metrics }
    }

    /// A number that no other write or subscriber of this process has.
    pub(super) fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Relaxed) + 1
    }

    /// Gives the publisher an input.
    pub(super) fn update<T>(&self, input: impl FnOnce(&mut Publisher<Built>, Instant) -> T) -> T {
        self.with(|shared, now| input(&mut shared.publisher, now))
    }

    /// Tells the publisher of a put. Its outcome is out of reach until the publisher lets it go.
    pub(super) fn handle_stored<T, E>(
        &self,
        origin: Origin,
        records: &[Record],
        outcome: Result<T, E>,
    ) -> Result<Held<'_, T>, E> {
        let stored: Vec<_> = records.iter().map(Stored::of).collect();
        let waiter = self.update(|publisher, now| publisher.handle_stored(origin, &stored, now));
        outcome.map(|outcome| Held { filters: self, waiter, outcome })
    }

    /// Returns once no router can believe a filter without having heard what `waiter` tells.
    pub(super) async fn await_subscribers(&self, waiter: Waiter) {
        let fall_asleep = |Shared { publisher, asleep, timeout, .. }: &mut Shared, _| {
            let timeout = timeout.filter(|_| publisher.subscribers.is_held(waiter))?;
            let (wake, woken) = oneshot::channel();
            asleep.insert(waiter, wake);
            Some((timeout, woken))
        };
        while let Some((timeout, woken)) = self.with(fall_asleep) {
            _ = timeout_at(timeout.into(), woken).await;
        }
    }

    /// A new subscriber, if the node is serving and has room.
    pub(super) fn subscribe(&self) -> Option<Subscriber<'_>> {
        let (id, signals) = (self.next_number(), Arc::<Signals>::default());
        self.with(|Shared { publisher, streams, .. }, now| {
            publisher.subscribers.open(id, now).then(|| streams.insert(id, signals.clone()))
        })?;
        Some(Subscriber { filters: self, id, signals })
    }

    pub(super) fn matches(&self, key: KeyHash) -> bool {
        self.shared.lock().publisher.filters().values().any(|built| built.contains(key))
    }

    fn with<T>(&self, change: impl FnOnce(&mut Shared, Instant) -> T) -> T {
        let (mut shared, now) = self.lock();
        if shared.timeout.is_none_or(|timeout| timeout <= now) {
            let subscribers = &mut shared.publisher.subscribers;
            self.metrics.lapsed_leases.inc_by(subscribers.handle_timeout(now) as u64);
            shared.timeout = Some(subscribers.poll_timeout(now));
        }
        let output = change(&mut shared, now);
        shared.wake_waiters();
        while let Some(id) = shared.publisher.subscribers.poll_stirred() {
            shared.streams.get(&id).inspect(|it| it.raise(&shared.publisher.subscribers, id));
        }
        output
    }

    /// The time is read under the lock, so that the publisher never sees it go back.
    fn lock(&self) -> (MutexGuard<'_, Shared>, Instant) {
        (self.shared.lock(), tokio::time::Instant::now().into_std())
    }
}

impl Shared {
    fn wake_waiters(&mut self) {
        self.asleep.retain(|&waiter, _| self.publisher.subscribers.is_held(waiter));
    }
}

impl Signals {
    fn raise(&self, subscribers: &Subscribers, id: u64) {
        if !subscribers.is_open(id) {
            self.closed.cancel();
        } else if subscribers.has_news(id) {
            self.news.notify_one();
        }
    }
}

/// The outcome of a put, which a reply can only get by waiting for the subscribers.
pub(super) struct Held<'a, T> {
    filters: &'a Filters,
    waiter: Option<Waiter>,
    outcome: T,
}

impl<T> Held<'_, T> {
    pub(super) async fn released(self) -> T {
        if let Some(waiter) = self.waiter {
            self.filters.await_subscribers(waiter).await;
        }
        self.outcome
    }

    /// For a caller that [waits](Filters::await_subscribers) elsewhere.
    pub(super) fn into_parts(self) -> (T, Option<Waiter>) {
        (self.outcome, self.waiter)
    }
}

/// One stream's handle on the publisher. Dropping it ends the stream, but not its lease.
pub(super) struct Subscriber<'a> {
    filters: &'a Filters,
    id: u64,
    signals: Arc<Signals>,
}

impl Subscriber<'_> {
    pub(super) fn handle(&self, message: Message) {
        self.update(|subscribers, now| subscribers.handle_message(self.id, message, now));
    }

    /// `right` is asked under the lock, or a lease on old terms could follow a wait for all such.
    pub(super) fn renew(&self, number: u64, right: impl FnOnce(Instant) -> Option<Duration>) {
        self.update(|subscribers, now| {
            subscribers.handle_renewal(self.id, number, right(now), now)
        });
    }

    pub(super) fn confirm(&self, count: usize) {
        self.update(|subscribers, now| subscribers.handle_confirmed(self.id, count, now));
    }

    pub(super) async fn next_event(&self) -> Event {
        loop {
            let (event, has_news) = {
                let publisher = &mut self.filters.shared.lock().publisher;
                (publisher.poll_event(self.id), publisher.subscribers.has_news(self.id))
            };
            match event {
                Some(event) => return event,
                None if has_news => tokio::task::yield_now().await,
                None => self.signals.news.notified().await,
            }
        }
    }

    /// What one subscriber says concerns no other stream.
    fn update(&self, input: impl FnOnce(&mut Subscribers, Instant)) {
        let (mut shared, now) = self.filters.lock();
        input(&mut shared.publisher.subscribers, now);
        shared.wake_waiters();
        self.signals.raise(&shared.publisher.subscribers, self.id);
    }

    pub(super) async fn closed(&self) {
        self.signals.closed.cancelled().await;
    }
}

impl Drop for Subscriber<'_> {
    fn drop(&mut self) {
        self.filters.with(|Shared { publisher, streams, .. }, _| {
            publisher.subscribers.handle_disconnect(self.id);
            streams.remove(&self.id);
        });
    }
}
