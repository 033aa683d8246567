//! Serves under one status, and does its duty.

use std::{convert::Infallible, pin::pin, sync::Arc};

use futures::{FutureExt, future::pending};

use super::{Session, changed, identify, json, persist, release::release};
use crate::{
    engine::protocol::{Duty, State, View},
    node::{copy, gate::Serving, store::Error, upkeep},
};

impl Session<'_> {
    pub(super) async fn act(&self, state: &State) -> Result<Infallible, Error> {
        self.begin(&state.uid).await;
        tokio::select! {
            error = self.serve(state) => error,
            error = self.answer_roll_calls(&state.uid) => error,
        }
    }

    /// Another node is struck only once this one has shown that its own copy is still there.
    async fn answer_roll_calls(&self, uid: &str) -> Result<Infallible, Error> {
        let (node, mut maps) = (self.node, self.node.followed.map.clone());
        loop {
            let loss =
                maps.borrow_and_update().as_ref().and_then(|map| identify(map).1.latest_loss());
            if loss != node.report.borrow().survived_loss_at {
                persist(node, || node.check_store()).await?;
                self.report(uid, |report| report.survived_loss_at = loss);
            }
            changed(&mut maps).await;
        }
    }

    async fn serve(&self, state: &State) -> Result<Infallible, Error> {
        let node = self.node;
        let view = Arc::new(View::new(&state.uid, state.placement, &state.status));
        let is_merging = view.is_merging(&node.config.name);
        if is_merging {
            // The process before this one may have served another store.
            node.filters.assume_earlier_leases();
        }
        let (store_id, status) = (self.custody.lock().store_id().to_owned(), json(&state.status));
        node.gate.replace(Some(Serving { view: view.clone(), store_id, status, is_merging })).await;
        node.metrics.sequence.set(view.sequence().cast_signed());
        let announced = node.filters.announce(view.sequence());
        self.report(&state.uid, |report| (report.held, report.quarantine) = (None, None));
        node.say(None);
        tracing::info!(sequence = view.sequence(), step = ?state.status.step(), "acting");

        upkeep::match_filters(node, &view, state.status.step()).await?;
        let duty = async {
            let duty = if state.finished { Duty::Nothing } else { view.duty(&node.config.name) };
            self.carry_out(&view, duty).await?;
            announced.settle(view.placement()).await;
            self.report(&state.uid, |report| report.sequence = view.sequence());
            pending().await
        };
        // Half a merge is no ground for removing a tombstone.
        let upkeep = if is_merging { pending().boxed() } else { upkeep::run(node, &view).boxed() };
        futures::future::select(pin!(duty), upkeep).await.factor_first().0
    }

    async fn carry_out(&self, view: &View, duty: Duty) -> Result<(), Error> {
        let node = self.node;
        match duty {
            Duty::Nothing => return Ok(()),
            Duty::Clear(spans) => release(node, view, &spans).await?,
            Duty::Copy(ranges) => copy::run(node, view, &ranges).await?,
            Duty::Recover { replace, merge } => {
                release(node, view, &replace.iter().map(|(span, _)| *span).collect()).await?;
                copy::run(node, view, &[replace, merge].concat()).await?;
            }
        }
        let Some(finished) = self.custody.lock().finished() else { return Ok(()) };
        self.save(finished).await
    }
}
