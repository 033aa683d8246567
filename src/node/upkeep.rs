//! Builds filters from the store, and builds them again when they are outgrown or stale.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;

use super::{
    Node, collector,
    filters::Built,
    store::Error,
    sweep::{Pace, Sweep},
};
use crate::engine::{SpanSet, filter::KeyHash, protocol::View, spec::FilterSpec, status::Step};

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
        build(node, positions, pace).await?;
    }
    node.filters.keep_only(&wanted);
    Ok(())
}

/// Collects dead records, and keeps each filter at its rate, for as long as `view` lasts.
pub(super) async fn run(node: &Node, view: &View) -> Result<Infallible, Error> {
    tokio::select! {
        error = collector::run(node, view) => error,
        error = rebuild_worn(node) => error,
    }
}

async fn rebuild_worn(node: &Node) -> Result<Infallible, Error> {
    loop {
        sleep(INTERVAL).await;
        for positions in node.filters.worn(&settings(node), node.config.tombstone_grace) {
            build(node, &positions, Pace::Full).await?;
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

/// Scans `positions` once. Every position that the node holds gets a filter, when its store is
/// opened or when it is gained, so this also shows the collector all that was there before.
async fn build(node: &Node, positions: &SpanSet, pace: Pace) -> Result<(), Error> {
    // From here on writes are noted too, so one that the scan misses is not missed.
    let draft = node.filters.draft(positions);
    let mut hashes = Vec::new();
    for &span in positions.spans() {
        let mut sweep = Sweep::new(node, span, pace);
        while let Some(page) = sweep.next().await? {
            hashes.extend(page.iter().map(|record| KeyHash::of(&record.key)));
            node.collector.note(&page);
        }
    }
    let settings = settings(node);
    let built = tokio::task::spawn_blocking(move || Built::new(&hashes, settings));
    draft.publish(built.await.map_err(Error::failed)?);
    Ok(())
}

fn settings(node: &Node) -> FilterSpec {
    node.followed.map.borrow().as_ref().map(|map| map.spec.filter.clone()).unwrap_or_default()
}
