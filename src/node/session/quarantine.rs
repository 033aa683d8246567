//! Keeps a store that is not trusted as it is, and empties it only where others have its positions.

use std::time::Duration;

use futures::future::pending;

use super::{Session, first_position, identify, opening::unused_stores, persist};
use crate::{
    api::ShardMap,
    engine::{
        Span, SpanSet,
        custody::Clearance,
        layout::{Holders, Layout},
        protocol::View,
        status::Cause,
    },
    node::{copy, store::Error, sweep},
};

/// A store that looks unused may belong to a node that is only restarting.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

impl Session<'_> {
    /// Returns once the store is empty and new, or it is time to look at it again.
    pub(super) async fn quarantine(&self, map: &ShardMap, has_records: bool) -> Result<(), Error> {
        let (node, (uid, status)) = (self.node, identify(map));
        self.stop_serving(map).await;
        let mut found = self.custody.lock().quarantine(uid, has_records);
        let clearance = self.custody.lock().clearance(uid, status, has_records);
        let clearable = match &clearance {
            Clearance::Granted { last_copies, layout } if !self.has_any(last_copies).await? => {
                Some(layout)
            }
            _ => None,
        };
        found.blocks = clearable.is_none() && clearance != Clearance::NotNeeded;
        let cause = found.cause;
        self.report(uid, |report| {
            (report.sequence, report.held, report.quarantine) = (0, None, Some(found));
        });
        node.say(Some(format!("its store {}, so it serves nothing", cause.phrase())));

        if let Some(layout) = clearable {
            self.empty(&View::new(uid, map.spec.placement, status), layout).await?;
            self.custody.lock().start_afresh();
            self.forget_watermark();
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

    /// Deletes a range, but not before a node that has all of it has shown that it is still there.
    pub(super) async fn clear_once_held(
        &self,
        view: &View,
        span: Span,
        holders: &Holders,
    ) -> Result<(), Error> {
        if first_position(self.node, span).await?.is_some() {
            copy::await_holder(self.node, view, span, holders).await;
            sweep::clear(self.node, &[span]).await?;
        }
        Ok(())
    }

    /// What lies outside `layout`, or in a lost range of it, the spec discards.
    async fn empty(&self, view: &View, layout: &Layout) -> Result<(), Error> {
        let (held, mut start) = (layout.held(), Some(i64::MIN));
        while let Some(from) = start
            && let Some(position) = first_position(self.node, Span::new(from, i64::MAX)).await?
        {
            let segment = layout.at(position).filter(|segment| !segment.holders.is_empty());
            let end = match segment {
                Some(segment) => {
                    self.clear_once_held(view, segment.span, &segment.holders).await?;
                    segment.span.end
                }
                None => {
                    let next = held.within(Span::new(position, i64::MAX)).next();
                    let end = next.map_or(i64::MAX, |held| held.start - 1);
                    sweep::clear(self.node, &[Span::new(position, end)]).await?;
                    end
                }
            };
            start = end.checked_add(1);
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
