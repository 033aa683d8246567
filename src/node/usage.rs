//! Drives the engine's meter: takes its readings, and puts their summaries in the node's report.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::{sleep, timeout};

use super::Node;
use crate::{
    engine::usage::{Meter, NamedKey, Summarizer},
    offload,
};

const TICK: Duration = Duration::from_millis(250);
const ROOM_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Metering {
    meter: Mutex<Meter>,
    hot_keys: Mutex<Vec<NamedKey>>,
}

impl Metering {
    pub(super) fn new() -> Self {
        Self { meter: Meter::new(Instant::now()).into(), hot_keys: Mutex::default() }
    }

    pub(super) fn hot_keys(&self) -> Vec<NamedKey> {
        self.hot_keys.lock().clone()
    }
}

impl Node {
    pub(super) fn meter(&self) -> MutexGuard<'_, Meter> {
        self.metering.meter.lock()
    }

    /// The node has stopped serving, and may have another store when it starts again.
    pub(super) fn forget_usage(&self) {
        *self.meter() = Meter::new(Instant::now());
        self.metering.hot_keys.lock().clear();
        self.report.send_if_modified(|report| report.usage.take().is_some());
    }
}

pub(super) async fn run(node: Arc<Node>) -> Infallible {
    let (mut summarizer, mut room) = (Summarizer::default(), None);
    loop {
        sleep(TICK).await;
        let Some(reading) = node.meter().poll_reading(Instant::now()) else { continue };
        // A store that fails says so elsewhere.
        if let Ok(Ok(told)) = timeout(ROOM_TIMEOUT, node.store.room()).await {
            room = told;
        }
        let is_due;
        (is_due, summarizer) =
            offload::run(move || (summarizer.handle_reading(reading, room), summarizer)).await;

        let (usage, meter) = (summarizer.usage(), node.meter());
        if meter.is_running() {
            node.metrics.show_usage(usage);
            *node.metering.hot_keys.lock() = summarizer.hot_keys().to_vec();
            if is_due {
                node.report.send_modify(|report| report.usage = Some(usage.clone()));
            }
        }
    }
}
