//! What a daemon tells its operators: metrics, health and readiness.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use parking_lot::RwLock;
use prometheus_client::encoding::text;
use prometheus_client::registry::{Metric, Registry};
use tokio::net::TcpListener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The metrics and the readiness of one controller, node or router. Clones share them.
#[derive(Clone, Debug)]
pub struct Telemetry {
    registry: Arc<RwLock<Registry>>,
    ready: Arc<AtomicBool>,
}

impl Default for Telemetry {
    /// No metrics, and not ready.
    fn default() -> Self {
        let registry = Registry::with_prefix("shardmap");
        Self { registry: Arc::new(RwLock::new(registry)), ready: Arc::default() }
    }
}

impl Telemetry {
    /// Exports `metric` as `shardmap_NAME`, with `_total` added for a counter, and hands it back.
    pub(crate) fn register<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.registry.write().register(name, help, metric.clone());
        metric
    }

    pub(crate) fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    /// Whether the daemon can do its job now.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    /// Every metric, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let mut page = String::new();
        text::encode(&mut page, &self.registry.read()).expect("a String takes any text");
        page
    }

    /// Answers `/metrics`, `/healthz` and `/readyz` until the future is dropped.
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let routes = axum::Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness));
        axum::serve(listener, routes.with_state(self)).await
    }
}

async fn metrics(State(telemetry): State<Telemetry>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, OPEN_METRICS)], telemetry.metrics())
}

async fn readiness(State(telemetry): State<Telemetry>) -> impl IntoResponse {
    if telemetry.is_ready() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}
