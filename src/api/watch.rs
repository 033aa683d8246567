//! Lists a collection and then follows its changes, for ever.
//!
//! kube's watcher gives a list no deadline and no limit in bytes, and hides a watch that is never
//! answered. This one sends the same events.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::{AsyncBufReadExt, FutureExt, SinkExt, Stream, StreamExt, channel::mpsc, stream};
use kube::{Error, ResourceExt, Result, api::WatchEvent, runtime::watcher::Event};
use tokio::time::Instant;

use super::{
    call::{is_unanswered, parse, within},
    collection::{Collection, Object},
    pulse::Pulse,
};
use crate::retry::Backoff;

/// How long an answer may take. A list that misses it gets twice as long next time.
const DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_DEADLINE: Duration = Duration::from_secs(80);
/// A connection that dies in silence is noticed only when its watch should have ended.
const WATCH_SECONDS: u32 = 20;
const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const GONE: u16 = 410;
const TOO_MANY_REQUESTS: u16 = 429;

/// It lists again at least every `resync`, in case a change never came.
pub(crate) fn watch<K: Object>(
    collection: Collection<K>,
    resync: Duration,
    pulse: Arc<Pulse>,
) -> impl Stream<Item = Event<K>> + Send {
    let (sender, events) = mpsc::channel(0);
    let watch = Watch { collection, resync, pulse, sender, deadline: DEADLINE };
    stream::select(events, watch.run().into_stream().map(|never| match never {}))
}

struct Watch<K> {
    collection: Collection<K>,
    resync: Duration,
    pulse: Arc<Pulse>,
    sender: mpsc::Sender<Event<K>>,
    deadline: Duration,
}

impl<K: Object> Watch<K> {
    async fn run(mut self) -> Infallible {
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            match self.list().await {
                Ok(version) => self.follow(version, &mut backoff).await,
                Err(error) => {
                    if is_unanswered(&error) {
                        self.deadline = LONGEST_DEADLINE.min(self.deadline * 2);
                    }
                    self.pulse.failed();
                    warn::<K>(&error);
                }
            }
            backoff.wait().await;
        }
    }

    async fn list(&mut self) -> Result<String> {
        let began = Instant::now();
        let mut listing = self.collection.list(self.deadline);
        // Sending cannot fail: the receiver is dropped with this future.
        _ = self.sender.send(Event::Init).await;
        while let Some(page) = listing.next_page().await? {
            self.pulse.beat();
            for object in page {
                _ = self.sender.send(Event::InitApply(object)).await;
            }
        }
        _ = self.sender.send(Event::InitDone).await;
        // A server that is slow to list is slow to open a watch too, and a restart would not help.
        if began.elapsed() > DEADLINE / 3 {
            self.deadline = LONGEST_DEADLINE.min(self.deadline.max(3 * began.elapsed()));
            self.pulse.excuse_silences();
        }
        self.pulse.listed();
        Ok(listing.version.unwrap_or_default())
    }

    /// Returns when it is time to list again.
    async fn follow(&mut self, mut version: String, backoff: &mut Backoff) {
        // The jitter keeps daemons that started together from listing together.
        let (listed, period) =
            (Instant::now(), Backoff::new(self.resync, self.resync).next_pause());
        while let Some(left) = period.checked_sub(listed.elapsed()) {
            let seconds = left.as_secs().clamp(1, WATCH_SECONDS.into()) as u32;
            let opened = Instant::now();
            match self.watch_once(&mut version, seconds).await {
                Ok(()) if opened.elapsed() < LONGEST_PAUSE => {}
                Ok(()) => {
                    self.pulse.delivered();
                    self.deadline = DEADLINE;
                    backoff.reset();
                    continue;
                }
                // The changes since then are no longer kept, which is routine.
                Err(Error::Api(status)) if status.code == GONE => return,
                Err(error) if is_unanswered(&error) => {
                    self.pulse.fell_silent();
                    return warn::<K>(&error);
                }
                Err(error) => {
                    self.pulse.failed();
                    warn::<K>(&error);
                    if !can_resume_after(&error) {
                        return;
                    }
                }
            }
            backoff.wait().await;
        }
    }

    async fn watch_once(&mut self, version: &mut String, seconds: u32) -> Result<()> {
        let mut changes =
            pin!(within(self.deadline, self.collection.changes(version, seconds)).await?);
        self.pulse.opened();
        loop {
            let mut line = Vec::new();
            let read =
                async { changes.read_until(b'\n', &mut line).await.map_err(Error::ReadEvents) };
            if within(LONGEST_SILENCE, read).await? == 0 {
                return Ok(());
            }
            let event = match parse::<WatchEvent<K>>(line).await? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => Event::Apply(object),
                WatchEvent::Deleted(object) => Event::Delete(object),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => return Err(Error::Api(status)),
            };
            if let Event::Apply(object) | Event::Delete(object) = &event {
                *version = object.resource_version().unwrap_or_default();
            }
            self.pulse.delivered();
            _ = self.sender.send(event).await;
        }
    }
}

/// A list is no help against a broken connection, and only adds to the load of a busy server.
fn can_resume_after(error: &Error) -> bool {
    match error {
        Error::Api(status) => status.code == TOO_MANY_REQUESTS,
        error => !matches!(error, Error::SerdeError(_)),
    }
}

fn warn<K: Object>(error: &Error) {
    tracing::warn!(kind = %K::kind(&()), %error, "cannot watch; trying again");
}
