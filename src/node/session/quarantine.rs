//! Keeps a store that is not trusted as it is, and empties it only where others have its positions.

use std::time::Duration;

use futures::future::pending;

use super::{Session, first_position, identify, opening::unused_stores, persist, release::release};
use crate::{
    api::ShardMap,
    engine::{Span, SpanSet, custody::Clearance, protocol::View, status::Cause},
    node::store::Error,
};

/// A store that looks unused may belong to a node that is only restarting.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

impl Session<'_> {
    /// Returns once the store is empty and new, or it is time to look at it again.
    pub(super) async fn quarantine(&self, map: &ShardMap, has_records: bool) -> Result<(), Error> {
        let (node, (uid, status)) = (self.node, identify(map));
        self.stop_serving(map).await;
        let mut found = self.custody.lock().quarantine(uid, status, has_records);
        let clearance = self.custody.lock().clearance(uid, &map.spec, status, has_records);
        let may_clear = match &clearance {
            Clearance::Unless(last_copies) => !self.has_any(last_copies).await?,
            _ => false,
        };
        found.blocks = !may_clear && clearance != Clearance::NotNeeded;
        let cause = found.cause;
        self.report(uid, |report| {
            (report.sequence, report.held, report.quarantine) = (0, None, Some(found));
        });
        node.say(Some(format!("its store {}, so it serves nothing", cause.phrase())));

        if may_clear {
            release(node, &View::new(uid, map.spec.placement, status), &Span::ALL.into()).await?;
            self.custody.lock().start_afresh();
            self.begin_again();
            tracing::info!("emptied the store, as other nodes hold its positions");
        } else if cause == Cause::Renamed {
            tokio::time::sleep(LOOK_AGAIN).await;
            let (owners, state) = persist(node, || unused_stores(node)).await?;
            self.custody.lock().offer(owners, state);
        } else {
            pending().await
        }
        Ok(())
    }

    async fn has_any(&self, positions: &SpanSet) -> Result<bool, Error> {
        for &span in positions.spans() {
            if first_position(self.node, span).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
