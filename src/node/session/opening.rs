//! Opens a store, and leaves the watermarks by which the next opening tells it from an older copy.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::timeout;

use super::{Session, first_position, json};
use crate::{
    engine::{
        Span,
        custody::{Custody, Evidence},
        protocol::{STATE_FORMAT_VERSION, State},
        status::Watermark,
    },
    node::{
        Error, Node,
        store::{self, random_id},
    },
};

/// How long each step of a clean stop may take. Without it, the store is only harder to vouch for.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn open(node: &Node) -> Result<Custody, Error> {
    let opened = node.store.open().await?;
    let provenance = node.store.provenance().await?;
    let former = provenance.former.and_then(|former| Some((former.store_id, former.state?)));
    let evidence = Evidence {
        store_id: opened.store_id,
        state: opened.state.as_deref().map(parse).transpose()?,
        former: former.map(|(id, state)| parse(&state).map(|state| (id, state))).transpose()?,
        changes: node.store.changes(),
        owner: provenance.owner,
    };
    let is_new = evidence.state.is_none() && evidence.former.is_none();
    let watermark = node.report.borrow().last_watermark();
    let mut custody = Custody::new(&node.config.name, evidence, watermark.as_ref(), &random_id());
    tracing::info!(store = ?custody.store_id(), is_new, "opened the store");
    if !is_new {
        node.filters.assume_earlier_leases();
    } else if custody.may_offer() && first_position(node, Span::ALL).await?.is_none() {
        let (owners, state) = unused_stores(node).await?;
        custody.offer(owners, state);
    }
    Ok(custody)
}

/// The owners of the stores that the node could take over, and the state of the only one.
pub(super) async fn unused_stores(
    node: &Node,
) -> Result<(Vec<String>, Option<State>), store::Error> {
    let unused = node.store.unused_stores().await?;
    let state = match &unused[..] {
        [only] => only.state.as_deref().and_then(|state| parse(state).ok()),
        _ => None,
    };
    Ok((unused.into_iter().map(|store| store.owner).collect(), state))
}

impl Session<'_> {
    /// Starts an epoch, before the store takes its first write of this session. The watermark of the
    /// last stop must be gone by then, or it would vouch for a store that loses those writes.
    pub(super) async fn begin(&self, uid: &str) {
        if self.has_begun.load(Relaxed) {
            return;
        }
        self.save_next_epoch(false).await;
        let watermark = self.custody.lock().watermark(None);
        self.report(uid, |report| (report.sequence, report.watermark) = (0, Some(watermark)));
        self.reporter.flush().await;
        self.has_begun.store(true, Relaxed);
    }

    /// The store has another id now, or a person has set it back, so it needs a new watermark.
    pub(super) fn begin_again(&self) {
        self.has_begun.store(false, Relaxed);
    }

    /// Notes how many changes the store must have to be the same one. It must take no more writes
    /// that are acknowledged.
    pub(super) fn note_changes(&self) {
        if self.has_begun.load(Relaxed) {
            let watermark = self.custody.lock().watermark(self.node.store.changes());
            self.node.report.send_modify(|report| report.watermark = Some(watermark));
        }
    }

    /// Records the stop in the store and in the member. Either is enough, so it does not matter
    /// whether the store's server or the API server has stopped first.
    pub(super) async fn stop(&self) {
        if !self.has_begun.load(Relaxed) {
            return;
        }
        // A node that is stopping acknowledges no write, so none under way need be waited for.
        self.note_changes();
        _ = timeout(STOP_TIMEOUT, self.save_next_epoch(true)).await;
        let Watermark { epoch, .. } = self.custody.lock().watermark(None);
        self.node.report.send_modify(|report| {
            report.watermark.iter_mut().for_each(|watermark| watermark.epoch = epoch);
        });
        if timeout(STOP_TIMEOUT, self.reporter.flush()).await.is_err() {
            tracing::warn!("cannot report the stop");
        }
    }

    /// Tries only once: a store without room must still serve reads.
    async fn save_next_epoch(&self, stopped: bool) {
        let Some(state) = self.custody.lock().next_epoch(stopped) else { return };
        match self.node.store.save_state(json(&state)).await {
            Ok(()) => self.custody.lock().saved(state),
            Err(error) => tracing::warn!(%error, "cannot record a start or a stop in the store"),
        }
    }
}

fn parse(json: &[u8]) -> Result<State, store::Error> {
    let unreadable = |cause| store::Error::Unreadable(format!("the node's state: {cause}"));
    let state: State = serde_json::from_slice(json).map_err(|e| unreadable(e.to_string()))?;
    if state.format_version > STATE_FORMAT_VERSION {
        return Err(unreadable(format!("format {} is a later release's", state.format_version)));
    }
    Ok(state)
}
