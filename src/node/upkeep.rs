//! Builds filters from the store, and builds them again when they are outgrown or stale.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;

use super::{
    Node,
    filters::Built,
    session::persist,
    store::Error,
    sweep::{Pace, Sweep},
};
use crate::engine::{
    SpanSet, filter::KeyHash, protocol::View, record::Record, spec::FilterSpec, status::Step,
};
use crate::wire::now_ms;

const INTERVAL: Duration = Duration::from_secs(1);

/// Leaves the node with exactly the filters that `view` asks of it.
pub(super) async fn match_filters(
    node: &Node,
    view: &View,
    step: Option<Step>,
) -> Result<(), Error> {
    // At any other step the node has just started, and routers are doing without its filters.
    let pace = match step {
        Some(Step::TargetFiltersUpdated | Step::SourceFiltersRebuilt) => Pace::Gentle,
        _ => Pace::Full,
    };
    let wanted = view.filters(&node.config.name);
    for positions in node.filters.missing(&wanted) {
        build(node, positions, None, pace).await?;
    }
    node.filters.keep_only(&wanted);
    Ok(())
}

/// Keeps each filter at its rate for as long as `view` lasts.
pub(super) async fn run(node: &Node, view: &View) -> Result<Infallible, Error> {
    let grace = view.may_purge().then_some(node.config.tombstone_grace);
    loop {
        sleep(INTERVAL).await;
        for positions in node.filters.worn(&settings(node), grace) {
            build(node, &positions, grace, Pace::Full).await?;
        }
    }
}

/// Returns once the store needs opening again, which a node without traffic would not notice.
pub(super) async fn probe(node: &Node) -> Error {
    loop {
        sleep(INTERVAL).await;
        match node.check_store().await {
            Ok(()) | Err(Error::Failed(_)) => {}
            Err(error) => return error,
        }
    }
}

/// Scans `positions` once. With a `grace`, removes the records that have been dead for that long.
async fn build(
    node: &Node,
    positions: &SpanSet,
    grace: Option<Duration>,
    pace: Pace,
) -> Result<(), Error> {
    let horizon = grace.map_or(0, |grace| now_ms().saturating_sub(grace.as_millis() as u64));
    let is_spent = |record: &Record| record.expires_at.is_some_and(|expiry| expiry < horizon);

    // From here on writes are noted too, so one that the scan misses is not missed.
    let draft = node.filters.draft(positions);
    let (mut hashes, mut mortal) = (Vec::new(), 0);
    for &span in positions.spans() {
        let mut sweep = Sweep::new(node, span, pace);
        while let Some(page) = sweep.next().await? {
            let (spent, kept): (Vec<_>, Vec<_>) = page.into_iter().partition(is_spent);
            hashes.extend(kept.iter().map(|record| KeyHash::of(&record.key)));
            mortal += kept.iter().filter(|record| record.expires_at.is_some()).count() as u64;
            if !spent.is_empty() {
                persist(node, || node.store.purge(spent.clone())).await?;
                node.metrics.purged_records.inc_by(spent.len() as u64);
            }
        }
    }
    let settings = settings(node);
    let built = tokio::task::spawn_blocking(move || Built::new(&hashes, mortal, settings));
    draft.publish(built.await.map_err(Error::failed)?);
    Ok(())
}

fn settings(node: &Node) -> FilterSpec {
    node.followed.map.borrow().as_ref().map(|map| map.spec.filter.clone()).unwrap_or_default()
}
